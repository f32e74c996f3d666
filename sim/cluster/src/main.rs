//! The command line of the cluster's simulator.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use leveret_cluster::Action;
use leveret_cluster_sim::{ClusterSimulator, ReplayError, replay};
use leveret_sim_kit::{Printed, exit_with};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a cluster of Leveret nodes under faults. The exit status is 1 for a broken promise, and 2 for a
/// mistake in the command or a file.
#[derive(Parser)]
enum Command {
    #[command(flatten)]
    Common(leveret_sim_kit::Command),
    /// Repeat what a real node did, and print its log
    Replay {
        /// FILE.node, of `leveret --record FILE`
        recording: PathBuf,
    },
}

fn replay_file(path: &Path) -> Printed {
    let name = path.display();
    let file = File::open(path).map_err(|it| format!("cannot read {name}: {it}"))?;
    let mut start_ms = None;
    let outcome = replay(BufReader::new(file), |now_ms, action| {
        let ms = now_ms.saturating_sub(*start_ms.get_or_insert(now_ms));
        // Printed at once, since the node may be about to panic.
        _ = match action {
            Action::Log(event) => writeln!(io::stdout(), "{ms:8} ms  {event}"),
            Action::Failed(failure) => writeln!(io::stdout(), "{ms:8} ms  fails: {failure}"),
            _ => Ok(()),
        };
    });
    match outcome {
        Ok(count) => Ok((format!("identical: {count} inputs\n"), true)),
        Err(ReplayError::Node(it @ leveret_cluster::recording::ReplayError::Differs(_))) => {
            Ok((format!("{it}\n"), false))
        }
        Err(error) => Err(format!("cannot replay {name}: {error}")),
    }
}

fn main() -> ExitCode {
    exit_with(match Command::parse() {
        Command::Common(command) => command.execute::<ClusterSimulator>(),
        Command::Replay { recording } => replay_file(&recording),
    })
}
