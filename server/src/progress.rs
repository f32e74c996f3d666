//! Progress bars, which show only if standard error is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) fn of_bytes(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{bytes}, {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

/// `doing` is such as "searching". The total may be set later.
pub(crate) fn of_messages(doing: &'static str) -> ProgressBar {
    let template = "{prefix} {wide_bar} {human_pos} messages, {elapsed}";
    ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_prefix(doing)
        .with_finish(ProgressFinish::AndClear)
}
