//! Finding messages, one slice of a queue in each request, and downloading one.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use leveret_core::manage::{Request, SearchReport, Selection, Source};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::selection::{Filter, Id, QueuePath, Token, selection};
use super::shown::{Form, Shown, ShownDeath, USUAL_BODY_BYTES, USUAL_COUNT};
use crate::definitions::lenient;
use crate::http::body::JsonBody;
use crate::http::caller::Caller;
use crate::http::error::{Error, Result};
use crate::http::exchanges::{ExchangeName, ExchangePath};
use crate::http::hangup::Hangup;
use crate::message_json::Encoding;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Search {
    filter: Option<Filter>,
    ids: Option<Vec<Id>>,
    within: Option<Token>,
    #[serde(deserialize_with = "lenient::optional")]
    count: Option<usize>,
    #[serde(deserialize_with = "lenient::optional")]
    truncate: Option<usize>,
    encoding: Encoding,
    exact: bool,
}

#[derive(Serialize)]
struct Found<'a> {
    messages: Vec<Shown<'a>>,
    groups: Vec<Value>,
    matched: u64,
    seen: u64,
    total: u64,
    all: Token,
    next: Option<Token>,
}

pub(crate) async fn search(
    caller: Caller,
    Path((vhost, queue)): QueuePath,
    Extension(hangup): Extension<Hangup>,
    JsonBody(search): JsonBody<Search>,
) -> Result {
    Ok(search.answer(&caller, &hangup, vhost, Source::Queue(queue)).await)
}

pub(crate) async fn search_delayed(
    caller: Caller,
    Path((vhost, exchange)): ExchangePath,
    Extension(hangup): Extension<Hangup>,
    JsonBody(search): JsonBody<Search>,
) -> Result {
    Ok(search.answer(&caller, &hangup, vhost, Source::DelayedExchange(exchange.0)).await)
}

impl Search {
    async fn answer(
        self,
        caller: &Caller,
        hangup: &Hangup,
        vhost: String,
        source: Source,
    ) -> axum::response::Response {
        let form = Form { encoding: self.encoding, is_exact: self.exact };
        let request = Request::Search {
            vhost,
            source,
            selection: selection(self.filter, self.ids, self.within).unwrap_or_default(),
            count: self.count.unwrap_or(USUAL_COUNT),
            max_body_bytes: self.truncate.unwrap_or(USUAL_BODY_BYTES),
        };
        let attempt = |_| async { find(caller, request.clone(), form).await.into_response() };
        caller.api.answers.make_with(hangup, attempt).await
    }
}

async fn find(caller: &Caller, request: Request, form: Form) -> Result {
    let SearchReport { messages, groups, progress } = caller.ask(request).await?;
    let shown_groups = groups.iter().map(|it| {
        let death = it.death.as_ref().map(ShownDeath::new);
        json!({"death": death, "state": it.state.name(), "count": it.count, "bytes": it.body_bytes})
    });
    let found = Found {
        messages: messages.iter().map(|it| form.show(it)).collect(),
        groups: shown_groups.collect(),
        matched: groups.iter().map(|it| it.count).sum(),
        seen: progress.seen,
        total: progress.total,
        all: Token::all(&progress),
        next: Token::next(&progress),
    };
    Ok(Json(found).into_response())
}

pub(crate) async fn body(
    caller: Caller,
    Path((vhost, queue, id)): Path<(String, String, String)>,
) -> Result {
    download(&caller, vhost, Source::Queue(queue), id).await
}

pub(crate) async fn delayed_body(
    caller: Caller,
    Path((vhost, exchange, id)): Path<(String, ExchangeName, String)>,
) -> Result {
    download(&caller, vhost, Source::DelayedExchange(exchange.0), id).await
}

async fn download(caller: &Caller, vhost: String, source: Source, id: String) -> Result {
    let Id(id) = id.try_into().map_err(Error::invalid)?;
    let selection = Selection { ids: Some(vec![id]), ..Selection::default() };
    let request =
        Request::Search { vhost, source, selection, count: 1, max_body_bytes: usize::MAX };
    let message = caller.ask::<SearchReport>(request).await?.messages.pop();
    let message =
        message.ok_or_else(|| Error::new(StatusCode::NOT_FOUND, "the message has moved on"))?;
    // A browser must never show it as a page of this site, whatever its own content type says.
    let headers = [(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, "attachment")];
    Ok((headers, message.body).into_response())
}
