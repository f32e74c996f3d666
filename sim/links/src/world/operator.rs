//! The operator, who changes each broker with one request at a time, and looks at its reports.

use std::collections::{BTreeMap, VecDeque};

use leveret_core::manage::*;
use leveret_core::{Input, RequestId};
use leveret_sim_kit::{Verdict, require};

use super::context::Context;
use super::machine::Machine;
use super::orders::{self, Order};
use super::wake::Wake;
use crate::check::View;
use crate::definitions::ADMINISTRATOR;
use crate::flow::Flow;
use crate::marks::Mark;
use crate::scenario::site::{MACHINES, Node};
use crate::scenario::step::{Kind, Operation};

const CHECKER: &str = "operator";
const RETRY_MS: u64 = 100;

enum Purpose {
    Order,
    Report,
    /// The list of connections, so that those of links can be closed.
    FindLinks,
    Close,
}

#[derive(Default)]
pub(super) struct Operator {
    /// For each broker. The first may have been sent.
    orders: [VecDeque<Order>; MACHINES],
    asked: BTreeMap<RequestId, (Node, Purpose)>,
    last_id: u64,
    /// What the latest poll has shown.
    pub views: [View; MACHINES],
}

impl Operator {
    pub fn add(&mut self, order: Order, cx: &mut Context) {
        cx.scheduler.after(0, Wake::Operator(order.node));
        self.orders[order.node.index()].push_back(order);
    }

    pub fn operate(&mut self, link: (&Flow, usize), operation: Operation, cx: &mut Context) {
        self.last_id += 1;
        self.add(orders::operate(link, operation, (cx.settings.heartbeat_s, self.last_id)), cx);
    }

    pub fn has_orders_for(&self, flow: &Flow) -> bool {
        self.orders.iter().flatten().any(|it| it.flow == flow.index)
    }

    pub fn is_idle(&self) -> bool {
        self.orders.iter().all(VecDeque::is_empty)
    }

    /// What the last broker there has not answered is asked again.
    pub fn note_ready(&mut self, node: Node, cx: &mut Context) {
        self.asked.retain(|_, it| it.0 != node);
        cx.scheduler.after(0, Wake::Operator(node));
    }

    pub fn wake(&mut self, machine: &mut Machine, cx: &mut Context) -> Verdict {
        let node = machine.node;
        let is_waiting =
            self.asked.values().any(|it| matches!(it, (at, Purpose::Order) if *at == node));
        match self.orders[node.index()].front().filter(|_| !is_waiting && machine.is_serving()) {
            Some(Order { flow, actor, request, change, .. }) => {
                cx.log(Some(node), format_args!("{} is asked: {change:?}", cx.flows[*flow].name));
                let now_ms = cx.now_ms();
                cx.checks.flows[*flow].note_order(*change, now_ms);
                self.ask(Purpose::Order, (actor.clone(), request.clone()), machine, cx)
            }
            None => Ok(()),
        }
    }

    fn ask(
        &mut self,
        purpose: Purpose,
        (actor, request): (Actor, Request),
        machine: &mut Machine,
        cx: &mut Context,
    ) -> Verdict {
        self.last_id += 1;
        let id = RequestId(self.last_id);
        self.asked.insert(id, (machine.node, purpose));
        machine.handle(Input::Manage { id, actor, from: None, request: request.into() }, cx)
    }

    /// Unless `is_thorough`, it asks only for what the checkers of a running script need.
    pub fn poll(&mut self, machine: &mut Machine, is_thorough: bool, cx: &mut Context) -> Verdict {
        let node = machine.node;
        self.views[node.index()] = View::default();
        self.asked.retain(|_, it| !matches!(it, (at, Purpose::Report) if *at == node));
        let flows = || cx.flows.iter().filter(|it| it.uses(node));
        let requests = [
            Some(Request::Links { vhost: None }),
            (is_thorough || flows().any(|it| it.spec.kind == Kind::Queue))
                .then(|| Request::Queues(Scope::default())),
            flows()
                .any(|it| it.spec.kind == Kind::Exchange)
                .then(|| Request::Bindings(Scope::default())),
        ];
        let is_serving = machine.is_serving();
        let mut requests = requests.into_iter().flatten().filter(|_| is_serving);
        requests.try_for_each(|it| self.ask(Purpose::Report, (Actor::Host, it), machine, cx))
    }

    pub fn close_links(&mut self, machine: &mut Machine, cx: &mut Context) -> Verdict {
        let request = Request::Connections(Scope::default());
        self.ask(Purpose::FindLinks, (Actor::Host, request), machine, cx)
    }

    pub fn handle_answer(
        &mut self,
        (id, answer): (RequestId, Result<Answer, Refusal>),
        machine: &mut Machine,
        cx: &mut Context,
    ) -> Verdict {
        let (node, now_ms) = (machine.node, cx.now_ms());
        let view = &mut self.views[node.index()];
        match (self.asked.remove(&id).map(|it| it.1), answer) {
            (Some(Purpose::Order), Err(Refusal { kind: RefusalKind::Unavailable, .. })) => {
                cx.scheduler.after(RETRY_MS, Wake::Operator(node));
            }
            (Some(Purpose::Order), answer) => {
                let Order { flow, change, .. } =
                    self.orders[node.index()].pop_front().expect("it has been sent");
                require!(
                    answer.as_ref().err().is_none_or(|it| it.kind == RefusalKind::NotFound),
                    "A valid request is carried out",
                    "{change:?} gets {answer:?}"
                );
                cx.checks.flows[flow].note_answer(change, answer.is_ok(), now_ms);
                cx.mark(Mark::Answered);
                cx.scheduler.after(0, Wake::Operator(node));
            }
            (Some(Purpose::Report), Ok(Answer::Links(links))) => view.links = Some(links),
            (Some(Purpose::Report), Ok(Answer::Queues(queues))) => view.queues = Some(queues),
            (Some(Purpose::Report), Ok(Answer::Bindings(all))) => view.bindings = Some(all),
            (Some(Purpose::FindLinks), Ok(Answer::Connections(all))) => {
                cx.checks.note_fault_at(node, now_ms);
                for it in all.into_iter().filter(|it| it.user != ADMINISTRATOR) {
                    cx.mark(Mark::ConnectionClosed);
                    let request = Request::CloseConnection { connection: it.id, reason: "".into() };
                    self.ask(Purpose::Close, (Actor::Host, request), machine, cx)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
