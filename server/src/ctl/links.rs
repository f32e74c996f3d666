//! `leveret links`

use anyhow::{Result, bail};
use leveret_core::manage::{LINK_COMPONENTS, SHOVEL, UPSTREAM, UPSTREAM_SET};
use serde_json::{Value, json};

use super::api::{Route, route};
use super::failure::Exit;
use super::new_link::{NewShovel, NewUpstream};
use super::session::Listing;
use super::text::{self, cell, items};
use super::{Run, Session};

const COLUMNS: &str = "vhost name type state rate moved backlog";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List shovels and federation links with their state, rate, backlog and last error
    List(Listing),
    /// Show the definition of a shovel or an upstream, and all that is known about its links
    Show(One),
    /// Add a shovel, which moves messages from a queue or an exchange to another, and start it
    AddShovel(NewShovel),
    /// Add an upstream, from which the exchanges and queues that a policy names get messages
    AddUpstream(NewUpstream),
    /// Finish what is in flight, and disconnect until it is resumed
    Pause(Several),
    /// Start what is paused, as all imported links are. One without an author gets your rights
    Resume(Several),
    /// Disconnect, and connect again at once
    Restart(One),
    /// Delete a shovel, or an upstream with its links
    Delete(One),
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Kind {
    Shovel,
    Upstream,
    UpstreamSet,
}

#[derive(Debug, clap::Args)]
pub(crate) struct One {
    /// Of a shovel, an upstream or a set of upstreams
    name: String,
    /// Which of those, if several have the name
    #[arg(long)]
    kind: Option<Kind>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Several {
    /// Of a shovel, an upstream or a set of upstreams
    #[arg(required_unless_present = "all")]
    name: Option<String>,
    /// All of them in the --vhost, or without that in every vhost
    #[arg(long, conflicts_with = "name")]
    all: bool,
    /// Only those of this kind
    #[arg(long)]
    kind: Option<Kind>,
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List(listing) => list(session, listing),
            Self::Show(one) => show(session, &one.find(session)?),
            Self::AddShovel(shovel) => shovel.add(session),
            Self::AddUpstream(upstream) => upstream.add(session),
            Self::Pause(several) => several.set_paused(session, true),
            Self::Resume(several) => several.set_paused(session, false),
            Self::Restart(one) => control(session, &one.find(session)?, "restart"),
            Self::Delete(one) => session.api.delete(place("parameters", &one.find(session)?)),
        }
    }
}

impl One {
    fn find(&self, session: &Session) -> Result<Value> {
        let (name, vhost) = (&self.name, session.vhost());
        let mut found = parameters(session, Some(vhost), self.kind)?;
        found.retain(|it| it["name"] == *name);
        match &found[..] {
            [] => Err(Exit::NotFound.because(format!("no link '{name}' in vhost '{vhost}'"))),
            [_] => Ok(found.remove(0)),
            _ => bail!("several links in vhost '{vhost}' are named '{name}'; choose with --kind"),
        }
    }
}

impl Several {
    /// With `--all`, it names each that it changes, and goes on after one that is refused.
    fn set_paused(self, session: &Session, is_paused: bool) -> Result<()> {
        let verb = if is_paused { "pause" } else { "resume" };
        if let Some(name) = self.name {
            return control(session, &One { name, kind: self.kind }.find(session)?, verb);
        }
        let (mut changed, mut has_failed) = (Vec::new(), false);
        for parameter in parameters(session, session.scope.as_deref(), self.kind)? {
            if parameter["paused"] == is_paused {
                continue;
            }
            match control(session, &parameter, verb) {
                Ok(()) => changed.push(identity(&parameter)),
                Err(error) if Exit::is_outcome_unknown(&error) => return Err(error),
                Err(error) => {
                    text::warn(&format!("cannot {verb} {}: {error:#}", describe(&parameter)));
                    has_failed = true;
                }
            }
        }
        let line = |it: &Value| format!("{verb}d {}\n", describe(it));
        session.show(&changed.into(), |all| items(all).iter().map(line).collect())?;
        if has_failed {
            Err(Exit::ConditionNotMet.because(format!("not all were {verb}d")))
        } else {
            Ok(())
        }
    }
}

/// Those that define links, as far as the user may see them.
fn parameters(session: &Session, vhost: Option<&str>, kind: Option<Kind>) -> Result<Vec<Value>> {
    let components = match kind {
        None => &LINK_COMPONENTS[..],
        Some(Kind::Shovel) => &[SHOVEL],
        Some(Kind::Upstream) => &[UPSTREAM],
        Some(Kind::UpstreamSet) => &[UPSTREAM_SET],
    };
    let mut all = Vec::new();
    for component in components {
        let list = vhost.iter().fold(route(&["parameters", component]), |it, vhost| it.and(vhost));
        all.extend_from_slice(items(&session.api.get(list)?));
    }
    Ok(all)
}

fn identity(parameter: &Value) -> Value {
    ["component", "vhost", "name"].map(|it| (it, parameter[it].clone())).into_iter().collect()
}

fn describe(parameter: &Value) -> String {
    let [component, name, vhost] = ["component", "name", "vhost"].map(|it| cell(&parameter[it]));
    format!("{component} '{name}' in vhost '{vhost}'")
}

/// `/api/KIND/COMPONENT/VHOST/NAME`
fn place(kind: &str, parameter: &Value) -> Route {
    let parts = ["component", "vhost", "name"].map(|it| parameter[it].as_str().unwrap_or_default());
    parts.into_iter().fold(route(&[kind]), Route::and)
}

fn control(session: &Session, parameter: &Value, verb: &str) -> Result<()> {
    session.api.put(place("links", parameter).and(verb), json!({}))
}

fn defines(parameter: &Value, link: &Value) -> bool {
    link["parameter"] == parameter["name"]
        && ["component", "vhost"].iter().all(|it| link[it] == parameter[it])
}

/// The table also has the upstreams that no policy uses, which have no link.
fn list(session: &Session, listing: Listing) -> Result<()> {
    let mut rows = items(&session.api.get(session.all("links"))?).to_vec();
    if !session.wants_json {
        for link in &mut rows {
            link["rate"] = link["moved_details"]["rate"].clone();
            let is_well = link["reason"].is_null();
            link["problem"] = match link["last_error"]["text"].as_str() {
                Some(text) if is_well => {
                    format!("at {}: {text}", text::time(&link["last_error"]["at"])).into()
                }
                _ => link["reason"].clone(),
            };
        }
        let mut upstreams = parameters(session, None, Some(Kind::Upstream))?;
        upstreams.retain(|it| {
            session.scope.as_ref().is_none_or(|vhost| it["vhost"] == *vhost)
                && !rows.iter().any(|link| defines(it, link))
        });
        rows.extend(upstreams.iter().map(|it| {
            let state = if it["paused"] == true { "paused" } else { "unused" };
            json!({"vhost": it["vhost"], "name": it["name"], "type": "upstream", "state": state})
        }));
    }
    session.show_list(rows, COLUMNS, ("resource problem", Value::is_string), listing)
}

fn show(session: &Session, parameter: &Value) -> Result<()> {
    let all = session.api.get(route(&["links", session.vhost()]))?;
    let mut shown = parameter.clone();
    shown["links"] = items(&all).iter().filter(|it| defines(parameter, it)).cloned().collect();
    session.show(&shown, |shown| {
        let settings = shown["value"].as_object().into_iter().flatten();
        let mut facts = vec![("definition", describe(shown)), ("author", cell(&shown["author"]))];
        facts.push(("paused", cell(&shown["paused"])));
        facts.extend(settings.map(|(key, value)| (key.as_str(), cell(value))));
        facts.extend(shown["value"].is_array().then(|| ("upstreams", cell(&shown["value"]))));
        let links = items(&shown["links"]).iter().map(|it| format!("\n{}", facts_of(it)));
        text::labelled(facts) + &links.collect::<String>()
    })
}

fn facts_of(link: &Value) -> String {
    let end = |end: &Value| {
        let parts = ["uri", "exchange", "routing_key", "queue"].into_iter();
        cell(&parts.filter(|it| !end[it].is_null()).map(|it| (it, end[it].clone())).collect())
    };
    let (error, field) = (&link["last_error"], |key| (key, cell(&link[key])));
    let last_error =
        error.is_object().then(|| format!("{} {}", text::time(&error["at"]), cell(&error["text"])));
    let mut facts = ["type", "resource", "state", "reason", "retry_in_ms"].map(field).to_vec();
    facts.extend([("source", end(&link["source"])), ("destination", end(&link["destination"]))]);
    facts.push(("rate", cell(&link["moved_details"]["rate"])));
    facts.extend(["moved", "in_flight", "looped", "backlog", "remaining"].map(field));
    facts.push(("last_error", last_error.unwrap_or_default()));
    text::labelled(facts)
}
