//! What a flight recording leaves out of the inputs.

use alloc::boxed::Box;

use bytes::Bytes;

use crate::host::manage::{Definition, ParameterSpec, Request, Setting, TestControl};
use crate::{DiskReply, Input, Secret};

/// Whether only an exact replay has a use for it.
pub(super) fn is_only_for_replay(input: &Input) -> bool {
    use Request::*;
    match input {
        Input::Disk { reply, .. } => {
            matches!(reply, DiskReply::Done | DiskReply::Files(_) | DiskReply::Data(_))
        }
        Input::Manage { request, .. } => matches!(
            **request,
            WhoAmI
                | Overview
                | Settings { .. }
                | Setting(_)
                | Authorize { .. }
                | Exchanges(_)
                | Queues(_)
                | Bindings(_)
                | Connections(_)
                | Consumers(_)
                | MqttSessions(_)
                | MqttCounts
                | Links { .. }
                | Export { .. }
                | Diagnose { .. }
                | Unacked { .. }
                | Trace { .. }
                | Incidents { .. }
                | Browse { .. }
                | BrowseStream { .. }
                | BrowseDelayed { .. }
                | Search { .. }
                | Life { .. }
                | PreviewPolicy { .. }
        ),
        _ => false,
    }
}

/// A disk's reply without what it has read, or a request as it is. `None` for any other input.
pub(super) fn without_data(input: &Input) -> Option<Input<'static>> {
    let (id, reply) = match *input {
        Input::Manage { id, ref actor, from, ref request } if is_only_for_replay(input) => {
            return Some(Input::Manage {
                id,
                actor: actor.clone(),
                from,
                request: request.clone(),
            });
        }
        Input::Disk { id, ref reply } => (id, reply),
        _ => return None,
    };
    let reply = match reply {
        DiskReply::Data(_) => DiskReply::Data(Bytes::new()),
        DiskReply::Unreadable(_) => DiskReply::Unreadable(Bytes::new()),
        other => other.clone(),
    };
    Some(Input::Disk { id, reply })
}

/// A user's parameter may hold a password, as a shovel's URI does. The host's own hold none.
pub(super) fn may_hold_password(setting: &Setting) -> bool {
    let Setting::Parameter(ParameterSpec { vhost, component, .. }) = setting else { return false };
    !vhost.is_empty() || component.is_empty()
}

/// The input with the values and the links of such parameters emptied, if it has any.
pub(super) fn without_parameters(input: &Input) -> Option<Input<'static>> {
    let Input::Manage { id, actor, from, request } = input else { return None };
    let is_secret =
        |it: &Definition| matches!(it, Definition::Setting(it) if may_hold_password(it));
    let empty = |setting: &mut Setting| {
        if may_hold_password(setting)
            && let Setting::Parameter(it) = setting
        {
            (it.value, it.link) = (Secret::default(), None);
        }
    };
    let emptied = |definition: &Definition| {
        let mut definition = definition.clone();
        if let Definition::Setting(setting) = &mut definition {
            empty(setting);
        }
        definition
    };
    let request = match &**request {
        Request::Put(it) if is_secret(it) => Request::Put(emptied(it)),
        Request::Import(all) if all.iter().any(is_secret) => {
            Request::Import(all.iter().map(emptied).collect())
        }
        Request::Test(TestControl::Reset { definitions: all }) if all.iter().any(is_secret) => {
            Request::Test(TestControl::Reset { definitions: all.iter().map(emptied).collect() })
        }
        Request::Replace { key, old, new } if old.iter().chain(new).any(may_hold_password) => {
            let (mut old, mut new) = (old.clone(), new.clone());
            old.iter_mut().chain(&mut new).for_each(empty);
            Request::Replace { key: key.clone(), old, new }
        }
        _ => return None,
    };
    Some(Input::Manage { id: *id, actor: actor.clone(), from: *from, request: Box::new(request) })
}
