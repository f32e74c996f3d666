//! The subcommands that manage a running broker, through its HTTP API.

mod api;
mod audit;
mod backup;
mod bindings;
mod bulk;
#[cfg(feature = "cluster")]
mod cluster;
mod connections;
mod consume;
mod definitions;
mod diagnosis;
mod download;
mod drain;
mod exchanges;
mod export;
mod failure;
mod history;
mod import;
mod input;
mod interruption;
mod life;
mod limits;
mod lines;
mod links;
mod messages;
mod mqtt_sessions;
mod new_file;
mod new_link;
mod output;
mod permissions;
mod policies;
mod publish;
mod queues;
mod recording;
mod removal;
mod removal_plan;
mod search;
mod selection;
mod session;
mod slices;
mod status;
mod stream;
mod test_controls;
pub(crate) mod text;
mod users;
mod vhosts;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};

pub(crate) use api::{Api, route};
pub(crate) use definitions::try_import;
pub(crate) use failure::{Exit, exit_code};
pub(crate) use input::new_password;
use session::{Options, Run, Session};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Show a running broker's version, totals, rates and resources
    Status(Call<status::Status>),
    /// List, declare, pause, purge and delete queues, and search, move, export and import their messages
    Queues(Call<Verbs<queues::Verb>>),
    /// List, declare and delete exchanges, and show delayed messages
    Exchanges(Call<Verbs<exchanges::Verb>>),
    /// List, add and delete bindings
    Bindings(Call<Verbs<bindings::Verb>>),
    /// List and close connections
    Connections(Call<Verbs<connections::Verb>>),
    /// List channels
    Channels(Call<Verbs<connections::ChannelVerb>>),
    /// List consumers
    Consumers(Call<Verbs<connections::ConsumerVerb>>),
    /// List and delete MQTT sessions
    MqttSessions(Call<Verbs<mqtt_sessions::Verb>>),
    /// List, add, change and delete users
    Users(Call<Verbs<users::Verb>>),
    /// List, add, protect and delete vhosts
    Vhosts(Call<Verbs<vhosts::Verb>>),
    /// List, set and delete what users may do in vhosts
    Permissions(Call<Verbs<permissions::Verb>>),
    /// List, set and delete policies
    Policies(Call<Verbs<policies::Verb>>),
    /// List, add, pause, resume and delete shovels and federation upstreams
    Links(Call<Verbs<links::Verb>>),
    /// List, set and delete the limits of vhosts and users
    Limits(Call<Verbs<limits::Verb>>),
    /// Export, import or check topology, users and policies, in RabbitMQ's format
    Definitions(Call<Verbs<definitions::Verb>>),
    /// Publish a message
    Publish(Call<publish::Publish>),
    /// Take messages out of a queue, or read a stream, and print their bodies
    Consume(Call<consume::Consume>),
    /// Show a queue's messages, changing nothing
    Peek(Call<messages::Peek>),
    /// Say why a queue's messages are or are not moving
    Diagnose(Call<diagnosis::Diagnose>),
    /// Show the depth and rates of a queue, a vhost or the broker over the last hour
    History(Call<history::History>),
    /// Show where a message would go, publishing nothing
    Trace(Call<diagnosis::Trace>),
    /// Show what became of a message, where tracing is on
    Life(Call<life::Life>),
    /// List recent unroutable publishes, dropped messages and channel errors
    Incidents(Call<diagnosis::Incidents>),
    /// List the latest changes, with who made each and from where
    Audit(Call<audit::Audit>),
    /// Show a cluster, hand over its lead, change its members, or go on from one survivor
    #[cfg(feature = "cluster")]
    Cluster(Call<Verbs<cluster::Verb>>),
    /// Save a consistent copy of a running broker's data, for `leveret restore`
    Backup(Call<backup::Backup>),
    /// Refuse new connections, and close the others gradually
    Drain(Call<drain::Drain>),
    /// Save the recording of a broker that was started with --flight-recorder
    Recording(Call<Verbs<recording::Verb>>),
    /// Control a broker that was started with --test-controls
    Test(Call<Verbs<test_controls::Verb>>),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Runs the command and reports any failure. `program` describes the whole command line.
    pub fn run(self, program: fn() -> clap::Command) -> ExitCode {
        failure::exit_code(match self {
            Self::Status(call) => call.run(),
            Self::Queues(call) => call.run(),
            Self::Exchanges(call) => call.run(),
            Self::Bindings(call) => call.run(),
            Self::Connections(call) => call.run(),
            Self::Channels(call) => call.run(),
            Self::Consumers(call) => call.run(),
            Self::MqttSessions(call) => call.run(),
            Self::Users(call) => call.run(),
            Self::Vhosts(call) => call.run(),
            Self::Permissions(call) => call.run(),
            Self::Policies(call) => call.run(),
            Self::Links(call) => call.run(),
            Self::Limits(call) => call.run(),
            Self::Definitions(call) => call.run(),
            Self::Publish(call) => call.run(),
            Self::Consume(call) => call.run(),
            Self::Peek(call) => call.run(),
            Self::Diagnose(call) => call.run(),
            Self::History(call) => call.run(),
            Self::Trace(call) => call.run(),
            Self::Life(call) => call.run(),
            Self::Incidents(call) => call.run(),
            Self::Audit(call) => call.run(),
            #[cfg(feature = "cluster")]
            Self::Cluster(call) => call.run(),
            Self::Backup(call) => call.run(),
            Self::Drain(call) => call.run(),
            Self::Recording(call) => call.run(),
            Self::Test(call) => call.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut program(), "leveret", &mut script);
                io::stdout().write_all(&script).map_err(Into::into)
            }
        })
    }
}

// A subcommand's own arguments, with those that they all take. Clap would show a doc comment.
#[derive(Debug, Args)]
pub(crate) struct Call<T: Args> {
    #[command(flatten)]
    task: T,
    #[command(flatten)]
    options: Options,
}

impl<T: Args + Run> Call<T> {
    fn run(self) -> Result<()> {
        let session = Session::open(self.options, self.task.needs_login())?;
        self.task.run(&session)
    }
}

#[derive(Debug, Args)]
pub(crate) struct Verbs<T: Subcommand> {
    #[command(subcommand)]
    verb: T,
}

impl<T: Subcommand + Run> Run for Verbs<T> {
    fn run(self, session: &Session) -> Result<()> {
        self.verb.run(session)
    }

    fn needs_login(&self) -> bool {
        self.verb.needs_login()
    }
}
