//! The arguments of deduplication, and keys that repeat.

use super::Dice;
use super::plan::text;
use crate::scenario::op::{DeclareExchange, Publish};
use crate::scenario::{Table, Value};

pub(super) const FLAG: &str = "x-message-deduplication";
pub(super) const KEY_HEADER: &str = "x-deduplication-header";

/// For a queue, an exchange or a policy.
pub(super) fn add_arguments(dice: &mut Dice<'_>, args: &mut Table) {
    args.put(FLAG, Value::Bool(!dice.one_in(12)));
    args.put(
        "x-cache-size",
        dice.maybe(2, &[Value::Int(1), Value::Int(2), text("3"), Value::Int(100)]),
    );
    args.put(
        "x-cache-ttl",
        dice.maybe(2, &[Value::Int(5), Value::Int(50), text("500"), Value::Int(3000)]),
    );
    args.put("x-cache-persistence", dice.maybe(8, &["memory", "disk"]).map(text));
    match dice.below(8) {
        6 => args.put(KEY_HEADER, text("h")),
        7 => args.put("x-deduplication-property", text("message-id")),
        _ => {}
    }
}

pub(super) fn add_key(dice: &mut Dice<'_>, publish: &mut Publish) {
    let usual = ["k1", "k2", "k3", "k4", "1"].map(text);
    let odd = [
        Value::Int(1),
        Value::Narrow("u8", 1),
        Value::Narrow("f64", 1),
        Value::Narrow("timestamp", 1),
        Value::Literal("0x6b31bytes".into()),
        Value::List(vec![Value::Int(1)]),
        Value::Void,
        text(""),
        text(&"k".repeat(300)),
    ];
    let headers = publish.headers.get_or_insert_default();
    headers.put(KEY_HEADER, dice.maybe(4, &odd).unwrap_or_else(|| dice.pick(&usual)));
    let ttls = [Value::Int(5), Value::Int(20_000), text("50"), Value::Int(0), text("soon")];
    headers.put("x-cache-ttl", dice.maybe(5, &ttls));
    if !publish.no_id {
        publish.id = dice.maybe(8, &["again", "once-more"]).map(String::from);
    }
}

pub(super) fn extend_exchange(dice: &mut Dice<'_>, declare: &mut DeclareExchange) {
    add_arguments(dice, &mut declare.args);
    if declare.kind.as_deref() == Some("fanout") && dice.one_in(2) {
        declare.kind = Some(FLAG.into());
        declare.args.0.retain(|it| it.0 != FLAG);
    }
}
