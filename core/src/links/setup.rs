//! What a link declares at its ends.

use alloc::format;

use super::bindings::{Bindings, Propagation};
use super::plan::{FederatedExchange, PURPOSE, Plan, QueuePlan, Role, Shovel};
use super::script::Script;
use crate::routing::UPSTREAM_TYPE;
use crate::wire::*;

pub(super) fn probe_queue(queue: &str) -> QueueDeclare<'_> {
    QueueDeclare { queue, passive: true, ..Default::default() }
}

pub(super) fn probe_exchange(exchange: &str) -> ExchangeDeclare<'_> {
    ExchangeDeclare { exchange, kind: "direct", passive: true, ..Default::default() }
}

fn ensure_queue(QueuePlan { name, arguments, is_predeclared }: &QueuePlan, script: &mut Script) {
    let declare = QueueDeclare {
        queue: name,
        durable: true,
        arguments: arguments.view(),
        ..Default::default()
    };
    match is_predeclared {
        true => _ = script.call(probe_queue(name)),
        false => script.ensure(probe_queue(name), declare),
    }
}

pub(super) fn target(plan: &Plan) -> Script {
    let mut script = Script::new();
    plan.target_queue.iter().for_each(|it| ensure_queue(it, &mut script));
    if let Some(exchange) = plan.exchange.as_deref().filter(|it| !it.is_empty()) {
        script.call(probe_exchange(exchange));
    }
    script.call(ConfirmSelect::default());
    script
}

/// For any but an exchange link.
pub(super) fn source(plan: &Plan) -> Script {
    let mut script = Script::new();
    let queue = &*plan.source_queue.name;
    if let Role::Shovel(Shovel { binding: Some((exchange, key)), .. }) = &plan.role {
        script.call(probe_exchange(exchange));
        ensure_queue(&plan.source_queue, &mut script);
        script.call(QueueBind {
            queue,
            exchange,
            routing_key: key.as_bytes(),
            ..Default::default()
        });
    } else {
        ensure_queue(&plan.source_queue, &mut script);
    }
    script
}

/// Bindings lead to an exchange of the link's own, and that to its queue. AMQP cannot list them, so the
/// only way to be rid of stale ones is to replace the exchange. A second one has all bindings meanwhile,
/// so no message is missed, wherever this is cut short.
///
/// `is_plain` is for an upstream that lacks the type of exchange which checks hops.
pub(super) fn upstream(
    it: &FederatedExchange,
    propagation: &Propagation,
    bindings: &mut Bindings,
    is_plain: bool,
) -> Script {
    let (mut script, queue) = (Script::new(), &propagation.plan.source_queue);
    let declare = ExchangeDeclare {
        exchange: &it.upstream.name,
        kind: &it.upstream.kind,
        durable: it.upstream.durable,
        auto_delete: it.upstream.auto_delete,
        arguments: it.upstream.arguments.view(),
        ..Default::default()
    };
    script.ensure(probe_exchange(&it.upstream.name), declare);
    ensure_queue(queue, &mut script);
    let (lasting, interim) = (propagation.own_exchange(), format!("{} B", queue.name));
    for (exchange, checks_hops) in [(&*interim, false), (&*lasting, !is_plain)] {
        if exchange == lasting {
            script.call(ExchangeDelete { exchange, ..Default::default() });
        }
        let arguments = if checks_hops { it.hop_limit.to_arguments() } else { OwnedTable::new() };
        let arguments = arguments.with(PURPOSE, Value::text("federation"));
        let declare = ExchangeDeclare {
            exchange,
            kind: if checks_hops { UPSTREAM_TYPE } else { "fanout" },
            durable: true,
            auto_delete: true,
            internal: true,
            arguments: arguments.view(),
            ..Default::default()
        };
        script.call(declare).is_optional = checks_hops;
        script.call(QueueBind { queue: &queue.name, exchange, ..Default::default() });
        for rule in bindings.take_all() {
            propagation.send(rule, true, exchange, |method| script.send(method));
        }
        // Its reply says that those have taken effect.
        script.call(probe_exchange(exchange));
    }
    script.call(ExchangeDelete { exchange: &interim, ..Default::default() });
    script
}
