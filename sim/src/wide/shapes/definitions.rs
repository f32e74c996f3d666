//! Very many definitions: users, policies, bindings and queues.

use leveret_core::manage::*;
use leveret_core::wire::{ExchangeDeclare, OwnedTable, QueueBind, QueueDeclare, Value};

use crate::violation::{Verdict, broken};
use crate::wide::declare::{self, no_arguments};
use crate::wide::peer::{Publish, Then, queue_name};
use crate::wide::plan::VHOST;
use crate::wide::stages;
use crate::wide::world::World;

/// Each has patterns of their own, logs in once, and uses all three by declaring and binding.
pub fn users(world: &mut World) -> Verdict {
    let names: Vec<_> = (0..world.plan.size).map(|number| format!("u{number}")).collect();
    let guest = world.plan.config().users.remove(0);
    let settings = names.iter().flat_map(|name| {
        let pattern = format!(r"^{name}\.\w+$");
        let permission = PermissionSpec {
            user: name.clone(),
            vhost: VHOST.into(),
            configure: pattern.clone(),
            write: pattern.clone(),
            read: pattern,
            ..Default::default()
        };
        let user = UserSpec { name: name.clone(), tags: Vec::new(), ..guest.clone() };
        [Setting::User(user), Setting::Permission(permission)]
    });
    world.workload().settings += 2 * names.len() as u64;
    declare::import(world, settings.map(Definition::Setting).collect(), 2 * names.len())?;
    for (index, name) in names.iter().enumerate() {
        if index == names.len() / 2 {
            world.restart_if_planned()?;
        }
        let peer = world.connect_as(name)?;
        let (queue, exchange) = (&format!("{name}.inbox"), &format!("{name}.news"));
        let declare = ExchangeDeclare {
            exchange,
            kind: "fanout",
            auto_delete: true,
            no_wait: true,
            ..Default::default()
        };
        world.peer(peer).send(declare);
        world.peer(peer).send(QueueDeclare { queue, exclusive: true, ..Default::default() });
        world.peer(peer).send(QueueBind { queue, exchange, ..Default::default() });
        world.sync(peer)?;
        world.close(peer)?;
    }
    Ok(())
}

fn policy(number: u32, pattern: String, max_length: u32) -> Definition {
    Definition::Setting(Setting::Policy(PolicySpec {
        vhost: VHOST.into(),
        name: format!("p{number}"),
        pattern,
        apply_to: "queues".into(),
        priority: number.into(),
        definition: OwnedTable::new().with("max-length", Value::U32(max_length)),
        ..Default::default()
    }))
}

/// Looks at the first, the middle and the last queue.
fn expect_max_length(world: &mut World, max_length: u32) -> Verdict {
    for queue in [world.plan.size - 1, world.plan.size / 2, 0] {
        let scope = Scope { vhost: Some(VHOST.into()), name: Some(queue_name(queue)) };
        let found = match world.manage(&Request::Queues(scope))? {
            Answer::Queues(reports) => reports.first().and_then(|it| {
                it.policies.effective_definition.view().get("max-length")?.as_integer()
            }),
            _ => None,
        };
        if found != Some(max_length.into()) {
            let promise = "A policy is in force once its request is answered";
            broken!("replies", promise, "q{queue} has the max-length {found:?}, not {max_length}");
        }
    }
    Ok(())
}

/// A policy for each ten queues is imported, and then imported again with another value.
pub fn changed_policies(world: &mut World) -> Verdict {
    let count = world.plan.size.div_ceil(10);
    declare::queues(world, 0..world.plan.size, no_arguments)?;
    (world.workload().settings, world.workload().policies) = (count.into(), count.into());
    for max_length in [1_000, 2_000] {
        let pattern = |number| match number {
            0 => "^q[0-9]$".into(),
            _ => format!("^q{number}[0-9]$"),
        };
        let policies = (0..count).map(|number| policy(number, pattern(number), max_length));
        declare::import(world, policies.collect(), count as usize)?;
        expect_max_length(world, max_length)?;
    }
    world.restart_if_planned()?;
    expect_max_length(world, 2_000)
}

pub fn one_policy(world: &mut World) -> Verdict {
    declare::queues(world, 0..world.plan.size, no_arguments)?;
    (world.workload().settings, world.workload().policies) = (1, 1);
    world.manage(&Request::Put(policy(0, "^q".into(), 1_000)))?;
    expect_max_length(world, 1_000)?;
    world.restart_if_planned()?;
    expect_max_length(world, 1_000)
}

/// Imports two thirds of `max_bindings` twice.
pub fn same_again(world: &mut World) -> Verdict {
    const QUEUES: u32 = 16;
    let count = world.plan.size;
    declare::queues(world, 0..QUEUES, no_arguments)?;
    let binding = |number| {
        Definition::Binding(BindingSpec {
            vhost: VHOST.into(),
            source: "amq.direct".into(),
            destination: queue_name(number % QUEUES),
            to_queue: true,
            routing_key: format!("k{number}").into(),
            ..Default::default()
        })
    };
    world.workload().bindings += u64::from(count);
    for changes in [count as usize, 0] {
        declare::import(world, (0..count).map(binding).collect(), changes)?;
    }
    stages::fill(world, count, |number| Publish {
        exchange: "amq.direct",
        key: format!("k{number}"),
        ..Publish::to_queue(number % QUEUES, 16)
    })?;
    stages::empty(world, 0..QUEUES)
}

/// One queue in eight holds a message while checkpoints are taken.
pub fn checkpoint(world: &mut World) -> Verdict {
    let queues = world.plan.size;
    declare::queues(world, 0..queues, no_arguments)?;
    stages::fill(world, queues.div_ceil(8), |index| Publish::to_queue(8 * index, 16))?;
    declare::exchange(world, "change", "direct", &OwnedTable::new())?;
    world.wait(30_000)?;
    stages::drain(world, 0..queues, Then::AckTogether)
}
