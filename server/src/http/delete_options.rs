//! What narrows a `DELETE`.

use axum::extract::{FromRequest, MatchedPath, Query, Request};
use axum::http::Method;
use serde::Deserialize;
use serde_json::Map;

use super::body::JsonBody;
use super::error::{Error, Result};
use super::known_parameters::check_parameters;
use crate::definitions::lenient;

/// Some clients repeat in the body what the path says.
const PATH_KEYS: [&str; 3] = ["vhost", "name", "mode"];

/// They belong in the query string. One that is in the body counts too, since to ignore it would
/// destroy more than was meant.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct DeleteOptions {
    #[serde(alias = "if-unused", deserialize_with = "lenient::scalar")]
    pub if_unused: bool,
    #[serde(alias = "if-empty", deserialize_with = "lenient::scalar")]
    pub if_empty: bool,
    /// How many messages to purge.
    #[serde(deserialize_with = "lenient::optional")]
    pub count: Option<u64>,
}

impl<S: Sync> FromRequest<S> for DeleteOptions {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let Query(query) = Query::<Self>::try_from_uri(request.uri())?;
        let route = request.extensions().get::<MatchedPath>().expect("it is routed").clone();
        let JsonBody::<Map<_, _>>(body) = JsonBody::from_request(request, state).await?;
        let keys = body.keys().filter(|it| !PATH_KEYS.contains(&it.as_str()));
        let keys: Vec<_> = keys.map(|it| it.replace("if_", "if-")).collect();
        check_parameters(&Method::DELETE, route.as_str(), keys.iter().map(String::as_str))?;
        let body = Self::deserialize(body).map_err(Error::invalid)?;
        let count = query.count.into_iter().chain(body.count).min();
        if count == Some(0) {
            return Err(Error::invalid("count must be at least 1; leave it out to purge all"));
        }
        Ok(Self {
            if_unused: query.if_unused || body.if_unused,
            if_empty: query.if_empty || body.if_empty,
            count,
        })
    }
}
