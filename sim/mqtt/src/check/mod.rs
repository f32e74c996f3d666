//! The promises that the whole history is judged by. Clients check each packet as it comes.

mod arrivals;
mod closes;
mod duplicates;
mod loss;
mod order;
mod queue;
mod retained;
mod shared;
mod view;

use leveret_sim_kit::{Marks, Verdict};

use crate::history::History;
use crate::marks::Mark;
use crate::model::wills;
use crate::scenario::Settings;
use view::View;

pub fn judge(
    history: &mut History,
    now_ms: u64,
    settings: &Settings,
    marks: &mut Marks<Mark>,
) -> Verdict {
    history.connections.iter_mut().for_each(|it| it.left_ms = it.left_ms.min(now_ms));
    wills::set_times(history, marks);
    closes::check(history, now_ms, settings, marks)?;
    let views = Vec::from_iter(history.sessions.iter().map(|it| View::new(it, history)));
    for view in &views {
        arrivals::check(view)?;
        duplicates::check(view, marks)?;
        order::check(view)?;
        loss::check(view, marks)?;
        retained::check(view, marks)?;
    }
    shared::check(&views, history, marks)?;
    queue::check(history, now_ms, marks)
}
