//! Families with a series for each object. They are written as they are sent, because their text is
//! many times the size of the reports.

use std::iter;
use std::sync::Arc;

use leveret_core::manage::{ExchangeReport, QueueReport};

use super::text::Page;
use crate::http::answers::CHUNK_BYTES;

/// One family, in chunks.
pub(super) type Family = Box<dyn Iterator<Item = Page> + Send>;

/// `write` is given the family's name, and adds the samples of one object.
pub(super) fn family<T: Send + Sync + 'static>(
    name: impl Into<String>,
    help: &str,
    objects: &Arc<Vec<T>>,
    write: impl Fn(&mut Page, &str, &T) + Send + 'static,
) -> Family {
    let (name, objects, mut head) = (name.into(), objects.clone(), Page::default());
    head.family(&name, help);
    let mut indexes = 0..objects.len();
    let samples = iter::from_fn(move || {
        let mut page = Page::default();
        while page.0.len() < CHUNK_BYTES
            && let Some(index) = indexes.next()
        {
            write(&mut page, &name, &objects[index]);
        }
        (!page.0.is_empty()).then_some(page)
    });
    Box::new(iter::once(head).chain(samples))
}

/// A family with a series for each queue that has a `value`.
pub(super) fn of_queues(
    name: impl Into<String>,
    help: &str,
    queues: &Arc<Vec<QueueReport>>,
    value: impl Fn(&QueueReport) -> Option<u64> + Send + 'static,
) -> Family {
    family(name, help, queues, move |page, name, it| {
        if let Some(value) = value(it) {
            page.sample(name, &[("vhost", &it.spec.vhost), ("queue", &it.spec.name)], value);
        }
    })
}

/// Likewise for exchanges.
pub(super) fn of_exchanges(
    name: &str,
    help: &str,
    exchanges: &Arc<Vec<ExchangeReport>>,
    value: fn(&ExchangeReport) -> Option<u64>,
) -> Family {
    family(name, help, exchanges, move |page, name, it| {
        if let Some(value) = value(it) {
            page.sample(name, &[("vhost", &it.spec.vhost), ("exchange", &it.spec.name)], value);
        }
    })
}
