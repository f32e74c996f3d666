//! Whole scenarios of the simulator, under all of its checkers.

#![no_main]

use leveret_sim::{Scenario, run};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(violation) = run(&Scenario::from_bytes(input)).violation {
        panic!("{violation}\nto get a scenario file: cargo sim shrink --bytes ARTIFACT");
    }
});
