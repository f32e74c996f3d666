//! One wide run: what names it, playing it, and shrinking it.

use std::fmt;

use super::check;
use super::figures::Figures;
use super::plan::Plan;
use super::shapes::{SHAPES, Shape};
use super::world::World;
use crate::Violation;
use crate::allocator;
use crate::panics::catch_panic;

/// Shrinking ends when the smallest size that fails is known to within this fraction.
const SHRINK_PRECISION: u32 = 8;

/// A wide seed, and what is overridden in it. `Display` describes what it draws.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub seed: u64,
    pub shape: &'static Shape,
    /// How many there are of what the shape is wide in.
    pub size: Option<u32>,
    pub limit_bytes: Option<u64>,
    /// Without this, only the ledger and liveness are judged, and the rest is measured.
    pub judges_bounds: bool,
}

/// What came of a wide run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The first promise that was broken, if any was.
    pub violation: Option<Violation>,
    pub figures: Figures,
}

impl Case {
    /// Seeds take the shapes in turn, unless one is given.
    pub fn new(seed: u64, shape: Option<&'static Shape>) -> Self {
        let shape = shape.unwrap_or(&SHAPES[(seed % SHAPES.len() as u64) as usize]);
        Self { seed, shape, size: None, limit_bytes: None, judges_bounds: true }
    }

    fn plan(&self) -> Plan {
        let plan = self.shape.plan(self.seed, self.size);
        let limit_bytes = self.limit_bytes.unwrap_or(plan.limit_bytes);
        Plan { limit_bytes, judges_bounds: self.judges_bounds, ..plan }
    }

    /// # Panics
    ///
    /// If the global allocator is not a [`CountingAllocator`](super::CountingAllocator).
    pub fn run(&self) -> Outcome {
        assert!(allocator::is_installed(), "wide seeds need the CountingAllocator");
        let mut outcome = self.play();
        let (None, Some(cost)) = (&outcome.violation, outcome.figures.cost) else { return outcome };
        let tenth = Self { size: Some(self.plan().size.div_ceil(10)), ..*self }.play();
        outcome.violation = tenth.violation;
        if let Some(small @ [steps, calls]) = tenth.figures.cost {
            let note =
                format!("at a tenth: {steps:.1} steps and {calls:.1} allocator calls a message");
            outcome.figures.notes.push(note);
            let rise = check::cost_is_flat(small, cost).err().filter(|_| self.judges_bounds);
            outcome.violation = outcome.violation.or(rise.map(|it| *it));
        }
        outcome
    }

    fn play(&self) -> Outcome {
        let mut world = World::new(self.plan());
        let verdict = catch_panic(|| {
            world.start()?;
            (self.shape.play)(&mut world)?;
            world.host.end_broker()
        });
        Outcome { violation: verdict.err().map(|it| *it), figures: world.into_figures() }
    }

    /// About the smallest size that breaks the same promise, or `None` if this case passes.
    pub fn shrink(&self) -> Option<(Self, Violation)> {
        let mut violation = self.run().violation?;
        let (mut passing, mut failing) = (0, self.plan().size);
        while failing - passing > (failing / SHRINK_PRECISION).max(1) {
            let size = passing.midpoint(failing);
            match (Self { size: Some(size), ..*self }).run().violation {
                Some(found) if found.cause() == violation.cause() => {
                    (failing, violation) = (size, found)
                }
                _ => passing = size,
            }
        }
        Some((Self { size: Some(failing), ..*self }, violation))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plan = self.plan();
        write!(f, "{} with {} {}: {plan}", self.shape.name, plan.size, self.shape.unit)
    }
}
