//! Messages that go to many queues.

use leveret_core::wire::{OwnedTable, TxCommit, TxSelect, Value};
use rand::RngExt;

use crate::violation::{Verdict, broken};
use crate::wide::declare::{self, LONG_TTL_MS, no_arguments};
use crate::wide::peer::{Publish, Then};
use crate::wide::plan::Stage;
use crate::wide::world::World;
use crate::wide::{check, stages};

const FANOUT: &str = "amq.fanout";

fn declare_fanout(
    world: &mut World,
    queues: u32,
    arguments: impl Fn(u32) -> OwnedTable,
) -> Verdict {
    declare::queues(world, 0..queues, arguments)?;
    declare::bind_all(world, FANOUT, 0..queues)
}

fn to_all(queues: u32, body_bytes: u32) -> Publish {
    Publish { exchange: FANOUT, queues: (0..queues).collect(), body_bytes, ..Publish::default() }
}

/// Fills idle queues with messages that `message` makes from an index and a body size.
fn fill_and_empty(world: &mut World, count: u32, message: impl Fn(u32, u32) -> Publish) -> Verdict {
    let body_bytes = world.choose("body bytes", &[200, 1024, 1024]);
    stages::fill(world, count, |index| message(index, body_bytes))?.judge(world)?;
    check::copies_are_small_on_disk(world)?;
    stages::empty(world, 0..world.plan.size)
}

pub fn plain(world: &mut World) -> Verdict {
    let queues = world.plan.size;
    declare_fanout(world, queues, no_arguments)?;
    fill_and_empty(world, 400, |_, body_bytes| to_all(queues, body_bytes))
}

pub fn different_ttls(world: &mut World) -> Verdict {
    let queues = world.plan.size;
    let ttl = |queue| OwnedTable::new().with("x-message-ttl", Value::U32(LONG_TTL_MS + 7 * queue));
    declare_fanout(world, queues, ttl)?;
    fill_and_empty(world, 400, |_, body_bytes| to_all(queues, body_bytes))
}

/// Each queue takes two of many keys, so few queues hold the same messages.
pub fn sparse_topic(world: &mut World) -> Verdict {
    const KEYS: u32 = 16;
    let mut routes = vec![Vec::new(); KEYS as usize];
    for queue in 0..world.plan.size {
        let first = world.rng.random_range(0..KEYS);
        for key in [first, (first + world.rng.random_range(1..KEYS)) % KEYS] {
            routes[key as usize].push(queue);
        }
    }
    declare::queues(world, 0..world.plan.size, no_arguments)?;
    let bindings = routes.iter().enumerate().flat_map(|(key, queues)| {
        queues.iter().map(move |&queue| (queue, format!("k{key}.*"), OwnedTable::new()))
    });
    declare::bindings(world, "amq.topic", bindings)?;
    let keys: Vec<u32> = (0..1_500).map(|_| world.rng.random_range(0..KEYS)).collect();
    fill_and_empty(world, keys.len() as u32, |index, body_bytes| {
        let key = keys[index as usize];
        let queues = routes[key as usize].clone();
        Publish {
            exchange: "amq.topic",
            key: format!("k{key}.x"),
            queues,
            body_bytes,
            ..Publish::default()
        }
    })
}

/// Tiny messages, so that one read holds hundreds.
pub fn one_write(world: &mut World) -> Verdict {
    let queues = world.plan.size;
    declare_fanout(world, queues, no_arguments)?;
    let count = world.choose("messages", &[150, 300, 500]);
    stages::fill(world, count, |_| to_all(queues, 4))?;
    stages::empty(world, 0..queues)
}

pub fn transaction(world: &mut World) -> Verdict {
    const QUEUES: u32 = 100;
    declare_fanout(world, QUEUES, no_arguments)?;
    let message = to_all(QUEUES, world.choose("body bytes", &[100, 1024, 1024]));
    let publisher = world.connect()?;
    world.peer(publisher).send(TxSelect {});
    (0..world.plan.size).try_for_each(|_| stages::send(world, publisher, &message))?;
    world.sync(publisher)?;
    world.peer(publisher).send(TxCommit {});
    // A commit that goes in slices takes about this many turns.
    let turns = world.ledger.owed / world.plan.slice_messages / 4 + 8;
    let Some(turns) = world.restart_point(Stage::Filling, turns) else {
        stages::await_confirms(world, publisher)?;
        return stages::empty(world, 0..QUEUES);
    };
    (0..turns).try_for_each(|_| world.turn())?;
    world.restart_if_planned()?;
    stages::drain(world, 0..QUEUES, Then::AckTogether)?;
    let (found, all) = (world.ledger.deliveries, world.workload().copies);
    if found != 0 && found != all {
        broken!("ledger", "A transaction is whole or absent", "{found} of {all} copies survived");
    }
    Ok(())
}
