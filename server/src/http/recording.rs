//! Fetching the flight recording.

use std::convert::Infallible;

use axum::Extension;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::stream;
use leveret_core::manage::Change;
use serde_json::json;
use tokio::sync::oneshot;

use super::caller::Caller;
use super::error::{Error, Result};
use super::hangup::Hangup;
use super::room::Ticket;

pub(super) async fn get(caller: Caller, Extension(hangup): Extension<Hangup>) -> Result {
    caller.must_be_administrator()?;
    let Some(flight) = &caller.api.flight else {
        let reason = "the flight recorder is off; start the broker with --flight-recorder SIZE";
        return Err(Error::new(StatusCode::NOT_FOUND, reason));
    };
    let share = caller.api.recordings.take(Ticket::default(), 1, &hangup).await;
    let (sender, receiver) = oneshot::channel();
    flight.save(move |outcome| drop(sender.send(outcome)));
    let unavailable = |reason: String| Error::new(StatusCode::SERVICE_UNAVAILABLE, reason);
    let outcome = receiver.await.map_err(|_| unavailable("the broker has stopped".into()))?;
    let saved = outcome.map_err(|reason| {
        unavailable(format!(
            "the flight recorder holds nothing, because {reason}; raise --flight-recorder"
        ))
    })?;

    let (span, bytes) = (saved.span, saved.file_bytes());
    let duration_ms = span.duration_ms();
    caller.audit(
        Change::new("recording.fetched")
            .count("bytes", bytes as u64)
            .count("duration_ms", duration_ms),
    );
    let summary = json!({
        "bytes": bytes,
        "from": span.from.wall_ms,
        "to": span.to.wall_ms,
        "duration_ms": duration_ms,
        "starts_with_broker": span.starts_with_broker,
        "paused": !span.is_current,
    });
    let headers = [
        (CONTENT_TYPE.as_str(), "application/octet-stream".into()),
        (CONTENT_DISPOSITION.as_str(), "attachment; filename=\"leveret.rec\"".into()),
        (CONTENT_LENGTH.as_str(), bytes.to_string()),
        ("leveret-recording", summary.to_string()),
    ];
    let pieces = saved.into_pieces().inspect(move |_| share.note_progress());
    Ok((headers, Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)))).into_response())
}
