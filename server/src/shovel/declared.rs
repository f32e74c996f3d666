//! How a queue was declared.
//!
//! AMQP has no method that asks. But RabbitMQ and Leveret refuse a declaration that differs by
//! naming one field and its value, so declaring again with each correction finds them all.

use anyhow::Result;
use leveret_core::wire::{OwnedTable, QueueDeclare, Value};

use crate::client::{Connection, Refusal};

/// More than a broker compares.
const MAX_CORRECTIONS: usize = 32;

#[derive(Default)]
pub(super) struct Declared {
    /// `None` if the broker does not say, as when the user may not configure the queue.
    pub auto_delete: Option<bool>,
    /// All that the broker compares, or as many as could be found.
    pub arguments: OwnedTable,
    pub has_all_arguments: bool,
}

impl Declared {
    /// `queue` must exist, or this would create it. Each wrong try is an error in the broker's log,
    /// so only the type is sought where the shovel's extension makes the rest irrelevant.
    pub fn find(connection: &mut Connection, queue: &str) -> Result<Self> {
        let (mut found, mut durable, mut auto_delete) = (Self::default(), true, false);
        if connection.is_rabbitmq || connection.has_extension {
            // Otherwise the vhost's default type would match unnoticed.
            found.arguments.push("x-queue-type", Value::text("classic"));
        }
        for _ in 0..MAX_CORRECTIONS {
            let arguments = found.arguments.view();
            connection.send(QueueDeclare {
                queue,
                durable,
                auto_delete,
                arguments,
                ..Default::default()
            });
            let Err(error) = connection.expect("queue.declare-ok") else {
                return Ok(Self {
                    auto_delete: Some(auto_delete),
                    has_all_arguments: true,
                    ..found
                });
            };
            let text = match error.downcast::<Refusal>()? {
                Refusal { text, is_channel_only: true, .. } => text,
                refusal => return Err(refusal.into()),
            };
            connection.open_channel()?;
            match difference(&text) {
                Some(("durable", _)) | None if durable => durable = false,
                Some(("auto_delete", _)) if !auto_delete => auto_delete = true,
                Some((name, value)) if name.starts_with("x-") => {
                    // Arguments are compared last, so the flags are right.
                    found.auto_delete = Some(auto_delete);
                    if arguments.get(name) == value {
                        break;
                    }
                    found.arguments = arguments.replacing(name, value);
                    // Leveret compares the type before other arguments.
                    if connection.has_extension {
                        break;
                    }
                }
                _ => break,
            }
        }
        Ok(found)
    }

    pub fn integer(&self, name: &str) -> Option<u64> {
        self.arguments.view().get(name)?.as_integer()?.try_into().ok()
    }

    pub fn is_stream(&self) -> bool {
        self.arguments.view().get("x-queue-type") == Some(Value::text("stream"))
    }

    pub fn is_known_as_classic(&self) -> bool {
        let kind = self.arguments.view().get("x-queue-type");
        self.has_all_arguments && kind.is_none_or(|it| it == Value::text("classic"))
    }
}

/// The field that a refusal names, and the queue's value for it.
fn difference(text: &str) -> Option<(&str, Option<Value<'_>>)> {
    let (name, rest) = text.split_once("inequivalent arg '")?.1.split_once('\'')?;
    let current = rest.rsplit_once(" but current is ")?.1;
    if current == "none" {
        return Some((name, None));
    }
    let Some(typed) = current.strip_prefix("the value '") else {
        return Some((name, Some(Value::text(current.strip_prefix('\'')?.strip_suffix('\'')?))));
    };
    let value = match typed.strip_suffix('\'')?.rsplit_once("' of type '")? {
        (value, "longstr") => Value::text(value),
        (value, "bool") => Value::Bool(value.parse().ok()?),
        (value, _) => Value::I64(value.parse().ok()?),
    };
    Some((name, Some(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rabbitmqs_refusals_give_the_value() {
        for (current, expected) in [
            ("the value '10' of type 'signedint'", Some(Some(Value::I64(10)))),
            ("the value '' of type 'longstr'", Some(Some(Value::text("")))),
            ("the value 'true' of type 'bool'", Some(Some(Value::Bool(true)))),
            ("'quorum'", Some(Some(Value::text("quorum")))),
            ("none", Some(None)),
            ("the value '10...", None),
        ] {
            let text = format!(
                "PRECONDITION_FAILED - inequivalent arg 'x-a' for queue 'q' in vhost '/': \
                 received none but current is {current}"
            );
            assert_eq!(difference(&text), expected.map(|value| ("x-a", value)), "{current}");
        }
    }
}
