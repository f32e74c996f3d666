//! The mistakes in a scenario that its grammar lets through, and that a run would not show.

use std::net::SocketAddr;

use super::op::{ALIAS_SIGN, Ack, AdminPublish, Connect, Nack, Publish, Reject, UpdateSecret};
use super::{Op, Scenario, Settings, Step, StepKind};

/// The most body bytes that one step may publish.
pub(crate) const MAX_PUBLISH_BYTES: u64 = 1 << 28;
/// The most messages that one step may publish.
pub(crate) const MAX_PUBLISH_COUNT: u32 = 1_000_000;

/// The first step that cannot mean what it says, and what was expected.
pub(crate) fn first_mistake(scenario: &Scenario) -> Option<(&Step, String)> {
    let mut has_ended = false;
    scenario.steps.iter().find_map(|step| {
        let expected = match step.op.kind() {
            StepKind::Expect if has_ended => Some("no expectation after shutdown".into()),
            _ => unmet_setting(&step.op, &scenario.settings).or_else(|| wrong_field(&step.op)),
        };
        has_ended |= matches!(step.op, Op::Shutdown(_)) && !scenario.settings.scripted;
        Some((step, format!("expected {}", expected?)))
    })
}

fn unmet_setting(op: &Op, settings: &Settings) -> Option<String> {
    let word = op.word();
    let is_timed_by_the_world = op.needs_storage() && !matches!(op, Op::Kill(_))
        || matches!(op, Op::Wait(_) | Op::Link(_) | Op::Stall(_) | Op::Reset(_) | Op::Vanish(_));
    if op.needs_storage() && !settings.storage {
        Some(format!("`set storage`, without which the broker has no disk for {word}"))
    } else if op.kind() == StepKind::Script && !settings.scripted {
        Some(format!("`set scripted`, without which {word} happens by itself"))
    } else {
        (is_timed_by_the_world && settings.scripted).then(|| format!("no {word} in a script"))
    }
}

fn wrong_field(op: &Op) -> Option<String> {
    let alias = |alias: &Option<String>| {
        let wrong = alias.as_ref().filter(|it| !it.starts_with(ALIAS_SIGN))?;
        Some(format!("an alias that starts with {ALIAS_SIGN}, found {wrong:?}"))
    };
    match op {
        Op::Publish(it) if it.id.is_some() && it.no_id => Some("only one of id and no-id".into()),
        Op::Publish(Publish { size, count, .. })
        | Op::AdminPublish(AdminPublish { size, count, .. }) => match count.unwrap_or(1) {
            count if count > MAX_PUBLISH_COUNT => {
                Some(format!("a count of at most {MAX_PUBLISH_COUNT}"))
            }
            count => (u64::from(*size) * u64::from(count) > MAX_PUBLISH_BYTES)
                .then(|| format!("size times count of at most {MAX_PUBLISH_BYTES}")),
        },
        Op::Remove(it) if it.to.is_some() && it.back => Some("only one of to and back".into()),
        Op::Select(it) if it.spans.as_ref().is_some_and(|it| it.len() % 2 == 1) => {
            Some("a start and an end for each span".into())
        }
        Op::DeclareQueue(it) => alias(&it.alias),
        Op::Consume(it) => alias(&it.alias).or_else(|| alias(&it.reply_alias)),
        Op::Connect(Connect { token: None, scopes, .. })
        | Op::UpdateSecret(UpdateSecret { token: None, scopes, .. })
            if !scopes.is_empty() =>
        {
            Some("a token with scopes".into())
        }
        Op::Reconfigure(it) if it.memory_limit_bytes.is_some_and(|it| it < 10_000) => {
            Some("memory-limit-bytes of 10000 or more".into())
        }
        Op::Connect(it) if it.handshake.is_some() && !it.manual => {
            Some("manual with handshake".into())
        }
        Op::Connect(it) => {
            let wrong = it.address.as_ref().filter(|it| it.parse::<SocketAddr>().is_err())?;
            Some(format!("an address such as 10.0.0.1:4000, found {wrong:?}"))
        }
        Op::Ack(Ack { nth, id, tag, .. })
        | Op::Nack(Nack { nth, id, tag, .. })
        | Op::Reject(Reject { nth, id, tag, .. }) => {
            (id.is_some() && (*nth > 0 || tag.is_some())).then(|| "id without nth or tag".into())
        }
        Op::Disk(it) if it.len > Some(MAX_PUBLISH_BYTES) => {
            Some(format!("a len of at most {MAX_PUBLISH_BYTES}"))
        }
        _ => None,
    }
}
