//! The metrics of shovels and federation links.

use std::sync::Arc;

use leveret_core::manage::{LinkReport, LinkState};

use super::series::{Family, family};
use super::text::Page;
use crate::http::links::names;

/// The `family` that asks for these at `/metrics/detailed`.
pub(super) const GROUP: &str = "link_metrics";

pub(super) fn write_totals(page: &mut Page, links: &[LinkReport]) {
    use LinkState::*;
    page.family("leveret_links", "Shovels and federation links.");
    for state in [Starting, Running, Blocked, Down, Paused] {
        let count = links.iter().filter(|it| it.state == state).count();
        page.sample("leveret_links", &[("state", state.name())], count);
    }
}

fn labels(link: &LinkReport) -> [(&str, &str); 4] {
    let (kind, name, resource) = names(&link.name);
    [
        ("vhost", &link.name.vhost),
        ("type", kind),
        ("name", name),
        ("resource", resource.unwrap_or_default()),
    ]
}

pub(super) fn each(links: &Arc<Vec<LinkReport>>) -> [Family; 5] {
    let figure = |name: &str, help, value: fn(&LinkReport) -> Option<u64>| {
        family(format!("leveret_link_{name}"), help, links, move |page, name, it| {
            value(it).into_iter().for_each(|value| page.sample(name, &labels(it), value));
        })
    };
    [
        family(
            "leveret_link_state",
            "1 for the state that a link is in.",
            links,
            |page, name, it| {
                page.sample(name, &[&labels(it)[..], &[("state", it.state.name())]].concat(), 1);
            },
        ),
        figure("messages_moved_total", "Messages that the target has taken.", |it| Some(it.moved)),
        figure("messages_looped_total", "Messages that were to go no further.", |it| {
            Some(it.looped)
        }),
        figure("messages_in_flight", "Messages that await a confirm.", |it| Some(it.in_flight)),
        figure("backlog_messages", "Messages that wait at the source.", |it| it.backlog),
    ]
}

/// About how much memory the reports take.
pub(super) fn held_bytes(links: &[LinkReport]) -> usize {
    2 * size_of_val(links)
}
