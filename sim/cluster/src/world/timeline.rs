//! A run as text, with a lane for each node.

use std::fmt::{Arguments, Write};

use leveret_sim_kit::Detail;

use crate::scenario::nodes::MAX_MACHINES;
use crate::set::name;

#[derive(Clone, Copy, Default)]
pub(super) enum Lane {
    #[default]
    Down,
    Running,
    Frozen,
    HasBroker,
    Serving,
}

#[derive(Default)]
pub(super) struct Timeline {
    pub detail: Detail,
    pub lanes: [Lane; MAX_MACHINES],
    pub text: String,
}

impl Timeline {
    pub fn new(detail: Detail) -> Self {
        let legend = "      ms  1 2 3 4 5 6 7   | runs   ~ frozen   + has a broker   # serves   o this line\n";
        let text = if detail == Detail::None { String::new() } else { legend.into() };
        Self { detail, text, ..Self::default() }
    }

    pub fn add(&mut self, now_ms: u64, machine: Option<usize>, what: Arguments) {
        let lanes = self.lanes.iter().enumerate().map(|(index, lane)| match lane {
            _ if machine == Some(index) => "o ",
            Lane::Down => "  ",
            Lane::Running => "| ",
            Lane::Frozen => "~ ",
            Lane::HasBroker => "+ ",
            Lane::Serving => "# ",
        });
        let (lanes, who) = (lanes.collect::<String>(), machine.map_or("--".into(), name));
        _ = writeln!(self.text, "{now_ms:8}  {lanes}  {who} {what}");
    }
}
