//! One broker serves at a time, and only the first imports definitions.

use super::BrokerId;
use crate::set::name;
use crate::violation::{Verdict, require};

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
    /// A broker of the cluster has confirmed something.
    pub is_in_use: bool,
}

impl Tenure {
    pub fn start(&self, is_first: bool) -> Verdict {
        require!(
            !(is_first && self.is_in_use),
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
