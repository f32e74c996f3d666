//! A valid request gets its reply, an invalid one gets the right exception, and no reply comes
//! without a request.

use leveret_core::wire::{Method, MethodId};

use super::{Checker, Output, Seen, entry, is_answer};
use crate::model::{ClientRequest, Expected, Model, Phase, Refusal, code};
use crate::violation::{Verdict, broken};

const NAME: &str = "replies";
const NO_ERROR: &str = "A client that keeps the rules gets no exception";

#[derive(Default)]
pub(super) struct Replies {
    /// For each connection, how many answers are expected and not yet put out.
    awaited: Vec<usize>,
}

impl Checker<'_> for Replies {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Answer { request, answer } => {
                *entry(&mut self.awaited, request.conn) += 1;
                if let Some((channel, answer)) = answer {
                    return compare(model, request, channel, answer);
                }
            }
            Seen::Output(&Output { conn, item, is_paired, .. }) => {
                let Some(method) = item.method().filter(|method| is_answer(method)) else {
                    return Ok(());
                };
                if !is_paired {
                    let who = model.recording().label(conn, item.channel);
                    let promise = exception(method).map_or("No reply comes unasked", |_| NO_ERROR);
                    broken!(NAME, promise, "{who} got {}", describe(method));
                }
                self.awaited[conn] -= 1;
            }
            Seen::Idle(_) => {
                for (conn, connection) in model.sessions.connected() {
                    if connection.phase <= Phase::Open && *entry(&mut self.awaited, conn) > 0 {
                        let who = model.recording().label(conn, 0);
                        broken!(NAME, "Every request is answered", "{who} is still waiting");
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The code, the text and the blamed method of an exception.
fn exception<'a>(method: &Method<'a>) -> Option<(u16, &'a [u8], MethodId)> {
    let (code, text, class, method) = match method {
        Method::ChannelClose(it) => (it.code, it.text, it.class, it.method),
        Method::ConnectionClose(it) => (it.code, it.text, it.class, it.method),
        _ => return None,
    };
    Some((code, text, MethodId { class, method }))
}

/// The start of an exception's text, which client programs search for.
fn name_of(code: u16) -> &'static str {
    match code {
        code::CONNECTION_FORCED => "CONNECTION_FORCED - ",
        code::ACCESS_REFUSED => "ACCESS_REFUSED - ",
        code::NOT_FOUND => "NOT_FOUND - ",
        code::RESOURCE_LOCKED => "RESOURCE_LOCKED - ",
        code::PRECONDITION_FAILED => "PRECONDITION_FAILED - ",
        code::NOT_ALLOWED => "NOT_ALLOWED - ",
        _ => "",
    }
}

fn describe(method: &Method<'_>) -> String {
    match exception(method) {
        Some((code, text, _)) => {
            format!("{} {code} {:?}", method.name(), String::from_utf8_lossy(text))
        }
        None => method.name().into(),
    }
}

fn subject<'a>(method: &Method<'a>) -> Option<&'a str> {
    match method {
        Method::QueueDeclareOk(ok) => Some(ok.queue),
        Method::BasicConsumeOk(ok) => Some(ok.consumer_tag),
        Method::BasicCancelOk(ok) => Some(ok.consumer_tag),
        _ => None,
    }
}

fn compare(
    model: &Model<'_>,
    request: &ClientRequest<'_>,
    channel: u16,
    answer: &Method<'_>,
) -> Verdict {
    let got = || {
        let who = model.recording().label(request.conn, request.channel);
        format!("{who} got {} for {}", describe(answer), request.name)
    };
    match (&request.expected, exception(answer)) {
        (&Expected::Exception { channel: closes, refusal: Refusal(code, rule) }, raised) => {
            let Some((_, _, blamed)) = raised.filter(|it| (it.0, channel) == (code, closes)) else {
                let scope = if closes == 0 { "connection" } else { "channel" };
                broken!(NAME, format!("A {scope} is closed with {code} if {rule}"), "{}", got());
            };
            if !raised.is_some_and(|(_, text, _)| text.starts_with(name_of(code).as_bytes())) {
                broken!(NAME, "An exception's text starts with its code's name", "{}", got());
            }
            if request.blame.is_some_and(|method| method != blamed) {
                broken!(NAME, "An exception names its cause", "{}, blaming {blamed:?}", got());
            }
        }
        (_, Some(_)) => broken!(NAME, NO_ERROR, "{}", got()),
        (Expected::Reply(reply), None) if reply.method == answer.name() => {
            if let Some((expected, given)) = reply.subject.as_deref().zip(subject(answer))
                && expected != given
            {
                broken!(
                    NAME,
                    "A reply names its subject",
                    "{}, with {given:?} for {expected:?}",
                    got()
                );
            }
        }
        (Expected::Get { .. }, None)
            if matches!(answer, Method::BasicGetOk(_) | Method::BasicGetEmpty(_)) => {}
        _ => broken!(NAME, "Each request gets its own reply", "{}", got()),
    }
    Ok(())
}
