//! `leveret recording`

use std::io::{self, Read};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::Value;

use super::new_file::{NewFile, Target};
use super::text::precise_time;
use super::{Run, Session, download, route};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// Fetch what the flight recorder holds, for `leveret-sim extract`
    Save(Target),
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let Self::Save(target) = self;
        let file = NewFile::create(target, "a recording")?;
        let read_all = |body: &mut dyn Read| Ok(io::copy(body, &mut io::sink()).map(drop)?);
        download::save(
            session,
            (route(&["recording"]), "leveret-recording"),
            file,
            read_all,
            describe,
        )
    }
}

fn describe(summary: &Value) -> String {
    let number = |name| summary[name].as_u64().unwrap_or(0);
    let time = |name| precise_time(&summary[name]);
    let mut text = format!(
        "saved {} that cover {}, from {} to {}\n",
        ByteSize(number("bytes")),
        humantime::format_duration(Duration::from_millis(number("duration_ms"))),
        time("from"),
        time("to")
    );
    if summary["paused"] == true {
        text += "the recorder paused at that time, and the broker's log says why\n";
    }
    text + match summary["starts_with_broker"] == true {
        true => "it starts with the broker, so `leveret-sim replay` and `extract` both read it\n",
        false => "it starts at a checkpoint, so read it with `leveret-sim extract`\n",
    }
}
