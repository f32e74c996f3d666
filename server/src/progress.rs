//! Progress bars, which show only if standard error is a terminal.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work on messages that takes less shows no bar.
const QUIET_TIME: Duration = Duration::from_millis(500);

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

/// `doing` is such as "searching". The total may be set later. Its clock runs while a request is under way.
pub(crate) fn of_messages(doing: &'static str) -> ProgressBar {
    let template = "{prefix} {wide_bar} {human_pos} messages, {elapsed}";
    let bar = ProgressBar::hidden()
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_prefix(doing)
        .with_finish(ProgressFinish::AndClear);
    if io::stderr().is_terminal() {
        let weak = bar.downgrade();
        thread::spawn(move || {
            thread::sleep(QUIET_TIME);
            if let Some(bar) = weak.upgrade().filter(|it| !it.is_finished()) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(QUIET_TIME);
            }
        });
    }
    bar
}
