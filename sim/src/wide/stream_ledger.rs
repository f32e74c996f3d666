//! Follows the readers of one stream. Each gets the confirmed messages in order from where it has
//! asked to start, and all of them find the same message at an offset.

use leveret_core::wire::{Properties, Value};

use super::ledger::Ledger;
use crate::violation::{Verdict, broken};

/// Where a reader has asked to start.
#[derive(Debug, Clone, Copy)]
pub(super) enum Start {
    Offset(u64),
    /// As the ledger counts time.
    Time {
        ms: u32,
    },
}

#[derive(Debug)]
pub(super) struct Reader {
    start: Start,
    /// Retention may drop messages before it comes to them.
    may_be_overtaken: bool,
    /// The offset and the number of the last message that it has had.
    pub last: Option<(u64, u32)>,
    pub count: u64,
}

impl Reader {
    pub fn new(start: Start, may_be_overtaken: bool) -> Self {
        Self { start, may_be_overtaken, last: None, count: 0 }
    }

    pub fn receive(&mut self, properties: &[u8], body: &[u8], ledger: &mut Ledger) -> Verdict {
        let headers = Properties::decode(properties).ok().and_then(|it| it.headers);
        let Some(Value::I64(offset)) = headers.and_then(|it| it.get("x-stream-offset")) else {
            broken!("ledger", "A delivery from a stream has its offset", "one has none");
        };
        let (offset, number) = (offset as u64, ledger.read_from_stream(offset as u64, body)?);
        let is_due = match (self.last.replace((offset, number)), self.start) {
            (Some((last, _)), _) if offset > last + 1 => self.may_be_overtaken,
            (Some((last, before)), _) => {
                offset == last + 1
                    && before < number
                    && ledger.last_confirmed_before(number) <= Some(before)
            }
            (None, Start::Offset(first)) => {
                offset == first || offset > first && self.may_be_overtaken
            }
            (None, Start::Time { ms }) => {
                let earlier =
                    ledger.last_confirmed_before(number).filter(|_| !self.may_be_overtaken);
                ledger.arrival_ms(number).1 >= ms
                    && earlier.is_none_or(|it| ledger.arrival_ms(it).0 < ms)
            }
        };
        if !is_due {
            let promise = "A reader gets each message once, in order, from where it starts";
            broken!("ledger", promise, "one from {:?} got m{number} at {offset}", self.start);
        }
        self.count += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use leveret_core::wire::OwnedTable;

    use super::*;
    use crate::wide::body;

    /// Whether a reader from offset 0 accepts these offsets and messages, of three confirmed ones.
    fn accepts(deliveries: &[(i64, u32)]) -> bool {
        let (mut ledger, mut reader) = (Ledger::default(), Reader::new(Start::Offset(0), false));
        for _ in 0..3 {
            let message = ledger.publish(&[], 8, 0, 0);
            ledger.confirm(message);
        }
        deliveries.iter().all(|&(offset, number)| {
            let (headers, mut bytes) =
                (OwnedTable::new().with("x-stream-offset", Value::I64(offset)), Vec::new());
            let properties = Properties { headers: Some(headers.view()), ..Default::default() };
            body::write(number, 8, &mut bytes);
            reader.receive(&properties.encode(), &bytes, &mut ledger).is_ok()
        })
    }

    #[test]
    fn a_late_start_a_gap_a_repeat_and_a_lost_message_are_found() {
        assert!(accepts(&[(0, 0), (1, 1), (2, 2)]));
        for wrong in [&[(1, 1)][..], &[(0, 0), (2, 2)], &[(0, 0), (0, 0)], &[(0, 0), (1, 2)]] {
            assert!(!accepts(wrong), "{wrong:?}");
        }
    }
}
