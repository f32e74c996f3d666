//! The command line of the simulator of MQTT.

use std::process::ExitCode;

use clap::Parser;
use leveret_mqtt_sim::MqttSimulator;
use leveret_sim_kit::{Command, exit_with};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a Leveret broker with MQTT clients under faults. The exit status is 1 for a broken promise, and 2
/// for a mistake in the command or a file.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    exit_with(Arguments::parse().command.execute::<MqttSimulator>())
}
