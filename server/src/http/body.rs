//! The bodies of requests, bounded in size and time.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use bytesize::ByteSize;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use super::Api;
use super::error::{Error, Result};
use crate::parse_error;

pub(super) const SMALL_BYTES: usize = 1024 * 1024;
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

pub(super) fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let json = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_end() {
        b"" => b"{}",
        json => json,
    };
    // serde would fill a struct from an array too, field by field.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid("the body must be a JSON object"));
    }
    crate::json::check_size(json).map_err(Error::invalid)?;
    let mut reader = serde_json::Deserializer::from_slice(json);
    let value = serde_path_to_error::deserialize(&mut reader)
        .map_err(|it| Error::invalid(parse_error::of_field(it)))?;
    reader.end().map_err(|it| Error::invalid(parse_error::of_json(&it)))?;
    Ok(value)
}

pub(super) fn is_small(body: &Body) -> bool {
    body.size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BYTES as u64)
}

/// Keep the permit for as long as the body, or what was made of it.
pub(super) async fn read_large(
    api: &Api,
    body: Body,
    limit: usize,
) -> Result<(Bytes, Option<SemaphorePermit<'_>>)> {
    if is_small(&body) {
        return Ok((read(body, limit, SMALL_TIMEOUT).await?, None));
    }
    let permit = api.large_bodies.acquire().await.ok();
    Ok((read(body, limit, LARGE_TIMEOUT).await?, permit))
}

async fn read(mut body: Body, limit: usize, time_limit: Duration) -> Result<Bytes> {
    let too_large = || {
        let reason = format!("the body is larger than {}", ByteSize(limit as u64));
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    let announced_bytes = body.size_hint().lower();
    if announced_bytes > limit as u64 {
        return Err(too_large());
    }
    // To collect the frames and then join them would take twice the memory.
    let read_all = async {
        let mut bytes = Vec::with_capacity(announced_bytes as usize);
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(Error::invalid)?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            bytes.extend_from_slice(&data);
        }
        Ok(Bytes::from(bytes))
    };
    timeout(time_limit, read_all).await.unwrap_or_else(|_| {
        let reason = format!("the body did not arrive in {} seconds", time_limit.as_secs());
        Err(Error::new(StatusCode::REQUEST_TIMEOUT, reason))
    })
}
