//! Judges a scenario's `expect` steps. It needs no model, so it works where that does not.

use std::collections::BTreeMap;
use std::fmt::Display;

use leveret_core::manage::{Answer, Refusal};
use leveret_core::wire::Method;

use crate::history::{Confirmed, History, OutputItem, Payload};
use crate::recording::What;
use crate::scenario::op::{ExpectConfirms, ExpectDeliveries, ExpectDepth, ExpectError};
use crate::scenario::{ClientId, Op, Scenario, Step, StepKind, Value};
use crate::violation::{Verdict, Violation};

pub(crate) const NAME: &str = "expect";
/// What is found for an expectation that the run does not come to.
pub(crate) const UNREACHED: &str = "the run ended before it";

/// What each client has been sent, and no expectation has covered yet. Each item has its channel.
#[derive(Default)]
struct Unclaimed {
    /// The id, and whether it is a redelivery.
    deliveries: Vec<(u16, (String, bool))>,
    /// The name of the method, once for each message.
    confirms: Vec<(u16, &'static str)>,
    errors: Vec<(u16, (u16, String))>,
    /// The errors that closed a connection concern each channel. For each that has had an
    /// expectation, how many of them there were then.
    connection_errors: Vec<(u16, String)>,
    connection_errors_claimed: BTreeMap<u16, usize>,
}

pub(crate) fn judge(scenario: &Scenario, history: &History<'_>) -> Verdict {
    let mut expectations = scenario.steps.iter().filter(|it| it.op.kind() == StepKind::Expect);
    if expectations.clone().next().is_none() {
        return Ok(());
    }
    let (recording, mut clients) = (history.recording, BTreeMap::<ClientId, Unclaimed>::new());
    let mut unread: Vec<_> = history.outputs.iter().map(|it| it.iter().peekable()).collect();
    let mut confirmed = BTreeMap::new();
    let events = &history.events[..recording.steps_end.unwrap_or(history.events.len())];
    for (event, what) in events.iter().map(|it| &it.what).enumerate() {
        match *what {
            What::Output(conn, end) => {
                let client = clients.entry(recording.streams[conn].client).or_default();
                while let Some(item) = unread[conn].next_if(|it| it.end <= end) {
                    client.add(item, confirmed.entry((conn, item.channel)).or_default());
                }
            }
            What::Step(index) if recording.steps[index].op.kind() == StepKind::Expect => {
                let step = expectations.next().expect("the audit expects nothing");
                let client = clients.entry(step.client).or_default();
                let found = match &step.op {
                    Op::ExpectDepth(it) => wrong_depth(it, answer_after(event, history)),
                    Op::ExpectDeliveries(it) => client.wrong_deliveries(it, step.channel),
                    Op::ExpectConfirms(it) => client.wrong_confirms(it, step.channel),
                    Op::ExpectError(it) => client.wrong_errors(it, step.channel),
                    other => unreachable!("{} is no expectation", other.word()),
                };
                found.map_or(Ok(()), |found| failure(step, &found, event))?;
            }
            _ => {}
        }
    }
    let unreached = expectations.next();
    unreached.map_or(Ok(()), |it| failure(it, UNREACHED, history.events.len()))
}

fn failure(step: &Step, found: &str, event: usize) -> Verdict {
    let place = step.line.0.map_or("A step".into(), |line| format!("Line {line}"));
    let mut violation = Violation::new(NAME, format!("{place} says `{step}`"), found.into());
    violation.event = event;
    Err(violation)
}

/// The answer to the request of the step that begins with this event.
fn answer_after<'h>(event: usize, history: &'h History<'_>) -> Option<&'h Result<Answer, Refusal>> {
    let mut later = history.events[event + 1..].iter().map(|it| &it.what);
    let What::RequestMade(request) = later.next()? else { return None };
    later.find_map(|what| match what {
        What::Answered(it, answer) if it == request => Some(&**answer),
        _ => None,
    })
}

fn wrong_depth(it: &ExpectDepth, answer: Option<&Result<Answer, Refusal>>) -> Option<String> {
    let queue = match answer {
        Some(Ok(Answer::Queues(found))) if let [queue] = &found[..] => queue,
        Some(Ok(_)) => return Some("there is no such queue".into()),
        Some(Err(refusal)) => return Some(refusal.reason.escape_debug().to_string()),
        None => return Some("the broker did not answer".into()),
    };
    let (ready, unacked) = (queue.ready_messages, queue.unacked_messages);
    let consumers = queue.consumers as u64;
    let holds = it.ready == ready
        && it.unacked.is_none_or(|count| count == unacked)
        && it.consumers.is_none_or(|count| count == consumers);
    (!holds).then(|| format!("the queue has ready={ready} unacked={unacked} consumers={consumers}"))
}

/// Takes what concerns `channel`, which as 0 is all of them.
fn claim<T>(all: &mut Vec<(u16, T)>, channel: u16) -> Vec<T> {
    all.extract_if(.., |it| channel == 0 || channel == it.0).map(|it| it.1).collect()
}

/// The first few of `items`.
fn list(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 20;
    let rest = if items.len() > SHOWN { ", ..." } else { "" };
    Vec::from_iter(items.take(SHOWN).map(|it| it.to_string())).join(", ") + rest
}

impl Unclaimed {
    fn add(&mut self, item: &OutputItem<'_>, confirmed: &mut Confirmed) {
        let (channel, Payload::Method(method, content)) = (item.channel, &item.payload) else {
            return;
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let id = || text(content.id().unwrap_or_default());
        self.confirms.extend(confirmed.follow(method).iter().map(|_| (channel, method.name())));
        match method {
            Method::BasicDeliver(it) => self.deliveries.push((channel, (id(), it.redelivered))),
            Method::BasicGetOk(it) => self.deliveries.push((channel, (id(), it.redelivered))),
            Method::BasicReturn(_) => self.confirms.push((channel, method.name())),
            Method::ChannelClose(it) => self.errors.push((channel, (it.code, text(it.text)))),
            Method::ConnectionClose(it) => self.connection_errors.push((it.code, text(it.text))),
            _ => {}
        }
    }

    fn wrong_deliveries(&mut self, it: &ExpectDeliveries, channel: u16) -> Option<String> {
        let (ids, flags): (Vec<_>, Vec<_>) =
            claim(&mut self.deliveries, channel).into_iter().unzip();
        let (count, redelivered) =
            (ids.len() as u64, flags.iter().filter(|it| **it).count() as u64);
        let holds = (*it != ExpectDeliveries::default() || count == 0)
            && it.count.is_none_or(|wanted| wanted == count)
            && it.ids.as_ref().is_none_or(|wanted| *wanted == ids)
            && it.redelivered.is_none_or(|wanted| wanted == redelivered);
        let ids = list(ids.into_iter().map(Value::Text));
        (!holds).then(|| format!("it got count={count} ids=[{ids}] redelivered={redelivered}"))
    }

    fn wrong_confirms(&mut self, it: &ExpectConfirms, channel: u16) -> Option<String> {
        let got = claim(&mut self.confirms, channel);
        let [acks, nacks, returns] = ["basic.ack", "basic.nack", "basic.return"]
            .map(|name| got.iter().filter(|it| **it == name).count() as u64);
        (*it != ExpectConfirms { acks, nacks, returns })
            .then(|| format!("it got acks={acks} nacks={nacks} returns={returns}"))
    }

    fn wrong_errors(&mut self, it: &ExpectError, channel: u16) -> Option<String> {
        let mut got = claim(&mut self.errors, channel);
        let claimed = &mut self.connection_errors_claimed;
        let first = claimed.get(&0).max(claimed.get(&channel)).copied().unwrap_or(0);
        got.extend_from_slice(&self.connection_errors[first..]);
        claimed.insert(channel, self.connection_errors.len());
        let fits = |(code, text): &(u16, String)| {
            it.code.is_none_or(|wanted| wanted == *code)
                && it.text.as_ref().is_none_or(|wanted| text.contains(wanted))
        };
        match (&got[..], *it == ExpectError::default()) {
            ([], true) => None,
            ([], false) => Some("it got none".into()),
            ([only], false) if fits(only) => None,
            _ => Some(format!(
                "it got {}",
                list(got.iter().map(|it| format!("{} {:?}", it.0, it.1)))
            )),
        }
    }
}
