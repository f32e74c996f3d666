//! The sockets between clients and the broker. Bytes keep their order, and are delayed and split.

use std::collections::VecDeque;

use leveret_sim_kit::Dice;

use crate::scenario::Settings;

/// A broker takes all that it is given at once, so this is a small part of the lowest memory limit.
const MAX_READ_BYTES: usize = 4 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Mqtt(u32),
    Amqp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wake {
    Script,
    Client(Owner),
    Machine,
    Disk,
    Socket(usize),
    Password(usize, bool),
}

pub type Scheduler = leveret_sim_kit::Scheduler<Wake>;

/// One direction. An empty piece is its end.
#[derive(Default)]
pub struct Pipe {
    pieces: VecDeque<(u64, Vec<u8>)>,
    pub unread_bytes: usize,
}

impl Pipe {
    pub fn receive(&mut self, now_ms: u64) -> Option<Vec<u8>> {
        let (_, piece) = self.pieces.pop_front_if(|it| it.0 <= now_ms)?;
        self.unread_bytes -= piece.len();
        Some(piece)
    }

    /// Ends it at once, and loses what is on its way.
    pub fn reset(&mut self) {
        *self = Self { pieces: [(0, Vec::new())].into(), unread_bytes: 0 };
    }

    /// `reader` is woken for each piece.
    pub fn send(
        &mut self,
        mut bytes: &[u8],
        reader: Wake,
        (settings, dice, scheduler): (&Settings, &mut Dice, &mut Scheduler),
    ) {
        self.unread_bytes += bytes.len();
        loop {
            let mut count = bytes.len().min(MAX_READ_BYTES);
            if count > 1 && settings.split > 0 && dice.one_in(settings.split + 1) {
                count = 1 + dice.below(count as u32) as usize;
            }
            let own_ms = scheduler.now_ms + u64::from(dice.below(settings.network_ms + 1));
            let last_ms = self.pieces.back().map_or(0, |it| it.0);
            if own_ms > last_ms || last_ms <= scheduler.now_ms {
                scheduler.at(own_ms, reader);
            }
            self.pieces.push_back((own_ms.max(last_ms), bytes[..count].into()));
            bytes = &bytes[count..];
            if bytes.is_empty() {
                return;
            }
        }
    }
}

pub struct Socket {
    pub owner: Owner,
    pub to_broker: Pipe,
    pub to_client: Pipe,
    /// The broker has been told of it.
    pub is_accepted: bool,
    /// The broker's end is not closed.
    pub is_open: bool,
    pub is_paused: bool,
    /// The broker has more to write than the client's window takes.
    pub is_full: bool,
    pub is_reset: bool,
}
