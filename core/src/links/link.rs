//! One shovel or federation link: what the settings ask of it, and the run that is under way.

use alloc::boxed::Box;
use alloc::rc::Rc;

use super::bindings::Bindings;
use super::context::LinkContext;
use super::history::History;
use super::plan::{LinkKey, Order, Plan};
use super::transfer::Transfer;
use crate::context::Context;
use crate::host::manage::LinkNews;
use crate::ids::Destination;
use crate::log::LogIndex;

#[derive(Debug)]
struct Deletion {
    index: LogIndex,
    /// Its last plan, unless its own queue at the source is gone or it has none.
    uncleaned: Option<Rc<Plan>>,
}

#[derive(Debug)]
pub(super) struct Link {
    pub key: LinkKey,
    /// `None` once it is deleted.
    pub order: Option<Order>,
    deletion: Option<Deletion>,
    /// A run that no longer fits the order ends before the next begins.
    pub transfer: Option<Box<Transfer>>,
    wants_restart: bool,
    /// Of a federated exchange.
    pub bindings: Bindings,
    pub history: History,
}

impl Link {
    pub fn new(key: LinkKey) -> Self {
        Self {
            history: History::new(key.name.clone()),
            key,
            order: None,
            deletion: None,
            transfer: None,
            wants_restart: false,
            bindings: Bindings::default(),
        }
    }

    fn plan(&self) -> Option<&Rc<Plan>> {
        self.order.as_ref()?.plan.as_ref().ok()
    }

    pub fn resource(&self) -> Option<Destination> {
        self.plan()?.resource()
    }

    /// The run that follows the present order.
    pub fn current_transfer(&self) -> Option<&Transfer> {
        self.transfer.as_deref().filter(|it| !it.is_stopping() && !self.wants_restart)
    }

    pub fn is_transferring(&self) -> bool {
        self.transfer.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.order.is_none() && !self.is_transferring()
    }

    pub fn held_bytes(&self) -> usize {
        self.transfer.as_ref().map_or(0, |it| it.window.size_bytes())
    }

    pub fn restart(&mut self) {
        self.wants_restart = true;
    }

    pub fn set_order(&mut self, order: Option<Order>, cx: &mut Context) {
        self.deletion = order.is_none().then(|| {
            self.transfer.iter_mut().for_each(|it| it.progress.detach());
            // One without an author has never run.
            let uncleaned = self.order.as_ref().and_then(|it| it.plan.clone().ok());
            let uncleaned = uncleaned.filter(|it| it.owns_source_queue() && it.author.is_some());
            Deletion { index: cx.engine.commit(), uncleaned }
        });
        let before = self.resource();
        (self.order, self.wants_restart) = (order, true);
        if self.resource() != before {
            self.bindings = Bindings::default();
            if let Some(Destination::Exchange(id)) = self.resource() {
                let router = &cx.engine.topology().exchange(id).router;
                router.bindings().for_each(|(_, rule)| self.bindings.add(rule));
            }
        }
    }

    pub fn advance(&mut self, is_broker_stopping: bool, lx: &mut LinkContext) {
        self.bindings.follow_log(lx);
        if let Some(transfer) = &mut self.transfer {
            if self.wants_restart || is_broker_stopping {
                transfer.stop(lx);
            }
            let deleted_at = self.deletion.as_ref().map(|it| it.index);
            transfer.advance(&mut self.bindings, deleted_at, &mut self.history, lx);
            if !transfer.is_over() {
                return;
            } else if transfer.has_cleaned_up {
                self.deletion = None;
            }
        }
        self.wants_restart = false;
        let is_to_run = !is_broker_stopping && self.order.as_ref().is_some_and(|it| !it.is_paused);
        self.transfer =
            self.plan().filter(|_| is_to_run).map(|it| Transfer::new(it.clone(), lx).into());
        if self.is_transferring() {
            lx.run_again();
        } else if let Some(Deletion { uncleaned: Some(plan), .. }) = self.deletion.take() {
            let (queue, uri) = (plan.source_queue.name.clone(), plan.sources[0].shown.clone());
            self.history.log(LinkNews::QueueLeft { queue, uri }, lx);
        }
    }
}
