//! The options of `leveret migrate`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use crate::client::seconds;

// Not `Debug` by derivation, because the URLs may hold passwords.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The old broker's management URL, with an administrator, such as http://admin@old:15672. The
    /// password may be in the URL, in LEVERET_FROM_PASSWORD, or typed at a prompt
    #[arg(long, value_name = "URL")]
    pub(super) from: String,

    /// Leveret's, likewise. Its password may be in LEVERET_TO_PASSWORD
    #[arg(
        long,
        alias = "api",
        value_name = "URL",
        env = "LEVERET_API_URL",
        hide_env_values = true
    )]
    #[arg(default_value = "http://127.0.0.1:15672")]
    pub(super) to: String,

    /// Say what would be imported, skipped and moved, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,

    /// Go on with new messages and definitions until Ctrl-C
    #[arg(long, conflicts_with = "dry_run")]
    pub(super) follow: bool,

    /// Where the old broker takes AMQP, such as amqps://old:5671, if not at the port that it lists
    #[arg(long, value_name = "URL")]
    pub(super) from_amqp: Option<String>,

    /// Where Leveret does
    #[arg(long, value_name = "URL")]
    pub(super) to_amqp: Option<String>,

    /// For TLS, trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE", env = "LEVERET_API_CA_FILE")]
    pub(super) ca_file: Option<PathBuf>,

    /// The most messages that are on their way, and so the most that one failure can duplicate
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) prefetch: u16,

    /// Give up on a queue when a broker owes an answer or a message for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub(super) timeout: Duration,

    /// Print the whole report at the end, as one line of JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl fmt::Debug for Args {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Args").finish_non_exhaustive()
    }
}
