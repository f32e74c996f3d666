//! `leveret cluster recover`, which goes on from one member of a cluster that has lost its majority.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::{Context, ensure};
use leveret_cluster::{Action, Conversion};

use crate::disk::{DataDirectory, Disk, Purpose};
use crate::inspect;
use crate::settings::DEFAULT_DATA_DIR;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The data directory of a member that is not running
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Agree that confirmed messages which never reached this member are lost
    #[arg(long)]
    accept_data_loss: bool,
}

pub(crate) fn recover(args: &Args) -> anyhow::Result<()> {
    let directory = Arc::new(DataDirectory::open(&args.data_dir, Purpose::Write)?);
    ensure!(
        args.accept_data_loss,
        "nothing was changed. This takes {directory} out of its cluster for good, and confirmed messages \
         that never reached it are lost. If a majority of the members can still be started, start them \
         instead. Otherwise add --accept-data-loss"
    );
    convert(&directory).with_context(|| format!("cannot recover {directory}"))?;
    ensure!(
        inspect::is_sound(&directory)?,
        "{directory} is a single node's now, but is damaged; run `leveret repair --data-dir {directory}`"
    );
    Ok(writeln!(
        io::stdout(),
        "{directory} is a single node's now. Empty the other members' directories before they start again."
    )?)
}

fn convert(directory: &Arc<DataDirectory>) -> anyhow::Result<()> {
    let (sender, replies) = mpsc::channel();
    let disk = Disk::start(directory, None, move |id, reply| _ = sender.send((id, reply)))?;
    let mut conversion = Conversion::new();
    loop {
        match conversion.poll_action().expect("it has a request under way until it ends") {
            Action::Disk { id, request } => {
                disk.ask(id, request);
                let (id, reply) = replies.recv()?;
                conversion.handle(id, reply);
            }
            Action::Failed(failure) => return Err(failure.into()),
            Action::Stopped => return Ok(()),
            unknown => unreachable!("a conversion asked for {unknown:?}"),
        }
    }
}
