//! What a link declares at its ends.

use alloc::format;

use super::bindings::{Bindings, Propagation};
use super::plan::{FederatedExchange, Plan, QueuePlan, Role, Shovel};
use super::script::Script;
use crate::routing::{HopLimit, UPSTREAM_TYPE};
use crate::topology::PURPOSE;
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
    let (mut script, queue) = (Script::new(), &plan.source_queue);
    let Role::Shovel(Shovel { binding: Some((source, key)), .. }) = &plan.role else {
        ensure_queue(queue, &mut script);
        return script;
    };
    script.call(probe_exchange(source));
    bind_own_queue(queue, None, &mut script, |destination, script| {
        let routing_key = key.as_bytes();
        script.send(ExchangeBind {
            destination,
            source,
            routing_key,
            no_wait: true,
            ..Default::default()
        });
    });
    script
}

/// `is_plain` is for an upstream that lacks the type of exchange which checks hops.
pub(super) fn upstream(
    propagation: &Propagation,
    bindings: &mut Bindings,
    is_plain: bool,
) -> Script {
    let (mut script, FederatedExchange { upstream, hop_limit, .. }) =
        (Script::new(), propagation.exchange);
    let declare = ExchangeDeclare {
        exchange: &upstream.name,
        kind: &upstream.kind,
        durable: upstream.durable,
        auto_delete: upstream.auto_delete,
        arguments: upstream.arguments.view(),
        ..Default::default()
    };
    script.ensure(probe_exchange(&upstream.name), declare);
    let (queue, hop_limit) = (&propagation.plan.source_queue, (!is_plain).then_some(hop_limit));
    bind_own_queue(queue, hop_limit, &mut script, |destination, script| {
        for rule in bindings.take_all() {
            propagation.send(rule, true, destination, |method| script.send(method));
        }
    });
    script
}

/// Bindings lead to an exchange of the link's own, and that to its queue. AMQP cannot list them, so the
/// only way to be rid of stale ones is to replace the exchange. A second one has all bindings meanwhile,
/// so no message is missed, wherever this is cut short.
fn bind_own_queue(
    queue: &QueuePlan,
    hop_limit: Option<&HopLimit>,
    script: &mut Script,
    mut bind_all: impl FnMut(&str, &mut Script),
) {
    ensure_queue(queue, script);
    let (lasting, interim) = (queue.own_exchange(), format!("{} B", queue.name));
    for (exchange, hop_limit) in [(&*interim, None), (&*lasting, hop_limit)] {
        if exchange == lasting {
            script.call(ExchangeDelete { exchange, ..Default::default() });
        }
        let arguments = hop_limit.map(HopLimit::to_arguments).unwrap_or_default();
        let arguments = arguments.view().replacing(PURPOSE, queue.arguments.view().get(PURPOSE));
        let declare = ExchangeDeclare {
            exchange,
            kind: if hop_limit.is_some() { UPSTREAM_TYPE } else { "fanout" },
            durable: true,
            auto_delete: true,
            internal: true,
            arguments: arguments.view(),
            ..Default::default()
        };
        script.call(declare).is_optional = hop_limit.is_some();
        script.call(QueueBind { queue: &queue.name, exchange, ..Default::default() });
        bind_all(exchange, script);
        // Its reply says that those have taken effect.
        script.call(probe_exchange(exchange));
    }
    script.call(ExchangeDelete { exchange: &interim, ..Default::default() });
}
