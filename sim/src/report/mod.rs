//! A run as people read it: a text trace and a page, both made from one timeline.

mod html;
mod timeline;

use std::fmt::Write;

use crate::Outcome;
pub(crate) use html::html;
use timeline::Kind;

pub(crate) fn trace(outcome: &Outcome) -> String {
    let mut text = String::new();
    for row in timeline::rows(outcome) {
        let who = row.client.map_or_else(String::new, |client| match row.channel {
            0 => client.to_string(),
            channel => format!("{client}{channel}"),
        });
        let sign = match row.kind {
            Kind::Step => "#",
            Kind::Request => "->",
            Kind::Output => "<-",
            Kind::Fault => "!",
            Kind::Note => ".",
            Kind::Violation => "!!",
        };
        writeln!(text, "{:>7} ms {who:>8} {sign:<2} {}", row.at_ms, row.text)
            .expect("a string takes any text");
    }
    text
}
