//! Vhosts keep their messages, and permissions, exclusive queues and consumers keep others out.

use leveret_core::wire::Method;

use super::Seen;
use crate::model::{Expected, Model, Phase, Refusal, code};
use crate::violation::{Verdict, broken};

const NAME: &str = "isolation";
const REVOKED: &str = "A consumer ends when its user may no longer read its queue";
const RENEWED: &str = "A new token holds for the frames that follow it";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match seen {
        Seen::Delivery(delivery) => {
            let here = model.connection(model.channel(delivery.target.channel).conn).vhost;
            if let Some(message) = delivery.message
                && model.message(message).vhost != here
            {
                let (what, there) = (delivery.describe(model), model.message(message).vhost);
                broken!(NAME, "A message stays in its vhost", "{what} in {here:?}, not {there:?}");
            }
            if delivery
                .target
                .consumer
                .is_some_and(|id| !model.sessions.is_permitted(id, &model.engine))
            {
                broken!(NAME, REVOKED, "{}", delivery.describe(model));
            }
        }
        &Seen::Frame(conn) => {
            let it = model.connection(conn);
            if it.phase == Phase::Open
                && !it.has_hung_up
                && it.token.is_some_and(|token| token.is_renewing)
            {
                let who = model.recording().label(conn, 0);
                broken!(NAME, RENEWED, "one of {who}'s was taken before the check");
            }
        }
        Seen::Idle(_) => {
            let mut all = model.sessions.connected().filter(|it| it.1.phase <= Phase::Open);
            if let Some((conn, _)) = all.find(|it| it.1.has_expired_token(model.now_ms())) {
                let who = model.recording().label(conn, 0);
                broken!(NAME, "A connection ends with its token", "{who}'s goes on");
            }
            for id in model.sessions.open_channels() {
                if model
                    .receiver(id)
                    .consumers
                    .values()
                    .any(|&it| !model.sessions.is_permitted(it, &model.engine))
                {
                    broken!(NAME, REVOKED, "one on {} goes on", model.label(id));
                }
            }
        }
        Seen::Answer { request, answer: Some((_, answer)) } => {
            if let Expected::Exception { refusal: refusal @ Refusal(code, rule), .. } =
                request.expected
                && (refusal.is_for_permissions()
                    || code == code::RESOURCE_LOCKED
                    || code == code::ACCESS_REFUSED && request.name == "basic.consume")
                && !matches!(answer, Method::ChannelClose(_) | Method::ConnectionClose(_))
            {
                let who = model.recording().label(request.conn, request.channel);
                broken!(
                    NAME,
                    if refusal.is_for_permissions() {
                        "A user does only what is permitted"
                    } else {
                        "What is exclusive keeps others out"
                    },
                    "{who} got {} for {}, though {rule}",
                    answer.name(),
                    request.name
                );
            }
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use leveret_core::Event;

    use crate::check::tests::assert_caught;
    use crate::recording::What;

    #[test]
    fn catches_a_connection_that_outlives_its_token() {
        let steps = r#"a connect token=5 scopes=["read:*/*"]; wait ms=10"#;
        assert_caught(steps, "isolation: A connection ends with its token", |h| {
            let ended = h.position(|it| matches!(it, What::Ended(_)));
            let rest = h.events[ended..].iter().position(|it| matches!(it.what, What::Idle(_)));
            h.events.to_mut().drain(ended..ended + rest.unwrap());
        });
    }

    #[test]
    fn catches_a_frame_that_overtakes_a_new_token() {
        let steps = r#"a connect token=500 scopes=["read:*/*"]; a1 qos; "#.to_owned()
            + r#"a update-secret token=500 scopes=["read:*/*"] &; a1 qos"#;
        assert_caught(&steps, &format!("isolation: {}", super::RENEWED), |h| {
            let events = h.events.to_mut();
            events.remove(
                events.iter().rposition(|it| matches!(it.what, What::TokenChecked(..))).unwrap(),
            );
        });
    }

    #[test]
    fn catches_a_consumer_that_outlives_its_permission() {
        let steps = "a connect no-capabilities; a1 queue.declare queue=q; a1 consume queue=q; \
                     admin.permit user=guest";
        assert_caught(steps, &format!("isolation: {}", super::REVOKED), |h| {
            let closed = h.position(
                |it| matches!(it, What::Log(log) if matches!(**log, Event::ChannelClosed { .. })),
            );
            let rest = h.events[closed..].iter().position(|it| matches!(it.what, What::Idle(_)));
            h.events.to_mut().drain(closed..closed + rest.unwrap());
        });
    }
}
