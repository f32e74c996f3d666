//! The commands that find, move, export, import, publish and consume many messages.

mod bulk;
mod chosen;
mod export;
mod firehose;
pub mod relay;

use crate::harness::Shell;

/// A line for each of these numbers.
fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// A broker whose queue `q` has the numbers below `count`.
fn with_numbers(count: usize) -> Shell {
    let shell = Shell::start();
    shell.run("queues declare q");
    shell.pipe("publish q --lines", numbers(0..count).as_bytes());
    shell
}
