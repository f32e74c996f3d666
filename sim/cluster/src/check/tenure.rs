//! One broker serves at a time, and only the first imports definitions.

use leveret_sim_kit::{Verdict, require};

use super::BrokerId;
use crate::set::name;

const CHECKER: &str = "tenure";

struct Lease {
    machine: usize,
    broker: BrokerId,
    term: u64,
    until_ms: u64,
}

#[derive(Default)]
pub(crate) struct Tenure {
    latest: Option<Lease>,
    /// The term in which a broker of the cluster first confirmed something.
    used_term: Option<u64>,
}

impl Tenure {
    pub fn note_confirm(&mut self) {
        self.used_term = self.used_term.or(self.latest.as_ref().map(|it| it.term));
    }

    /// The leader of an earlier term can commit nothing any more, so its broker imports nothing.
    pub fn start(&self, is_first: bool, term: u64) -> Verdict {
        require!(
            !(is_first && self.used_term.is_some_and(|it| it <= term)),
            "Definitions are not imported at a failover",
            "a broker is called the first after another has confirmed messages"
        );
        Ok(())
    }

    /// The times are true ones.
    pub fn lease(
        &mut self,
        machine: usize,
        (broker, term): (BrokerId, u64),
        now_ms: u64,
        until_ms: u64,
    ) -> Verdict {
        if until_ms <= now_ms {
            return Ok(());
        }
        if let Some(last) = self.latest.as_ref().filter(|it| it.broker != broker) {
            let (old, new) = (name(last.machine), name(machine));
            let promise = "Two nodes never serve at once";
            require!(
                last.until_ms <= now_ms,
                promise,
                "{new} gets a lease while that of {old} lasts another {} ms",
                last.until_ms - now_ms
            );
            require!(last.term <= term, promise, "{new} serves again after {old} has succeeded it");
        }
        self.latest = Some(Lease { machine, broker, term, until_ms });
        Ok(())
    }

    /// The broker is gone, and can use no more of its lease.
    pub fn end(&mut self, broker: BrokerId) {
        self.latest.iter_mut().filter(|it| it.broker == broker).for_each(|it| it.until_ms = 0);
    }
}
