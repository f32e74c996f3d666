//! `leveret users`

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::api::route;
use super::failure::Exit;
use super::session::Listing;
use super::text::items;
use super::{Run, Session, input};

const ADMINISTRATOR: &str = "administrator";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List users with their tags
    List(Listing),
    /// Add a user, with a password from a prompt or standard input
    Add {
        name: String,
        /// Such as management, policymaker, monitoring or administrator
        #[arg(value_name = "TAG", value_delimiter = ',')]
        tags: Vec<String>,
        /// For a user who logs in with a certificate
        #[arg(long)]
        no_password: bool,
    },
    /// Change a user's password to one from a prompt or standard input
    SetPassword { name: String },
    /// Replace a user's tags
    SetTags {
        name: String,
        #[arg(value_name = "TAG", value_delimiter = ',')]
        tags: Vec<String>,
        #[command(flatten)]
        guard: LastAdministrator,
    },
    /// Delete a user, and close that user's connections
    Delete {
        name: String,
        #[command(flatten)]
        guard: LastAdministrator,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct LastAdministrator {
    /// Go on even if this leaves no administrator who has a password
    #[arg(long)]
    remove_last_administrator: bool,
}

impl LastAdministrator {
    /// Refuses to take the tag from `name` if nobody else could give it back.
    fn check(&self, name: &str, session: &Session) -> Result<()> {
        if self.remove_last_administrator {
            return Ok(());
        }
        let users = session.api.get(route(&["users"]))?;
        let administrators =
            items(&users).iter().filter(|it| items(&it["tags"]).contains(&ADMINISTRATOR.into()));
        let (own, others): (Vec<_>, Vec<_>) = administrators.partition(|it| it["name"] == name);
        ensure!(
            own.is_empty()
                || others
                    .iter()
                    .any(|it| it["password_hash"].as_str().is_some_and(|it| !it.is_empty())),
            "'{name}' is the last administrator who can log in with a password, so nothing was \
             changed. Add another first, or give --remove-last-administrator"
        );
        Ok(())
    }
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let (api, user) = (&session.api, |name: &str| route(&["users", name]));
        match self {
            Self::List(listing) => session.list(route(&["users"]), "name tags", listing),
            Self::Add { name, tags, no_password } => {
                // Before the prompt, and because RabbitMQ would replace the user.
                match api.get(user(&name)) {
                    Ok(_) => bail!("user '{name}' exists; use set-password or set-tags"),
                    Err(error) if Exit::of(&error) == Some(Exit::NotFound) => {}
                    Err(error) => return Err(error),
                }
                let body = match no_password {
                    true => json!({"tags": tags, "password_hash": ""}),
                    false => json!({"tags": tags, "password": input::new_password()?}),
                };
                api.create(user(&name), body)
            }
            Self::SetPassword { name } => {
                let old = api.get(user(&name).with("etag", true))?;
                let body = json!({"tags": old["tags"], "password": input::new_password()?});
                api.replace(user(&name), &old, body)
            }
            Self::SetTags { name, tags, guard } => {
                if !tags.iter().any(|it| it == ADMINISTRATOR) {
                    guard.check(&name, session)?;
                }
                let old = api.get(user(&name).with("etag", true))?;
                let (hash, algorithm) = (&old["password_hash"], &old["hashing_algorithm"]);
                let body =
                    json!({"tags": tags, "password_hash": hash, "hashing_algorithm": algorithm});
                api.replace(user(&name), &old, body)
            }
            Self::Delete { name, guard } => {
                guard.check(&name, session)?;
                api.delete(user(&name))
            }
        }
    }
}
