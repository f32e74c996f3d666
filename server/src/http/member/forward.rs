//! Passing one request on to the leader, exactly as it came, and streaming its answer back.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::time::sleep;

use crate::cluster::Upstream;
use crate::http::hangup::Hangup;
use crate::http::health;

/// A leader that hands over answers only once another leads.
const LAST_ANSWER: Duration = Duration::from_secs(2);

pub(super) async fn answer(upstream: Upstream, request: Request) -> Response {
    let (path, name) = (request.uri().path().to_owned(), upstream.tenure.name().to_owned());
    exchange(upstream, request).await.unwrap_or_else(|error| {
        let reason =
            format!("the leader {name} did not answer, so the outcome is unknown: {error}");
        health::unavailable(&path, reason).into_response()
    })
}

async fn exchange(upstream: Upstream, request: Request) -> hyper::Result<Response> {
    let Upstream { stream, mut tenure } = upstream;
    let hangup = request.extensions().get::<Hangup>().cloned().unwrap_or_default();
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(async move {
        let given_up = async {
            tenure.ended().await;
            sleep(LAST_ANSWER).await;
        };
        // The request or its answer's body reports any error.
        tokio::select! {
            _ = connection => {}
            () = given_up => {}
        }
    });
    let response = sender.send_request(request).await?;
    // The leader limits how long an answer may take.
    Ok(response.map(|body| Body::new(body.inspect_frame(move |_| hangup.note_progress()))))
}
