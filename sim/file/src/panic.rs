//! Catches a panic with its place, without printing it.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// A panic, in the words of a broken promise.
#[derive(Debug)]
pub struct Panic {
    /// The same for all panics at one place.
    pub promise: String,
    pub detail: String,
}

thread_local! {
    /// `Some` while this thread is inside `catch`, and then holds the last panic.
    static CAUGHT: RefCell<Option<Option<Panic>>> = const { RefCell::new(None) };
}

impl Panic {
    /// Panics outside `work` are left alone.
    pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let previous = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                let place = info.location().map_or_else(String::new, ToString::to_string);
                let message = info.payload_as_str().unwrap_or_default();
                let panic = Self {
                    promise: format!("Nothing panics at {place}"),
                    detail: format!("something did: {message:?}"),
                };
                CAUGHT.with_borrow_mut(|caught| match caught {
                    Some(last) => *last = Some(panic),
                    None => previous(info),
                });
            }));
        });
        let outer = CAUGHT.replace(Some(None));
        let result = panic::catch_unwind(AssertUnwindSafe(work));
        let caught = CAUGHT.replace(outer).flatten();
        result.map_err(|payload| caught.unwrap_or_else(|| panic::resume_unwind(payload)))
    }
}
