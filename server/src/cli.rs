//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    bench, ctl, inspect, manual, migrate, recover_admin, restore, serve, settings, shovel,
};

/// An AMQP 0-9-1 message broker that RabbitMQ's clients use unchanged.
///
/// With no command, it serves.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: settings::Args,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Manage(ctl::Command),
    /// Check the settings, and print those in effect with where each comes from
    Config(settings::ShowArgs),
    /// Verify the data directory of a stopped broker, changing nothing
    Check(inspect::Args),
    /// Save all that is intact in a damaged data directory, and list what was lost
    Repair(inspect::Args),
    /// Make a data directory from a backup
    Restore(restore::Args),
    /// Make a user an administrator with a new password, in the data directory of a stopped broker
    RecoverAdmin(recover_admin::Args),
    /// Measure any AMQP 0-9-1 broker, checking every message
    Bench(bench::Args),
    /// Bring the definitions and messages of a running RabbitMQ or LavinMQ to Leveret
    Migrate(migrate::Args),
    /// Move messages from one AMQP 0-9-1 broker to another, losing none
    Shovel(shovel::Args),
    /// Write man pages
    #[command(hide = true)]
    Manual(manual::Args),
}

/// Runs the `leveret` program on this process's arguments.
pub fn main() -> ExitCode {
    crate::name_service::use_built_in_sources();
    match run(Cli::parse()) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Some(Command::Config(args)) => settings::show(&args),
        Some(Command::Manage(command)) => return Ok(command.run(Cli::command)),
        Some(Command::Check(args)) => inspect::check(&args),
        Some(Command::Repair(args)) => inspect::repair(&args),
        Some(Command::Restore(args)) => restore::run(&args),
        Some(Command::RecoverAdmin(args)) => recover_admin::run(&args),
        Some(Command::Bench(args)) => bench::run(&args),
        Some(Command::Migrate(args)) => return Ok(ctl::exit_code(migrate::run(&args))),
        Some(Command::Shovel(args)) => shovel::run(&args),
        Some(Command::Manual(args)) => manual::write(&args, Cli::command()),
        None => serve::run(&cli.serve),
    }?;
    Ok(ExitCode::SUCCESS)
}
