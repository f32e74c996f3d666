//! Moves that close connections, disturb the network and the clock, and break the protocol.

use super::{Generator, traffic};
use crate::scenario::VHOSTS;
use crate::scenario::op::*;

pub(super) fn close_channel(g: &mut Generator<'_>) {
    let actor = traffic::receiver(g);
    g.add(actor, CloseChannel {});
}

pub(super) fn reconnect(g: &mut Generator<'_>) {
    let actor = traffic::receiver(g);
    if g.dice.one_in(3) {
        return g.add(actor, Close {});
    }
    let dice = &mut g.dice;
    let mut connect = Connect {
        vhost: dice.maybe(5, &VHOSTS[1..]).map(String::from),
        user: dice.maybe(4, &["other"]).map(String::from),
        heartbeat: dice.pick(&[0, 0, 1, 5]),
        frame_max: dice.maybe(3, &[4096, 4097]),
        channel_max: dice.maybe(12, &[2]),
        amqplain: dice.one_in(4),
        no_capabilities: dice.one_in(6),
        eager: dice.one_in(3),
        shovel: dice.one_in(4),
        greeting: dice.maybe(8, &[Greeting::Older]).unwrap_or_default(),
        name: dice.maybe(3, &["worker"]).map(String::from),
        certified: dice.maybe(5, &["guest", "other"]).map(String::from),
        ..Default::default()
    };
    if connect.certified.is_some() && dice.one_in(2) {
        connect.mechanism = Some("EXTERNAL".into());
    }
    if !g.mistake() && !g.dice.one_in(8) {
        return g.add(actor, connect);
    }
    match g.dice.below(9) {
        4 => connect.greeting = Greeting::Http,
        5 => connect.garbled = true,
        6 => connect.mechanism = Some(g.dice.pick(&["EXTERNAL", "GSSAPI"]).into()),
        7 => {
            (connect.certified, connect.mechanism) =
                (Some("nobody".into()), Some("EXTERNAL".into()))
        }
        8 => connect.user = Some("nobody".into()),
        0 => connect.wrong_password = true,
        1 => connect.remote = true,
        2 => connect.vhost = Some("missing".into()),
        _ => connect.frame_max = Some(g.dice.pick(&[100, 1 << 20])),
    }
    g.add(actor, connect);
    g.add(actor, Connect::default());
}

pub(super) fn link(g: &mut Generator<'_>) {
    let link = Link {
        delay: g.dice.pick(&[0, 1, 5, 40]),
        read: g.dice.maybe(2, &[1, 5, 13, 100]),
        write: g.dice.maybe(2, &[1, 9, 100]),
    };
    g.add_for_anyone(link);
}

pub(super) fn stall(g: &mut Generator<'_>) {
    let (actor, ms) = (traffic::receiver(g), g.dice.pick(&[3, 50, 3000, 20_000]));
    g.add(actor, Stall { ms });
}

pub(super) fn cut_connection(g: &mut Generator<'_>) {
    let actor = traffic::receiver(g);
    if g.dice.one_in(3) {
        return g.add(actor, Vanish {});
    }
    let after = if g.dice.one_in(2) { 0 } else { g.dice.below(128) as u32 };
    g.add(actor, Reset { after });
}

pub(super) fn clock(g: &mut Generator<'_>) {
    let ms = g.dice.pick(&[1, 10, 60, 600, 2500, 12_000]);
    let op: Op = match g.dice.below(6) {
        // The long one is a suspend of the machine.
        0 => Pause { ms: g.dice.maybe(8, &[3_600_000]).unwrap_or(ms) }.into(),
        1 => WallJump { ms: g.dice.pick(&[-3_600_000, -500, 500, 3_600_000]) }.into(),
        2 => LateTimers { ms: g.dice.pick(&[0, 3, 700]) }.into(),
        _ => Wait { ms: ms.into() }.into(),
    };
    g.add_for_anyone(op);
}

pub(super) fn blunder(g: &mut Generator<'_>) {
    let actor = traffic::receiver(g);
    if g.dice.one_in(3) {
        let bytes = (0..=g.dice.below(16)).map(|_| g.dice.pick(&[0, 0, 0, 1, 3, 8, 60, 206]));
        let bytes = bytes.collect();
        g.add(actor, Raw { bytes });
    } else {
        let kind = g.dice.pick(BlunderKind::ALL);
        g.add(actor, Blunder { kind });
    }
}

/// Ends some scenarios with a shutdown. The bytes are used up by now, so the broker's seed decides.
pub(super) fn finish(g: &mut Generator<'_>, seed: u64) {
    if seed % 16 == 15 {
        g.add_for_anyone(Shutdown {});
    }
}
