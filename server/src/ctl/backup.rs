//! `leveret backup`

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde_json::Value;

use super::new_file::{NewFile, Target};
use super::{Run, Session, download, route};
use crate::backup;

#[derive(Debug, clap::Args)]
pub(crate) struct Backup {
    #[command(flatten)]
    target: Target,
}

impl Run for Backup {
    fn run(self, session: &Session) -> Result<()> {
        anyhow::ensure!(
            session.scope.is_none(),
            "a backup is of all vhosts, so it takes no --vhost"
        );
        let file = NewFile::create(self.target, "a backup")?;
        let verify = |body: &mut dyn std::io::Read| {
            backup::read(body, |_, _| Ok(())).map(drop).context("the backup has not arrived whole")
        };
        download::save(session, (route(&["backup"]), "leveret-backup"), file, verify, describe)
    }
}

fn describe(summary: &Value) -> String {
    let size = ByteSize(summary["bytes"].as_u64().unwrap_or(0));
    format!("saved a backup of {size}, with all that was confirmed before it began\n")
}
