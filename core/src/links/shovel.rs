//! From the definition of a shovel to its plan.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::fields::{Fields, Result, as_number};
use super::plan::*;
use crate::host::manage::{LinkName, LinkSpec};
use crate::message::check_expiration;
use crate::wire::{OwnedTable, Properties};

pub(super) const STREAM_OFFSET: &str = "x-stream-offset";

/// Those of AMQP 1.0 are known, and have no effect.
const KEYS: &[&str] = &[
    "ack-mode",
    "add-forward-headers",
    "add-timestamp-header",
    "delete-after",
    "dest-add-forward-headers",
    "dest-add-timestamp-header",
    "dest-address",
    "dest-exchange",
    "dest-exchange-key",
    "dest-predeclared",
    "dest-properties",
    "dest-protocol",
    "dest-publish-properties",
    "dest-queue",
    "dest-queue-args",
    "dest-uri",
    "prefetch-count",
    "publish-properties",
    "reconnect-delay",
    "src-address",
    "src-consumer-args",
    "src-consumer-name",
    "src-delete-after",
    "src-exchange",
    "src-exchange-key",
    "src-predeclared",
    "src-prefetch-count",
    "src-protocol",
    "src-queue",
    "src-queue-args",
    "src-uri",
];

pub(super) fn plan(name: LinkName, link: &LinkSpec, broker_name: &str) -> Result<Plan> {
    let fields = Fields(link.definition.view());
    fields.refuse_typos(KEYS)?;
    for key in ["src-protocol", "dest-protocol"] {
        fields.choice(key, &[("amqp091", ()), ("local", ())])?;
    }
    let (sources, targets) =
        (fields.addresses("src-uri", "/")?, fields.addresses("dest-uri", "/")?);
    let mut terms = fields.terms(fields.either("src-prefetch-count", "prefetch-count"))?;
    if sources.iter().chain(&targets).all(|it| it.is_local) {
        terms.ack_mode = AckMode::OnConfirm;
    }
    let delete_after = delete_after(fields, terms.ack_mode)?;
    let (source_queue, binding) = source(fields, &name, broker_name)?;
    let consumer_arguments = fields.table("src-consumer-args")?;
    let is_stream = consumer_arguments.view().get(STREAM_OFFSET).is_some();
    if is_stream && delete_after == DeleteAfter::QueueLength {
        return Err("a stream's length does not say how many messages are left; give a number instead of queue-length".into());
    } else if is_stream && terms.ack_mode == AckMode::NoAck {
        return Err("a stream cannot be read with 'no-ack'".into());
    }
    let has_progress = is_stream || matches!(delete_after, DeleteAfter::Count(_));
    let progress_source = has_progress.then(|| {
        let mut hasher = crc32fast::Hasher::new();
        sources.iter().for_each(|it| hasher.update(it.shown.as_bytes()));
        hasher.update(source_queue.name.as_bytes());
        hasher.update(consumer_arguments.view().as_bytes());
        hasher.finalize().into()
    });
    let target_queue = queue(fields, "dest")?;
    let (exchange, routing_key) = match (&target_queue, fields.name("dest-exchange")?) {
        (Some(_), Some(_)) => {
            return Err("it may have 'dest-queue' or 'dest-exchange', not both".into());
        }
        (Some(queue), None) => (Some(String::new()), Some(queue.name.clone())),
        (None, _) => (fields.text("dest-exchange")?, fields.text("dest-exchange-key")?),
    };
    let role = Role::Shovel(Shovel {
        binding,
        properties: properties(
            &fields.table(fields.either("dest-publish-properties", "publish-properties"))?,
        )?,
        adds_forward_headers: fields
            .flag(fields.either("dest-add-forward-headers", "add-forward-headers"))?,
        adds_timestamp: fields
            .flag(fields.either("dest-add-timestamp-header", "add-timestamp-header"))?,
        delete_after,
        progress_source,
    });
    Ok(Plan {
        consumer_tag: fields.name("src-consumer-name")?.unwrap_or_default(),
        name,
        broker_name: broker_name.into(),
        author: link.author.clone(),
        terms,
        sources,
        source_queue,
        consumer_arguments,
        targets,
        target_queue,
        exchange,
        routing_key,
        role,
    })
}

/// `end` is the prefix of the keys.
fn queue(fields: Fields, end: &str) -> Result<Option<QueuePlan>> {
    let arguments = fields.table(&format!("{end}-queue-args"))?;
    let is_predeclared = fields.flag(&format!("{end}-predeclared"))?;
    Ok(fields.name(&format!("{end}-queue"))?.map(|name| QueuePlan {
        name,
        arguments,
        is_predeclared,
    }))
}

fn source(
    fields: Fields,
    LinkName { vhost, subject, .. }: &LinkName,
    broker_name: &str,
) -> Result<(QueuePlan, Option<(String, String)>)> {
    match (queue(fields, "src")?, fields.name("src-exchange")?) {
        (Some(queue), None) => Ok((queue, None)),
        (None, Some(exchange)) => {
            let key = fields.text("src-exchange-key")?.unwrap_or_default();
            let name = format!("shovel: {broker_name}:{vhost}:{subject}");
            let queue = QueuePlan::own(name, "shovel", fields.table("src-queue-args")?);
            Ok((queue, Some((exchange, key))))
        }
        _ => Err("it needs either 'src-queue' or 'src-exchange'".into()),
    }
}

fn delete_after(fields: Fields, ack_mode: AckMode) -> Result<DeleteAfter> {
    let key = fields.either("src-delete-after", "delete-after");
    let Some(value) = fields.get(key).filter(|it| it.as_str() != Some("never")) else {
        return Ok(DeleteAfter::Never);
    };
    match (value.as_str(), as_number(value)) {
        _ if ack_mode == AckMode::NoAck => {
            Err(format!("'{key}' with 'no-ack' would lose the messages that follow the last"))
        }
        (Some("queue-length"), _) => Ok(DeleteAfter::QueueLength),
        (_, Some(count)) => Ok(DeleteAfter::Count(count)),
        _ => Err(format!("'{key}' must be never, queue-length or a number")),
    }
}

fn properties(table: &OwnedTable) -> Result<Option<Vec<u8>>> {
    let fields = Fields(table.view());
    let known = Properties::default().named().map(|(name, _)| name);
    if let Some((key, _)) = table.view().iter().find(|it| !known.map(str::as_bytes).contains(&it.0))
    {
        return Err(format!(
            "'{}' is not a property; those are {}",
            key.escape_ascii(),
            known.join(", ")
        ));
    }
    let text = |key| fields.name(key).map(|_| fields.get(key).and_then(|it| it.as_short_string()));
    let properties = Properties {
        content_type: text("content_type")?,
        content_encoding: text("content_encoding")?,
        headers: None,
        delivery_mode: fields.number("delivery_mode", 1..=2)?.map(|it| it as u8),
        priority: fields.number("priority", 0..=u8::MAX.into())?.map(|it| it as u8),
        correlation_id: text("correlation_id")?,
        reply_to: text("reply_to")?,
        expiration: text("expiration")?,
        message_id: text("message_id")?,
        timestamp: fields.number("timestamp", 0..=u64::MAX)?,
        kind: text("type")?,
        user_id: text("user_id")?,
        app_id: text("app_id")?,
        cluster_id: text("cluster_id")?,
    };
    properties
        .expiration
        .map_or(Ok(()), check_expiration)
        .map_err(|it| String::from(it.cause()))?;
    Ok((properties != Properties::default()).then(|| properties.encode()))
}
