//! Prometheus's text format.

use std::fmt::{Display, Write};

pub(super) type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub(super) struct Page(pub String);

impl Page {
    /// Starts a family, whose type follows from its name, as Prometheus's conventions have it.
    pub fn family(&mut self, name: &str, help: &str) {
        let kind = match name.rsplit('_').next() {
            Some("total") => "counter",
            // One of RabbitMQ's names ends so, which a gauge's may not.
            Some("count") => "untyped",
            // LavinMQ's counters of duplicates end so, which a counter's name may not.
            Some("deduplication") => "untyped",
            _ => "gauge",
        };
        self.typed_family(name, kind, help);
    }

    pub fn typed_family(&mut self, name: &str, kind: &str, help: &str) {
        self.0.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
    }

    pub fn sample(&mut self, name: &str, labels: Labels, value: impl Display) {
        self.0 += name;
        for (index, (label, text)) in labels.iter().enumerate() {
            self.0.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
            for character in text.chars() {
                match character {
                    '\\' | '"' => self.0.extend(['\\', character]),
                    '\n' => self.0 += "\\n",
                    _ => self.0.push(character),
                }
            }
            self.0.push('"');
        }
        let close = if labels.is_empty() { "" } else { "}" };
        writeln!(self.0, "{close} {value}").expect("a string takes any text");
    }

    /// A family of one sample.
    pub fn single(&mut self, name: &str, help: &str, labels: Labels, value: impl Display) {
        self.family(name, help);
        self.sample(name, labels, value);
    }
}
