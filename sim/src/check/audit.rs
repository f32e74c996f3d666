//! The audit log names each change of a setting and each loss, with who made it and from where.

use std::net::IpAddr;

use leveret_core::Event;
use leveret_core::manage::LimitKind::{UserChannels, UserConnections};
use leveret_core::manage::{AuditEntry, Request, Setting, SettingKey};
use leveret_core::wire::Value;

use super::{Checker, Seen};
use crate::model::{Expected, Model};
use crate::recording::{OPERATOR_ADDRESS, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "audit";

type Author = (Option<String>, Option<IpAddr>);

/// An entry that must come: the start of its action, and one of its details.
type Owed = (&'static str, Option<(&'static str, String)>);

#[derive(Default)]
pub(super) struct Audit {
    /// Whose request or frame the broker has taken last, and whether it was refused.
    author: Author,
    is_refused: bool,
    /// The request that the model is about to follow, and the settings before it.
    running: Option<(usize, Vec<Setting>)>,
    owed: Vec<Owed>,
}

impl Checker<'_> for Audit {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        if let Some((index, before)) = self.running.take() {
            self.follow_request(model, index, &before);
        }
        match *seen {
            Seen::Event(&What::RequestRun(index))
                if !model.admin.pending().contains_key(&index) =>
            {
                let (actor, request) = &model.recording().requests[index];
                let user = actor.user();
                self.begin((user.map(String::from), user.map(|_| OPERATOR_ADDRESS)))?;
                let before = if changes_settings(request) { settings(model) } else { Vec::new() };
                self.running = Some((index, before));
            }
            Seen::Frame(conn) => {
                let it = model.connection(conn);
                self.begin((Some(it.user_name()), Some(it.streams.peer.ip())))?;
            }
            Seen::Answer { request, .. } if request.name == "queue.purge" => {
                self.is_refused = !matches!(request.expected, Expected::Reply(_));
                self.owed.extend((!self.is_refused).then_some(("queue.purged", None)));
            }
            Seen::Logged(Event::Audit(entry)) => return self.follow_entry(entry),
            Seen::Idle(_) => return self.begin(Author::default()),
            Seen::Event(What::Died(_) | What::Crashed | What::ModelAbandoned(_)) => {
                *self = Self::default()
            }
            _ => {}
        }
        Ok(())
    }
}

fn changes_settings(request: &Request) -> bool {
    matches!(
        request,
        Request::Put(_) | Request::Replace { .. } | Request::Import(_) | Request::DeleteSetting(_)
    )
}

fn settings(model: &Model<'_>) -> Vec<Setting> {
    model.engine.access().settings().map(|it| it.1.clone()).collect()
}

fn entry_for(key: SettingKey) -> Owed {
    let (action, detail, name) = match key {
        SettingKey::Vhost { name } => ("vhost.", "name", name),
        SettingKey::User { name } => ("user.", "name", name),
        SettingKey::Permission { user, .. } => ("permission.", "user", user),
        SettingKey::TopicPermission { exchange, .. } => ("topic.permission.", "exchange", exchange),
        SettingKey::Limit { kind: UserConnections | UserChannels, owner } => {
            ("user.limits.", "username", owner)
        }
        SettingKey::Limit { owner, .. } => ("vhost.limits.", "vhost", owner),
        SettingKey::Policy { is_operator: true, name, .. } => ("operator.policy.", "name", name),
        SettingKey::Policy { name, .. } => ("policy.", "name", name),
        SettingKey::Parameter { name, .. } => ("parameter.", "name", name),
    };
    (action, Some((detail, name)))
}

impl Audit {
    fn begin(&mut self, author: Author) -> Verdict {
        if let Some((action, name)) = self.owed.first() {
            broken!(NAME, "The audit log names each change", "it lacks {action} for {name:?}");
        }
        (self.author, self.is_refused) = (author, false);
        Ok(())
    }

    fn follow_request(&mut self, model: &Model<'_>, index: usize, before: &[Setting]) {
        let Some(call) = model.admin.pending().get(&index) else { return };
        self.is_refused = call.expected.is_err();
        match call.request {
            _ if self.is_refused => {}
            Request::DeleteSetting(key) => self.owed.push(entry_for(key.clone())),
            Request::Replace { key, new, .. } if new.is_empty() => {
                self.owed.push(entry_for(key.clone()))
            }
            Request::Purge { queue, .. } => {
                self.owed.push(("queue.purged", Some(("name", queue.clone()))))
            }
            Request::Pause { queue, is_paused, .. } if !call.changes_nothing => {
                let action = if *is_paused { "queue.paused" } else { "queue.resumed" };
                self.owed.push((action, Some(("name", queue.clone()))))
            }
            Request::Pause { .. } => self.is_refused = true,
            Request::DeleteQueue { name, .. } => {
                self.owed.push(("queue.deleted", Some(("name", name.clone()))))
            }
            Request::DeleteExchange { name, .. } => {
                self.owed.push(("exchange.deleted", Some(("name", name.clone()))))
            }
            Request::Remove { queue, to: None, .. } => {
                self.owed.push(("queue.messages.deleted", Some(("name", queue.clone()))))
            }
            Request::Ack { queue, .. } => {
                self.owed.push(("queue.messages.taken", Some(("name", queue.clone()))))
            }
            Request::Move { queue, .. } | Request::Remove { queue, .. } => {
                self.owed.push(("queue.messages.moved", Some(("name", queue.clone()))))
            }
            Request::CloseConnection { .. } if self.author.0.is_some() => {
                self.owed.push(("connection.terminated", None))
            }
            Request::BeginBackup { .. } => self.owed.push(("backup.started", None)),
            request if changes_settings(request) => {
                let changed = settings(model).into_iter().filter(|it| !before.contains(it));
                self.owed.extend(changed.map(|it| entry_for(it.key())));
            }
            _ => {}
        }
    }

    fn follow_entry(&mut self, AuditEntry { user, from, change, .. }: &AuditEntry) -> Verdict {
        if self.is_refused || (user, from) != (&self.author.0, &self.author.1) {
            let promise = "The audit log names only what was done, and who did it";
            broken!(NAME, promise, "it has {} by {user:?} from {from:?}", change.action);
        }
        let has = |(key, name): &(&str, String)| {
            change.details.view().get(key) == Some(Value::text(name))
        };
        let fits = |(action, detail): &Owed| {
            change.action.starts_with(action) && detail.as_ref().is_none_or(has)
        };
        self.owed.iter().position(fits).map(|at| self.owed.remove(at));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use leveret_core::Event;

    use crate::check::tests::assert_caught;
    use crate::recording::What;

    fn is_entry(what: &What) -> bool {
        matches!(what, What::Log(log) if matches!(**log, Event::Audit(_)))
    }

    #[test]
    fn catches_a_change_without_an_entry() {
        for steps in
            ["admin.permit user=other read=q", "a1 queue.declare queue=q; a1 queue.purge queue=q"]
        {
            assert_caught(steps, "audit: The audit log names each change", |h| {
                h.events.to_mut().retain(|it| !is_entry(&it.what))
            });
        }
    }

    #[test]
    fn catches_an_entry_with_the_wrong_author() {
        assert_caught(
            "admin.vhost by=other vhost=v",
            "audit: The audit log names only what was done, and who did it",
            |h| {
                let at = h.position(is_entry);
                if let What::Log(log) = &mut h.events.to_mut()[at].what
                    && let Event::Audit(entry) = &mut **log
                {
                    entry.user = None;
                }
            },
        );
    }
}
