//! A run as one page: a lane for the broker, its disk and each client, with time running down.

use std::collections::BTreeSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::timeline::{self, Kind, Row};
use crate::Violation;
use crate::recording::Recording;

/// A longer run shows its last rows, which lead to the violation.
const MAX_ROWS: usize = 20_000;

pub(crate) fn html(recording: &Recording, violation: Option<&Violation>, title: &str) -> String {
    let all = timeline::rows(recording, violation);
    let first = all.len().saturating_sub(MAX_ROWS);
    let clients: BTreeSet<_> = all[first..].iter().filter_map(|row| row.client).collect();
    let clients: Vec<_> = clients.into_iter().collect();
    let first_client_lane = 1 + usize::from(recording.config.storage.is_some());
    let lane = |row: &Row| match row.client.and_then(|client| clients.binary_search(&client).ok()) {
        Some(at) => first_client_lane + at,
        None => row.is_on_disk().into(),
    };
    let concerned = violation.and_then(|violation| violation.message.as_ref());
    let concerns = |row: &Row| concerned.is_some_and(|message| row.messages.contains(message));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            style { (PreEscaped(include_str!("page.css"))) }
            body style={ "--lanes:" (clients.len() + first_client_lane) } {
                header {
                    h1 { (title) }
                    @if let Some(violation) = violation {
                        p .verdict.failed { (violation) " " a href="#violation" { "Show" } }
                    } @else {
                        p .verdict { "No violation was found." }
                    }
                    @if let Some(message) = concerned {
                        h2 { "The history of " (message) }
                        ol #history {
                            @for (index, row) in all.iter().enumerate().filter(|(_, row)| concerns(row)) {
                                li { a href={ "#r" (index) } { (row.at_ms) " ms" } " " (summary(row)) }
                            }
                        }
                    }
                    @if first > 0 { p { "The first " (first) " rows are left out." } }
                }
                main {
                    .row.names {
                        span .time { "ms" }
                        b { "broker" }
                        @if first_client_lane > 1 { b { "disk" } }
                        @for client in &clients { b { (client) } }
                    }
                    @for (index, row) in all.iter().enumerate().skip(first) {
                        (draw(index, row, lane(row), concerns(row)))
                    }
                }
            }
        }
    };
    page.into_string()
}

fn summary(row: &Row) -> String {
    let verb = match row.kind {
        Kind::Request => "sends",
        Kind::Output => "gets",
        _ => "-",
    };
    format!("{} {verb} {}", row.who(), row.text)
}

fn draw(index: usize, row: &Row, lane: usize, concerned: bool) -> Markup {
    let kind = if row.kind == Kind::DiskFault { Kind::Fault } else { row.kind };
    let class = format!("{kind:?}").to_lowercase();
    let id = if row.kind == Kind::Violation { "violation".into() } else { format!("r{index}") };
    let is_arrow = matches!(row.kind, Kind::Request | Kind::Output);
    html! {
        div #(id) .row.(class).concerned[concerned] style={ "--lane:" (lane) } {
            span .time { (row.at_ms) }
            i {}
            span .text {
                @if is_arrow { small { (row.who()) } " " }
                (row.text)
            }
        }
    }
}
