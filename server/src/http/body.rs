//! The bodies of requests, bounded in size and time.

use std::error::Error as _;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use bytesize::ByteSize;
use http_body_util::LengthLimitError;
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use super::Api;
use super::error::{Error, Result};

pub(super) const SMALL_BYTES: usize = 1024 * 1024;
/// How many larger bodies may be in memory. Further ones wait unread.
pub(super) const LARGE_AT_ONCE: usize = 2;
const SMALL_TIMEOUT: Duration = Duration::from_secs(10);
const LARGE_TIMEOUT: Duration = Duration::from_secs(120);

/// A small JSON body, whatever its `Content-Type` says. No body is taken as `{}`.
pub(super) struct JsonBody<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        parse(&read(request.into_body(), SMALL_BYTES, SMALL_TIMEOUT).await?).map(Self)
    }
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let json = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_end() {
        b"" => b"{}",
        json => json,
    };
    // serde would fill a struct from an array too, field by field.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid("the body must be a JSON object"));
    }
    let mut reader = serde_json::Deserializer::from_slice(json);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(Error::invalid)?;
    reader.end().map_err(Error::invalid)?;
    Ok(value)
}

/// Keep the permit for as long as the body, or what was made of it.
pub(super) async fn read_large(
    api: &Api,
    body: Body,
    limit: usize,
) -> Result<(Bytes, Option<SemaphorePermit<'_>>)> {
    let is_small = body.size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BYTES as u64);
    if is_small {
        return Ok((read(body, limit, SMALL_TIMEOUT).await?, None));
    }
    let permit = api.large_bodies.acquire().await.ok();
    Ok((read(body, limit, LARGE_TIMEOUT).await?, permit))
}

async fn read(body: Body, limit: usize, patience: Duration) -> Result<Bytes> {
    let too_large = || {
        let reason = format!("the body is larger than {}", ByteSize(limit as u64));
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match timeout(patience, to_bytes(body, limit)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(error)) if error.source().is_some_and(|it| it.is::<LengthLimitError>()) => {
            Err(too_large())
        }
        Ok(Err(error)) => Err(Error::invalid(error)),
        Err(_) => {
            let reason = format!("the body did not arrive in {} seconds", patience.as_secs());
            Err(Error::new(StatusCode::REQUEST_TIMEOUT, reason))
        }
    }
}
