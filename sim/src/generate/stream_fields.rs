//! The arguments of streams, and the headers that their filters look at.

use super::Dice;
use super::plan::text;
use crate::scenario::op::DeclareQueue;
use crate::scenario::{Table, Value};

pub(super) const FILTER_VALUES: [&str; 5] = ["a", "b", "a,b", " b , c", ""];
pub(super) const AGES: [&str; 5] = ["1s", "1s", "3s", "1m", "11Y"];

/// Turns a declaration into that of a stream.
pub(super) fn declare(dice: &mut Dice<'_>, declare: &mut DeclareQueue) {
    (declare.durable, declare.exclusive, declare.auto_delete) = (true, false, false);
    let args = &mut declare.args;
    args.0.retain(|(name, _)| name == "x-consumer-timeout");
    args.put("x-queue-type", text("stream"));
    args.put("x-max-age", dice.maybe(3, &AGES).map(text));
    args.put("x-max-length-bytes", dice.maybe(3, &[0, 64, 400, 5000]).map(Value::Int));
    args.put("x-stream-max-segment-size-bytes", dice.maybe(8, &[1, 1000]).map(Value::Int));
    args.put("x-stream-filter-size-bytes", dice.maybe(8, &[16, 255]).map(Value::Int));
}

pub(super) fn add_headers(dice: &mut Dice<'_>, headers: &mut Table) {
    let values = [&FILTER_VALUES.map(text)[..], &[Value::Int(1)]].concat();
    headers.put("x-stream-filter-value", (!dice.one_in(4)).then(|| dice.pick(&values)));
    headers.put("x-stream-offset", dice.maybe(12, &[Value::Int(7), text("first")]));
    if dice.one_in(4) {
        headers.put(
            "x-geo-lat",
            dice.pick(&[Value::Int(5), Value::Narrow("f64", 10), Value::Int(11)]),
        );
        headers.put(
            "x-geo-lon",
            dice.pick(&[Value::Int(-3), Value::Narrow("f32", 4), Value::Int(90)]),
        );
    }
}
