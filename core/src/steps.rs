//! A count of the core's work, by which the simulator judges that each input does a bounded amount.
//!
//! A step is one turn of a loop whose length a client or an operator controls: a copy, a settled
//! message, a visit to a queue or a page, a binding or a policy that is tried. Without the `marks`
//! feature, counting compiles to nothing. The core never reads the count.

#[cfg(feature = "marks")]
mod counter {
    extern crate std;

    use core::cell::Cell;

    std::thread_local!(static STEPS: Cell<u64> = const { Cell::new(0) });

    pub(crate) fn count(steps: usize) {
        STEPS.set(STEPS.get() + steps as u64);
    }

    /// The steps that brokers on this thread have taken since the last call.
    pub fn take() -> u64 {
        STEPS.take()
    }
}

#[cfg(feature = "marks")]
pub(crate) use counter::count;
#[cfg(feature = "marks")]
pub use counter::take;

#[cfg(not(feature = "marks"))]
#[inline(always)]
pub(crate) fn count(_: usize) {}
