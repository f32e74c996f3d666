//! Publishing a message for an operator, or saying where it would go.

use super::definitions::{check_short, check_table};
use super::job::Step;
use super::refusals::{Result, invalid, unavailable};
use crate::access::Principal;
use crate::context::Context;
use crate::engine::{Engine, WhenFull, check_properties, check_size};
use crate::host::manage::Answer;
use crate::ids::VhostId;
use crate::message::Draft;
use crate::session::Sessions;
use crate::topology::Route;
use crate::wire::{OwnedTable, Properties};

fn draft(
    exchange: &str,
    routing_key: &[u8],
    properties: &Properties,
    body: &[u8],
) -> Result<Draft> {
    check_short("the name of an exchange", exchange.as_bytes())?;
    check_short("a routing key", routing_key)?;
    let draft = Draft::of(exchange.as_bytes(), routing_key, properties, body);
    draft.check_routing_headers()?;
    Ok(draft)
}

pub(super) fn explain(
    vhost: VhostId,
    exchange: &str,
    routing_key: &[u8],
    headers: &OwnedTable,
    engine: &mut Engine,
) -> Result<Step> {
    let properties = Properties { headers: Some(check_table(headers)?), ..Properties::default() };
    let draft = draft(exchange, routing_key, &properties, &[])?;
    Ok(Step::Done(Answer::Route(engine.explain_route(vhost, draft.view())?)))
}

/// Makes the checks of every publish, and those that a frame's limits would have made.
pub(super) fn accept(
    principal: &Principal,
    exchange: &str,
    routing_key: &[u8],
    properties: &[u8],
    body: &[u8],
    cx: &Context,
) -> Result<Draft> {
    check_size(body.len() as u64, 0, &cx.config)?;
    if properties.len() > cx.config.frame_max_bytes as usize {
        return Err(invalid(format_args!(
            "properties may take at most {} bytes",
            cx.config.frame_max_bytes
        )));
    }
    let properties = Properties::decode(properties).map_err(invalid)?;
    check_properties(principal, &properties)?;
    let draft = draft(exchange, routing_key, &properties, body)?;
    cx.engine.authorize_publish(principal, draft.view())?;
    Ok(draft)
}

pub(super) fn publish(
    principal: &Principal,
    mut draft: Draft,
    sessions: &Sessions,
    cx: &mut Context,
) -> Result<Step> {
    let size_bytes = draft.view().raw_properties().len() + draft.view().body().len();
    let block = cx.engine.publish_block(size_bytes, false);
    if let Some(shortage) =
        sessions.shortage(&cx.engine).or(block.and_then(|it| it.shortage(false)))
    {
        return Err(unavailable(format_args!("publishers are blocked: {shortage}")));
    } else if block.is_some() {
        return Err(unavailable("too many publishes wait for the disk"));
    }
    let (engine, mut route) = (&mut cx.engine, Route::default());
    engine.route(principal, &mut draft, &mut route)?;
    let routed = !route.queues.is_empty();
    if !routed {
        engine.note_unroutable_request(principal.vhost, draft.view());
    }
    let receipt =
        engine.enqueue(&mut draft, (&route.queues, route.passage().as_ref()), WhenFull::Overflow);
    cx.totals.published += 1;
    cx.totals.unroutable_returned += u64::from(!routed);
    let answer = Answer::Published { routed, accepted: receipt.is_accepted() };
    Ok(if receipt.is_logged { Step::Durable(answer) } else { Step::Done(answer) })
}
