//! `leveret users`

use anyhow::{Result, bail};
use serde_json::json;

use super::api::route;
use super::failure::Exit;
use super::session::Listing;
use super::{Run, Session, input};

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
    },
    /// Delete a user, and close that user's connections
    Delete { name: String },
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
            Self::SetTags { name, tags } => {
                let old = api.get(user(&name).with("etag", true))?;
                let (hash, algorithm) = (&old["password_hash"], &old["hashing_algorithm"]);
                let body =
                    json!({"tags": tags, "password_hash": hash, "hashing_algorithm": algorithm});
                api.replace(user(&name), &old, body)
            }
            Self::Delete { name } => api.delete(user(&name)),
        }
    }
}
