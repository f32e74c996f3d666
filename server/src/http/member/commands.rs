//! What an administrator can ask of a cluster's leader.

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_cluster::{Command, Refusal};
use leveret_core::manage::Change;
use serde::Deserialize;

use crate::http::body::JsonBody;
use crate::http::caller::Caller;
use crate::http::cluster::not_a_member;
use crate::http::error::{Error, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::http) struct Handover {
    to: Option<String>,
}

pub(in crate::http) async fn handover(
    caller: Caller,
    JsonBody(Handover { to }): JsonBody<Handover>,
) -> Result<StatusCode> {
    let change = to.iter().fold(Change::new("cluster.handed_over"), |it, to| it.text("to", to));
    run(&caller, Command::Handover { to }, change).await
}

pub(in crate::http) async fn add(caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    let change = Change::new("cluster.member_added").text("name", &name);
    run(&caller, Command::Add { name }, change).await
}

pub(in crate::http) async fn remove(
    caller: Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let change = Change::new("cluster.member_removed").text("name", &name);
    run(&caller, Command::Remove { name }, change).await
}

async fn run(caller: &Caller, command: Command, change: Change) -> Result<StatusCode> {
    caller.must_be_administrator()?;
    let Some(run) = &caller.api.node.run else { return Err(not_a_member().await) };
    let (cluster, caller) = (run.cluster.clone(), caller.clone());
    // In a task, so that the audit log has the change even if the client hangs up.
    let task =
        tokio::spawn(
            async move { cluster.command(command).await.inspect(|()| caller.audit(change)) },
        );
    let outcome = task.await.unwrap_or(Err(Refusal::LostLead));
    outcome.map_err(|refusal| Error::new(status_of(&refusal), refusal.to_string()))?;
    Ok(StatusCode::NO_CONTENT)
}

fn status_of(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::BadName => StatusCode::BAD_REQUEST,
        Refusal::NotAMember(_) => StatusCode::NOT_FOUND,
        Refusal::NotLeader | Refusal::LostLead | Refusal::Busy | Refusal::HandoverFailed => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        _ => StatusCode::CONFLICT,
    }
}
