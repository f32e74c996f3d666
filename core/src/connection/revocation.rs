//! What a change of permissions does to the work that connections have begun.

use alloc::vec::Vec;

use super::channel::Channel;
use super::link::Link;
use super::{Connection, Context};
use crate::access::Right;
use crate::exception::{Exception, Result, raise};
use crate::queue::ConsumerId;
use crate::wire::MethodId;

impl Link {
    /// For what needs no right but a permission in the vhost, which may have been deleted since
    /// the connection opened.
    pub fn check_admission(&self, cx: &Context) -> Result {
        let (user, vhost) = (&*self.login.user, &*self.login.vhost);
        if !cx.vhosts.settings.admits(user, vhost) {
            raise!(AccessRefused, "access to vhost '{vhost}' refused for user '{user}'");
        }
        Ok(())
    }
}

impl Connection {
    /// Takes up the user's present permissions, and ends the consumers that they do not cover.
    /// Says whether that closed a channel.
    pub(super) fn renew_grant(&mut self, cx: &mut Context) -> bool {
        let Self { link, channels, .. } = self;
        link.grant = cx.vhosts.settings.grant(&link.login.user, &link.login.vhost);
        let mut to_close = Vec::new();
        for channel in channels.values_mut() {
            let mut refused = refused_consumers(channel, link, cx);
            if link.capabilities.consumer_cancel_notify {
                refused.into_iter().for_each(|(id, _)| channel.dismiss(id, link, cx));
            } else {
                // This client would not hear of a cancel, and would wait for messages for ever.
                to_close.extend(refused.pop().map(|(_, exception)| (channel.number, exception)));
            }
        }
        let has_closed = !to_close.is_empty();
        for (number, exception) in to_close {
            self.raise(number, exception, MethodId::default(), cx);
        }
        has_closed
    }
}

fn refused_consumers(channel: &Channel, link: &Link, cx: &Context) -> Vec<(ConsumerId, Exception)> {
    let refusal = |id: ConsumerId| {
        let queue = cx.consumers[id].queue;
        let name = cx.vhosts.queue_name(queue)?;
        match channel.reply_queue == Some(queue) {
            true => link.check_admission(cx).err(),
            false => link.grant.queue(Right::Read, name).err(),
        }
    };
    channel.consumers.values().filter_map(|&id| Some((id, refusal(id)?))).collect()
}
