//! Keeping the due time of a message that waits for a queue's TTL, as in a retry ladder.
//!
//! In Leveret the TTL starts again, which makes a message late and never early. If the message shows
//! when its wait ends, it gets the rest as its `expiration`, which dead-lettering takes off again.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use leveret_core::wire::{Properties, Table, Value};

use super::queue::{DeadLetters, Queue};
use crate::shovel::{Clock, Revise};

/// Celery's routing key starts with the countdown in seconds, one word for each binary digit.
const CELERY_LEVELS: usize = 28;

/// Where each queue of a vhost sends its dead letters.
#[derive(Clone)]
pub(super) struct Ladders(Rc<BTreeMap<String, DeadLetters>>);

impl Ladders {
    pub fn new(queues: &[Queue]) -> Self {
        let routes =
            queues.iter().filter_map(|it| Some((it.name.clone(), it.dead_letters.clone()?)));
        Self(Rc::new(routes.collect()))
    }

    pub fn reviser(&self, queue: &Queue, clock: Clock) -> Option<Revise> {
        let ttl_ms = i64::try_from(queue.ttl_ms.filter(|_| queue.is_for_waiting())?).ok()?;
        let level = queue.name.strip_prefix("celery_delayed_").and_then(|it| it.parse().ok());
        let ladders = self.clone();
        Some(Rc::new(move |exchange, key, properties| {
            let properties =
                Properties::decode(properties).ok().filter(|it| it.expiration.is_none())?;
            let headers = properties.headers?;
            let end_ms = level.and_then(|it| end_of_celery_level_ms(it, key, headers));
            let end_ms = end_ms.or_else(|| {
                Some(ladders.arrival_ms(exchange, key, headers)?.saturating_add(ttl_ms))
            })?;
            let rest_ms =
                Some(end_ms.saturating_sub(clock.now_ms()).max(1)).filter(|&it| it < ttl_ms)?;
            let rest = rest_ms.to_string();
            Some(Properties { expiration: Some(rest.as_bytes()), ..properties }.encode())
        }))
    }

    /// The time of the last death, if that is how the message came here. Clients publish retries with
    /// their old `x-death`, and a repeated death keeps the time of the first.
    fn arrival_ms(&self, exchange: &[u8], key: &[u8], headers: Table) -> Option<i64> {
        let Value::Array(deaths) = headers.get("x-death")? else { return None };
        let Value::Table(death) = deaths.iter().next()? else { return None };
        let Value::Timestamp(time) = death.get("time")? else { return None };
        let route = self.0.get(death.get("queue")?.as_str()?)?;
        let has_key = match (&route.routing_key, death.get("routing-keys")?) {
            (Some(fixed), _) => fixed.as_bytes() == key,
            (None, Value::Array(keys)) => keys.iter().next() == Some(Value::String(key)),
            _ => false,
        };
        let is_first = death.get("count")?.as_integer() == Some(1);
        (is_first && has_key && route.exchange.as_bytes() == exchange)
            .then(|| Clock::end_of_second_ms(time))
    }
}

/// A task's `eta`, less what it has yet to wait at the lower levels.
fn end_of_celery_level_ms(level: usize, key: &[u8], headers: Table) -> Option<i64> {
    let digits =
        key.split(|&it| it == b'.').take(CELERY_LEVELS).skip(CELERY_LEVELS.checked_sub(level)?);
    let lower_s = digits.fold(0, |seconds, digit| 2 * seconds + i64::from(digit == b"1"));
    Some(parse_time_ms(headers.get("eta")?.as_str()?)? - 1000 * lower_s)
}

/// Such as `2027-01-01T12:00:00.25+01:00`, rounded up.
fn parse_time_ms(text: &str) -> Option<i64> {
    let (local, offset) = text.split_at_checked(text.len().checked_sub("+01:00".len())?)?;
    let sign = [("+", 1), ("-", -1)].iter().find(|it| offset.starts_with(it.0))?.1;
    let (hours, minutes) = offset[1..].split_once(':')?;
    let offset_s = sign * 60 * (60 * hours.parse::<i64>().ok()? + minutes.parse::<i64>().ok()?);
    let local = humantime::parse_rfc3339_weak(local).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(local.as_micros().div_ceil(1000) as i64 - 1000 * offset_s)
}

#[cfg(test)]
mod tests {
    use leveret_core::wire::{OwnedArray, OwnedTable};

    use super::*;

    #[test]
    fn a_celery_task_leaves_a_level_in_time_for_the_lower_ones() {
        let key = format!("{}1.0.1.1.0.tasks", "0.".repeat(23));
        let end_ms = |level, eta| {
            let headers = OwnedTable::new().with("eta", Value::text(eta));
            end_of_celery_level_ms(level, key.as_bytes(), headers.view())
        };
        assert_eq!(end_ms(4, "1970-01-01T00:01:00+00:00"), Some(54_000));
        assert_eq!(end_ms(2, "1970-01-01T05:31:00.000001+05:30"), Some(58_001));
        assert_eq!(end_ms(0, "1970-01-01T00:00:00-01:00"), Some(3_600_000));
        assert_eq!((end_ms(4, "1970-01-01T00:01:00"), end_ms(29, "")), (None, None));
    }

    #[test]
    fn only_the_death_that_brought_a_message_tells_its_arrival() {
        let route = DeadLetters { exchange: "retry".into(), routing_key: None };
        let ladders = Ladders(Rc::new([("work".into(), route)].into()));
        let arrival_ms = |exchange: &str, key: &str, count| {
            let keys = OwnedArray::from_iter([Value::text("job")]);
            let death = (OwnedTable::new().with("queue", Value::text("work")))
                .with("count", Value::I64(count))
                .with("time", Value::Timestamp(50))
                .with("routing-keys", Value::Array(keys.view()));
            let deaths = OwnedArray::from_iter([Value::Table(death.view())]);
            let headers = OwnedTable::new().with("x-death", Value::Array(deaths.view()));
            ladders.arrival_ms(exchange.as_bytes(), key.as_bytes(), headers.view())
        };
        assert_eq!(arrival_ms("retry", "job", 1), Some(51_000));
        let others =
            [arrival_ms("", "job", 1), arrival_ms("retry", "x", 1), arrival_ms("retry", "job", 2)];
        assert_eq!(others, [None; 3]);
    }
}
