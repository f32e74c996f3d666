//! Moves that make the disk fail, end the broker and fill its memory, and the limits that they
//! meet.

use super::{Dice, Generator, messages, topology};
use crate::scenario::op::*;
use crate::scenario::{ClientId, Settings};

/// Draws the limits of memory and storage into `settings`.
pub(super) fn draw_limits(dice: &mut Dice<'_>, storage: bool, settings: &mut Settings) {
    settings.memory_limit_bytes =
        dice.maybe(if storage { 2 } else { 4 }, &[10_000, 30_000, 100_000]);
    settings.reservation_timeout_ms = dice.maybe(2, &[100, 3000]);
    if settings.memory_limit_bytes.is_some() {
        settings.page_bytes.get_or_insert(500);
    }
    settings.storage = storage;
    if storage {
        settings.free_limit_bytes = Some(dice.pick(&[0, 2000, 20_000]));
        settings.journal_bytes = Some(dice.pick(&[100, 1000, 1000, 10_000, 1 << 20]));
        settings.page_file_bytes = Some(dice.pick(&[1, 500, 4000, 4000, 100_000]));
        settings.page_out_bytes = Some(dice.pick(&[1, 500, 4000, 100_000]));
        settings.flush_delay_ms = dice.maybe(2, &[0, 3, 400]);
        settings.checkpoint_delay_ms = dice.maybe(2, &[1, 50, 500]);
    }
}

fn inspection(dice: &mut Dice<'_>) -> Inspection {
    dice.maybe(6, &[Inspection::Check, Inspection::Check, Inspection::Repair]).unwrap_or_default()
}

/// A number of disk requests: none, a few, or enough to reach deep into a checkpoint.
fn request_count(dice: &mut Dice<'_>) -> u16 {
    let bound = dice.pick(&[1, 4, 12, 40]);
    dice.below(bound) as u16
}

/// Mostly none, or else enough for some deadlines to pass.
fn downtime(dice: &mut Dice<'_>) -> u64 {
    dice.maybe(4, &[1, 20, 600, 70_000]).unwrap_or(0)
}

fn power_cut(dice: &mut Dice<'_>, after: u16) -> Crash {
    let luck = if dice.one_in(4) { 0 } else { dice.below(128) as u8 };
    Crash { after, from_rename: false, luck, down: downtime(dice), then: inspection(dice) }
}

/// Ends the broker, and sometimes the next one while it starts.
pub(super) fn crash(g: &mut Generator<'_>) {
    if g.dice.one_in(16) {
        topology::bind_exclusive(g);
    }
    let (after, pipelined) = (request_count(&mut g.dice), g.dice.one_in(2));
    let first: Op = match g.dice.below(6) {
        0 | 1 => {
            let (down, then) = (downtime(&mut g.dice), inspection(&mut g.dice));
            Kill { after, from_rename: false, down, then }.into()
        }
        2 => DiskError { after, full: g.dice.one_in(3) }.into(),
        _ => power_cut(&mut g.dice, after).into(),
    };
    if g.dice.one_in(2) {
        let later = after + 1 + request_count(&mut g.dice);
        let second = power_cut(&mut g.dice, later);
        g.add_for_anyone(second);
    }
    if let Some(last) = g.steps.last_mut() {
        last.pipelined |= pipelined;
    }
    g.add_for_anyone(first);
    topology::redeclare_transient(g);
}

/// Ends the broker as it installs a checkpoint, and cuts the power early in the next one's life.
pub(super) fn crash_in_checkpoint(g: &mut Generator<'_>) {
    let mut after = g.dice.pick(&[1, 1, 1, 2, 3]);
    if g.dice.one_in(2) {
        g.add_for_anyone(Kill { after, from_rename: true, ..Default::default() });
        after += 4 + g.dice.below(10) as u16;
    }
    let crash = Crash { from_rename: true, ..power_cut(&mut g.dice, after) };
    g.add_for_anyone(crash);
}

pub(super) fn restart(g: &mut Generator<'_>) {
    if let Some(last) = g.steps.last_mut() {
        last.pipelined |= g.dice.one_in(2);
    }
    let (down, then) = (downtime(&mut g.dice), inspection(&mut g.dice));
    g.add_for_anyone(Restart { down, then });
    topology::redeclare_transient(g);
}

pub(super) fn latency(g: &mut Generator<'_>) {
    if g.dice.one_in(8) {
        let ms = g.dice.pick(&[9_000, 12_000, 20_000]);
        g.add_for_anyone(DiskHang { ms });
        return flood(g);
    }
    let ms = g.dice.pick(&[0, 1, 3, 3, 20]);
    g.add_for_anyone(DiskLatency { ms });
}

pub(super) fn space(g: &mut Generator<'_>) {
    let free = g.dice.maybe(2, &[0, 30, 500, 3000, 25_000, 60_000]);
    g.add_for_anyone(DiskSpace { free });
}

pub(super) fn damage(g: &mut Generator<'_>) {
    if g.dice.one_in(3) {
        damage_once(g);
    }
}

/// Damages the disk once in a scenario, since much damage is more than the model can follow.
pub(super) fn damage_once(g: &mut Generator<'_>) {
    if !g.steps.iter().any(|step| matches!(step.op, Op::Damage(_))) {
        let (kind, nth) =
            (g.dice.pick(&[&[DamageKind::Flip], DamageKind::ALL].concat()), g.dice.below(8) as u8);
        // A file's header is a small target.
        let bound = g.dice.pick(&[1 << 16, 1 << 16, 1 << 16, 64]);
        let at = g.dice.below(bound) as u32;
        let mirror = g.dice.one_in(8);
        g.add_for_anyone(Damage { kind, nth, at, mirror });
        // Otherwise a checkpoint often replaces the file before anything reads it.
        let hits_page = matches!(kind, DamageKind::BadPage | DamageKind::UnreadablePage);
        let hits_write = matches!(kind, DamageKind::LostWrite | DamageKind::MisdirectedWrite);
        if !hits_page && !hits_write && g.dice.one_in(2) {
            crash(g);
        } else if hits_page || kind == DamageKind::Misread {
            flood(g);
        }
    }
}

/// Publishes enough to meet a small memory limit.
pub(super) fn flood(g: &mut Generator<'_>) {
    let (exchange, key) = topology::route(g);
    let (count, size) = g.dice.pick(&[(60, 1), (30, 300), (12, 3000), (4, 14_000)]);
    let persistent = g.dice.one_in(2);
    let mut publish =
        Publish { exchange, key, count: Some(count), size, persistent, ..Default::default() };
    messages::extend_publish(g, &mut publish);
    g.add_for_anyone(publish);
}

/// Has clients leave messages unfinished until others must wait for the memory.
pub(super) fn leave_unfinished(g: &mut Generator<'_>) {
    if !g.dice.one_in(4) {
        return;
    }
    let size = g.dice.pick(&[4000, 4000, 13_000]);
    for client in 0..3 {
        let (exchange, key) = topology::route(g);
        let publish = Publish { exchange, key, size, unfinished: true, ..Default::default() };
        g.add((ClientId(client), 1), publish);
    }
    g.add_for_anyone(Wait { ms: 5000 });
}
