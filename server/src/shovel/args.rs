//! The options of `leveret shovel`.

use std::time::Duration;

use clap::value_parser;

use crate::client::seconds;

// Not `Debug` by derivation, because the URLs may hold passwords.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The broker that has the messages, such as amqp://USER@old:5672/VHOST. The password may be in
    /// the URL, in LEVERET_FROM_PASSWORD, or typed at a prompt
    #[arg(long, value_name = "URL")]
    pub(super) from: String,

    /// The broker that gets them; its password may be in LEVERET_TO_PASSWORD. For TLS:
    /// amqps://USER@new/VHOST?cacertfile=ca.pem
    #[arg(long, value_name = "URL")]
    pub(super) to: String,

    /// The HTTP API of a LavinMQ, such as http://old:15672, to move the delayed messages in a queue
    /// amq.delayed-EXCHANGE
    #[arg(long, value_name = "URL")]
    pub(super) from_api: Option<String>,

    /// The HTTP API of a target that is not Leveret, such as http://new:15672, from which to read
    /// the length limits that policies set
    #[arg(long, value_name = "URL")]
    pub(super) to_api: Option<String>,

    /// Do without --to-api. If a policy limits a queue's length after all, messages are lost
    #[arg(long, conflicts_with = "to_api")]
    pub(super) assume_no_policy: bool,

    /// A queue to move, which must exist at both ends; may be repeated
    #[arg(long = "queue", value_name = "NAME", required = true, num_args = 1.., value_parser = name)]
    pub(super) queues: Vec<String>,

    /// Put all the messages in this queue, instead of each in the queue of the same name
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub(super) to_queue: Option<String>,

    /// Copy this stream from an offset instead of from its first message; may be repeated
    #[arg(long = "offset", value_name = "STREAM=N", value_parser = offset)]
    pub(super) offsets: Vec<(String, u64)>,

    /// Go on moving new messages until Ctrl-C, instead of ending with the backlog
    #[arg(long)]
    pub(super) follow: bool,

    /// The most messages of each queue that are on their way, and so the most that a failure can
    /// leave in both brokers
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) prefetch: u16,

    /// Give up when a broker owes an answer or a message for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub(super) timeout: Duration,

    /// Print the counts as one line of JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Args {
    pub(super) fn offset_of(&self, stream: &str) -> Option<u64> {
        self.offsets.iter().find(|it| it.0 == stream).map(|it| it.1)
    }
}

impl std::fmt::Debug for Args {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Args").field("queues", &self.queues).finish_non_exhaustive()
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let valid = (1..=u8::MAX.into()).contains(&text.len());
    valid.then(|| text.to_owned()).ok_or("a queue's name has 1 to 255 bytes")
}

fn offset(text: &str) -> Result<(String, u64), &'static str> {
    let (stream, offset) = text.rsplit_once('=').ok_or("give STREAM=N, such as events=0")?;
    Ok((name(stream)?, offset.parse().or(Err("an offset is a number from 0"))?))
}
