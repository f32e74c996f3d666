//! Changing a setting without undoing what someone else has just done to it.
//!
//! A request may name the state that it expects, with `If-Match` or `If-None-Match`. That is
//! compared with the setting as it is read here, and the core makes the change only if the setting
//! has not changed since.

use axum::extract::{FromRequestParts, Query};
use axum::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use leveret_core::manage::{Request, Setting, SettingKey};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::caller::Caller;
use super::error::{Error, Result};
use super::list::View;
use crate::definitions::{syntax, write};

/// How often a change is tried while others change the same setting.
const MAX_ATTEMPTS: usize = 64;
const ETAG_BYTES: usize = 12;

fn etag(setting: &Setting) -> String {
    let digest = Sha256::digest(write::setting(setting).to_string());
    format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(&digest[..ETAG_BYTES]))
}

/// Whether the query asks for each setting's entity tag as a field.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Etags {
    etag: bool,
}

impl<S: Sync> FromRequestParts<S> for Etags {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Query::try_from_uri(&parts.uri)?.0)
    }
}

impl Etags {
    pub fn render(self, setting: &Setting) -> Value {
        let mut object = write::setting(setting);
        if self.etag {
            object["etag"] = etag(setting).into();
        }
        object
    }
}

/// The answer to a GET of one setting, which is shown as `object`.
pub(super) fn show_one(view: View, setting: &Setting, object: Value) -> Result {
    Ok(([(ETAG, etag(setting))], view.one(object)?).into_response())
}

pub(super) struct Conditions {
    if_match: Option<Vec<String>>,
    if_none_match: Option<Vec<String>>,
}

impl<S: Sync> FromRequestParts<S> for Conditions {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let [if_match, if_none_match] =
            [IF_MATCH, IF_NONE_MATCH].map(|it| tags(&parts.headers, it));
        Ok(Self { if_match, if_none_match })
    }
}

/// A proxy that compresses an answer marks its tag as weak, which means nothing here.
fn tags(headers: &HeaderMap, name: HeaderName) -> Option<Vec<String>> {
    let lists = headers.get_all(&name).iter().map(|it| it.to_str().unwrap_or_default());
    let tags =
        lists.flat_map(|it| it.split(',')).map(|it| it.trim().trim_start_matches("W/").into());
    headers.contains_key(&name).then(|| tags.collect())
}

impl Conditions {
    fn check(&self, key: &SettingKey, old: Option<&Setting>) -> Result<()> {
        let is_named = |tags: &Vec<String>| {
            old.map(etag).is_some_and(|etag| tags.iter().any(|it| it == "*" || *it == etag))
        };
        let state = if self.if_match.as_ref().is_some_and(|it| !is_named(it)) {
            match old {
                Some(_) => "was changed since it was read; read it again",
                None => "was deleted since it was read",
            }
        } else if self.if_none_match.as_ref().is_some_and(is_named) {
            "exists already"
        } else {
            return Ok(());
        };
        Err(Error::new(StatusCode::PRECONDITION_FAILED, format!("{key} {state}")))
    }

    /// Puts the settings that `make` gives for the present state of `key`, or with none deletes it.
    pub async fn change(
        &self,
        caller: &Caller,
        key: SettingKey,
        make: impl Fn(Option<&Setting>) -> Result<Vec<Setting>>,
    ) -> Result<StatusCode> {
        let read = || caller.ask::<Vec<Setting>>(Request::Setting(key.clone()));
        let mut old = read().await?.pop();
        for _ in 0..MAX_ATTEMPTS {
            self.check(&key, old.as_ref())?;
            let new = make(old.as_ref())?;
            match caller.change(Request::Replace { key: key.clone(), old: old.clone(), new }).await
            {
                Err(error) if error.status == StatusCode::PRECONDITION_FAILED => {
                    let now = read().await?.pop();
                    // Then the refusal has another cause, such as a protection from deletion.
                    if now == old {
                        return Err(error);
                    }
                    old = now;
                }
                outcome => return outcome,
            }
        }
        Err(Error::new(
            StatusCode::CONFLICT,
            format!("{key} is being changed by others; try again"),
        ))
    }

    pub async fn put(&self, caller: &Caller, setting: Setting) -> Result<StatusCode> {
        let make = |old: Option<&Setting>| {
            let mut new = setting.clone();
            syntax::inherit(&mut new, old);
            Ok(vec![new])
        };
        self.change(caller, setting.key(), make).await
    }

    pub async fn delete(&self, caller: &Caller, key: SettingKey) -> Result<StatusCode> {
        match (&self.if_match, &self.if_none_match) {
            (None, None) => caller.delete(key).await,
            _ => self.change(caller, key, |_| Ok(Vec::new())).await,
        }
    }
}
