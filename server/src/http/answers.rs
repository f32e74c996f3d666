//! Bounding the memory of answers to `GET`, however many are under way and whoever reads them.
//!
//! Lists are gathered one [`Turn`] at a time, and an answer needs a share of a [`Room`] before its
//! turn ends. Its size is known only once it is made. If there is no room then, it is dropped and
//! made again when there is, so a request that waits holds nothing.

use std::convert::Infallible;
use std::{iter, mem};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::hangup::Hangup;
use super::room::{Room, Share, Ticket};
use super::turn::{Turn, WeakTurn};

/// About how much of an answer is handed to its connection at a time.
pub(super) const CHUNK_BYTES: usize = 32 * 1024;
/// A smaller answer takes no more than its connection's buffer may, and needs no room.
const SMALL_BYTES: usize = 64 * 1024;
/// Up to this size, which is that of a page, answers have a room of their own, so that they never
/// wait for a whole list.
const SHORT_BYTES: usize = 2 * 1024 * 1024;
/// Each room is this fraction of the memory limit.
const ROOM_DIVISOR: usize = 16;

/// About how much memory an answer that is made as it is sent holds meanwhile.
#[derive(Clone, Copy)]
struct HeldBytes(usize);

/// An answer whose chunks are made only as the client takes them.
pub(super) fn streamed(
    content_type: &'static str,
    held_bytes: usize,
    chunks: impl Iterator<Item = Vec<u8>> + Send + 'static,
) -> Response {
    let body = Body::from_stream(stream::iter(chunks.map(Ok::<_, Infallible>)));
    let mut response = ([(CONTENT_TYPE, content_type)], body).into_response();
    response.extensions_mut().insert(HeldBytes(held_bytes));
    response
}

pub(super) struct Answers {
    short: Room,
    long: Room,
}

impl Answers {
    pub fn new(memory_limit_bytes: usize) -> Self {
        let room = || Room::new(memory_limit_bytes / ROOM_DIVISOR);
        Self { short: room(), long: room() }
    }

    /// Answers a request that changes nothing. Each attempt has a turn as an extension.
    pub async fn make(&self, request: Request, next: Next) -> Response {
        let (head, mut body) = request.into_parts();
        let hangup = head.extensions.get::<Hangup>().cloned().unwrap_or_default();
        let attempt = move |turn| {
            let mut request = Request::from_parts(head.clone(), mem::take(&mut body));
            request.extensions_mut().insert(turn);
            next.clone().run(request)
        };
        self.make_with(&hangup, attempt).await
    }

    /// The same for a route that is no `GET` only because it has a body.
    pub async fn make_with<F: Future<Output = Response>>(
        &self,
        hangup: &Hangup,
        mut attempt: impl FnMut(WeakTurn) -> F,
    ) -> Response {
        let (ticket, mut share) = (Ticket::default(), None);
        loop {
            let turn = Turn::new(ticket);
            let response = attempt(turn.downgrade()).await;
            let bytes = match response.extensions().get() {
                Some(&HeldBytes(bytes)) => bytes,
                None => response.body().size_hint().lower() as usize,
            };
            if bytes <= SMALL_BYTES {
                return response;
            }
            let room = if bytes <= SHORT_BYTES { &self.short } else { &self.long };
            if let Some(share) = share.or_else(|| room.try_take(ticket, bytes, hangup)) {
                return holding(response, share);
            }
            drop((response, turn));
            share = Some(room.take(ticket, bytes, hangup).await);
        }
    }
}

/// Keeps `share` until the connection has taken the last of `response`.
fn holding(mut response: Response, share: Share) -> Response {
    if let Some(length) = response.body().size_hint().exact() {
        response.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from(length));
    }
    share.note_progress();
    response.map(|body| {
        let chunks = body.into_data_stream().flat_map(|it| stream::iter(in_chunks(it)));
        Body::from_stream(chunks.inspect(move |_| share.note_progress()))
    })
}

/// A connection takes a part of any size at once, and would then hold it without a share. The chunks
/// of a large part are copies, because a slice keeps the whole alive.
fn in_chunks<E>(part: Result<Bytes, E>) -> impl Iterator<Item = Result<Bytes, E>> {
    let (mut rest, mut error) = part.map_or_else(|it| (Bytes::new(), Some(it)), |it| (it, None));
    iter::from_fn(move || {
        if rest.is_empty() {
            return error.take().map(Err);
        }
        Some(Ok(Bytes::copy_from_slice(&rest.split_to(rest.len().min(SMALL_BYTES)))))
    })
}
