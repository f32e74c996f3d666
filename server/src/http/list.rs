//! Filtering, sorting, paging and `columns`, for every list.
//!
//! An item becomes JSON only as it is sent, and only in the fields that are wanted, so a long list
//! takes little memory and lets other requests in between its chunks.

use std::cmp::Ordering;
use std::iter;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use leveret_core::Pattern;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::answers::{self, CHUNK_BYTES};
use super::error::{Error, JsonResult, Result};
use super::ranges::Ranges;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMNS: usize = 100;
/// The bound on steps is for one name, and all requests wait while a list is filtered.
const MAX_FILTER_TIME: Duration = Duration::from_secs(10);
/// How many items are measured to judge the memory of a list.
const MEASURED_ITEMS: usize = 16;

/// Like `json!({..})`, but computes only the fields that are wanted.
macro_rules! object {
    ($columns:expr, {$($key:literal: $value:expr,)*}) => {{
        let mut object = serde_json::Map::new();
        $(if $columns.wants($key) {
            object.insert($key.into(), serde_json::json!($value));
        })*
        serde_json::Value::Object(object)
    }};
}
pub(super) use object;

/// The fields that are wanted.
#[derive(Default)]
pub(super) struct Columns {
    /// Dotted paths. With none, all fields are.
    paths: Vec<Vec<String>>,
    /// `None` if no history is, as while a list is filtered or sorted.
    pub ranges: Option<Ranges>,
}

impl Columns {
    fn parse(text: &str) -> Self {
        let paths = text.split(',').map(str::trim).filter(|path| !path.is_empty());
        let paths = paths.map(|path| path.split('.').map(str::to_owned).collect()).collect();
        Self { paths, ranges: None }
    }

    pub fn wants(&self, field: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|path| path[0] == field)
    }

    fn select(&self, mut item: Value) -> Value {
        if !self.paths.is_empty() {
            keep(&mut item, &self.paths.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        item
    }
}

fn keep(value: &mut Value, paths: &[&[String]]) {
    match value {
        _ if paths.iter().any(|path| path.is_empty()) => {}
        Value::Array(items) => items.iter_mut().for_each(|item| keep(item, paths)),
        Value::Object(fields) => fields.retain(|key, value| {
            let below: Vec<_> =
                paths.iter().filter(|it| it[0] == *key).map(|it| &it[1..]).collect();
            keep(value, &below);
            !below.is_empty()
        }),
        _ => {}
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    columns: String,
    sort: String,
    sort_reverse: String,
    name: String,
    use_regex: String,
    page: Option<usize>,
    page_size: Option<usize>,
}

enum Filter {
    Contains(String),
    Matches(Pattern),
}

impl Filter {
    fn apply<T>(&self, items: &mut Vec<T>, name_of: impl Fn(&T) -> Value) -> Result<()> {
        let (start, mut kept) = (Instant::now(), 0);
        for index in 0..items.len() {
            let name = name_of(&items[index]);
            let matches =
                self.matches(name.as_str().unwrap_or_default(), start).map_err(|cause| {
                    warn!("a list over HTTP was refused: {cause}");
                    Error::invalid(format!("name: {cause}"))
                })?;
            if matches {
                items.swap(kept, index);
                kept += 1;
            }
        }
        items.truncate(kept);
        Ok(())
    }

    fn matches(&self, name: &str, start: Instant) -> std::result::Result<bool, String> {
        match self {
            Self::Contains(text) => Ok(name.to_lowercase().contains(text)),
            Self::Matches(_) if start.elapsed() > MAX_FILTER_TIME => {
                Err(format!("the pattern took more than {} seconds", MAX_FILTER_TIME.as_secs()))
            }
            Self::Matches(pattern) => {
                pattern.try_matches(name.as_bytes()).map_err(|it| it.to_string())
            }
        }
    }
}

/// How the query string says to present a list or an object.
pub(super) struct View {
    pub columns: Columns,
    filter: Option<Filter>,
    sort: Columns,
    is_reversed: bool,
    page: Option<usize>,
    page_size: usize,
}

impl<S: Sync> FromRequestParts<S> for View {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Query(query) = Query::<Parameters>::try_from_uri(&parts.uri)?;
        let page_size = query.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if query.page.is_some_and(|page| page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size)) {
            let reason = format!("page starts at 1, and page_size is from 1 to {MAX_PAGE_SIZE}");
            return Err(Error::invalid(reason));
        }
        let (columns, sort) = (Columns::parse(&query.columns), Columns::parse(&query.sort));
        if columns.paths.len() > MAX_COLUMNS {
            return Err(Error::invalid(format!("there may be {MAX_COLUMNS} columns at most")));
        }
        let filter = if query.name.is_empty() {
            None
        } else if query.use_regex == "true" {
            let pattern = Pattern::new(&format!("(?i){}", query.name));
            Some(Filter::Matches(pattern.map_err(|it| Error::invalid(format!("name: {it}")))?))
        } else {
            Some(Filter::Contains(query.name.to_lowercase()))
        };
        let is_reversed = query.sort_reverse == "true";
        Ok(Self { columns, filter, sort, is_reversed, page: query.page, page_size })
    }
}

impl View {
    /// For what has a history.
    pub fn with(mut self, ranges: Ranges) -> Self {
        self.columns.ranges = Some(ranges).filter(|it| !it.are_empty());
        self
    }

    pub fn one(&self, item: Value) -> JsonResult {
        Ok(Json(self.columns.select(item)))
    }

    /// For lists that are short.
    pub fn values(self, items: impl IntoIterator<Item = Value>) -> Result {
        self.list(items.into_iter().collect(), |item, _| item.clone())
    }

    /// `render` may leave out the fields that its columns do not want.
    pub fn list<T: Send + 'static>(
        self,
        mut items: Vec<T>,
        render: impl Fn(&T, &Columns) -> Value + Send + 'static,
    ) -> Result {
        let total_count = items.len();
        if let Some(filter) = &self.filter {
            let name = Columns::parse("name");
            filter.apply(&mut items, |it| render(it, &name)["name"].take())?;
        }
        if let Some(path) = self.sort.paths.first() {
            items.sort_by_cached_key(|item| {
                let item = render(item, &self.sort);
                SortKey::of(path.iter().fold(&item, |value, key| &value[key]))
            });
        }
        if self.is_reversed {
            items.reverse();
        }
        let (open, close) = match self.page {
            Some(page) => (cut_page(&mut items, page, self.page_size, total_count)?, "]}"),
            None => ("[".into(), "]"),
        };
        self.columns.ranges.map_or(Ok(()), |it| it.check_list(items.len()))?;
        items.shrink_to_fit();
        let held_bytes = estimate_bytes(&items, &render);
        let (mut items, columns) = (items.into_iter().enumerate(), self.columns);
        let chunks = iter::from_fn(move || {
            let mut chunk = Vec::new();
            while chunk.len() < CHUNK_BYTES
                && let Some((index, item)) = items.next()
            {
                chunk.extend((index > 0).then_some(b','));
                let item = columns.select(render(&item, &columns));
                serde_json::to_writer(&mut chunk, &item).expect("a vector takes any JSON");
            }
            (!chunk.is_empty()).then_some(chunk)
        });
        let chunks = iter::once(open.into()).chain(chunks).chain([close.into()]);
        Ok(answers::streamed("application/json", held_bytes, chunks))
    }
}

/// An item's JSON has all its names and tables, so it is larger than what the item points to.
fn estimate_bytes<T>(items: &[T], render: impl Fn(&T, &Columns) -> Value) -> usize {
    let measured = items.iter().step_by(items.len().div_ceil(MEASURED_ITEMS).max(1));
    let count = measured.len().max(1);
    let bytes: usize = measured.map(|it| render(it, &Columns::default()).to_string().len()).sum();
    size_of_val(items) + bytes / count * items.len()
}

/// Keeps one page of `items`, and returns the JSON that comes before them.
fn cut_page<T>(items: &mut Vec<T>, page: usize, size: usize, total_count: usize) -> Result<String> {
    let filtered_count = items.len();
    let page_count = filtered_count.div_ceil(size);
    if page > page_count.max(1) {
        return Err(Error::invalid(format!("page {page} is out of range: there are {page_count}")));
    }
    items.drain(..(page - 1) * size);
    items.truncate(size);
    let counts = json!({
        "page": page, "page_count": page_count, "page_size": size,
        "item_count": items.len(), "filtered_count": filtered_count, "total_count": total_count,
    });
    Ok(counts.to_string().replace('}', ",\"items\":["))
}

/// What is missing comes first, then numbers, then text.
struct SortKey(f64, String);

impl SortKey {
    fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self(f64::NEG_INFINITY, String::new()),
            Value::Number(number) => Self(number.as_f64().unwrap_or_default(), String::new()),
            Value::String(text) => Self(f64::INFINITY, text.clone()),
            other => Self(f64::INFINITY, other.to_string()),
        }
    }
}

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0).then_with(|| self.1.cmp(&other.1))
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SortKey {}
