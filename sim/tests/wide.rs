//! Wide seeds, at sizes that a debug build runs in seconds.

use std::alloc::System;

use leveret_sim::wide::{Case, CountingAllocator, SHAPES};

#[global_allocator]
static ALLOCATOR: CountingAllocator<System> = CountingAllocator(System);

fn case(name: &str, seed: u64, size: u32) -> Case {
    let shape = SHAPES.iter().find(|shape| shape.name == name).unwrap();
    Case { size: Some(size), ..Case::new(seed, Some(shape)) }
}

#[test]
fn every_shape_passes_at_a_small_size() {
    for (seed, shape) in (0..).zip(SHAPES) {
        let size = if shape.name.contains("large") || shape.name == "priorities" { 1 } else { 8 };
        let case = case(shape.name, seed, size);
        assert_eq!(case.run().violation, None, "seed {seed}: {case}");
    }
}

#[test]
fn a_backlog_that_pages_out_comes_through_restarts() {
    for seed in 0..8 {
        let case = case("deep-large", seed, 600);
        assert_eq!(case.run().violation, None, "seed {seed}: {case}");
    }
}

#[test]
fn a_seed_gives_the_same_figures_each_time() {
    let case = case("round-robin", 3, 40);
    assert_eq!(case.run().figures, case.run().figures);
}

#[test]
fn a_failure_shrinks_by_size() {
    // The broker refuses a transaction of over half its limit, which the shape does not expect.
    let case =
        Case { limit_bytes: Some(64 << 10), judges_bounds: false, ..case("transaction", 0, 2_000) };
    let (small, violation) = case.shrink().unwrap();
    assert!(violation.detail.contains("code=406"), "{violation}");
    assert!(small.size < Some(200), "{small}");
}
