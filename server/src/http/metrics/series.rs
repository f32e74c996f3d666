//! Families with a series for each object. They are written as they are sent, because their text is
//! many times the size of the reports.

use std::iter;
use std::sync::Arc;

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
