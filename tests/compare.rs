//! The differential tester, against two of this broker.

use std::time::Duration;

use leveret_sim::Scenario;
use leveret_sim::compare::{Broker, Comparison, Finding, Mode, generate};

use crate::harness::Server;

/// Leveret has done all its work when it answers, so it needs no time to catch up.
fn compare(servers: &[Server; 2], mode: Mode) -> Comparison {
    let brokers = servers.each_ref().map(|it| {
        let api = format!("http://{}", it.http_address());
        Broker::new(&format!("amqp://{}", it.address()), Some(&api)).unwrap()
    });
    Comparison::new(&brokers, mode, Duration::ZERO).unwrap()
}

/// The second refuses messages of more than 100 bytes.
fn unequal_servers() -> [Server; 2] {
    [Server::start(), Server::with_args(&["--max-message-size", "100"])]
}

fn scenario(steps: &str) -> Scenario {
    format!("leveret-scenario 1\n{}", steps.replace("; ", "\n")).parse().unwrap()
}

#[test]
fn generated_scenarios_give_the_same_results_on_equal_brokers() {
    let servers = [Server::start(), Server::start()];
    let mut comparison = compare(&servers, Mode::Same);
    let scenarios = (0..40).map(|seed| generate(seed, Mode::Same));
    // A TTL of 5 ms would make this a test of the machine's speed.
    for scenario in scenarios.filter(|it| !it.to_string().contains("=5")) {
        let finding = comparison.judge(&scenario).unwrap();
        assert!(matches!(finding, Finding::Same), "{finding:?} for\n{scenario}");
    }
}

#[test]
fn a_difference_shrinks_to_a_file_that_shows_it_again() {
    let servers = unequal_servers();
    let mut comparison = compare(&servers, Mode::Same);
    let steps = "a1 queue.declare queue=q durable; admin.policy name=p pattern=q args={max-length=9}; \
                 b1 consume queue=q; a1 publish key=q count=2; b1 ack; a2 publish key=none size=300";
    let Finding::Different(found) = comparison.judge(&scenario(steps)).unwrap() else { panic!() };
    let file = comparison.shrink(found).unwrap().to_string();
    assert!(file.starts_with("# publish: nothing against channel.close\n"), "{file}");
    assert!(file.ends_with("leveret-scenario 1\na1 publish size=101\n"), "{file}");
    assert!(matches!(comparison.judge(&file.parse().unwrap()).unwrap(), Finding::Different(_)));
}

#[test]
fn a_move_from_lavinmq_reports_only_what_the_second_broker_drops() {
    let steps = scenario(
        "a1 queue.declare queue=q durable; a1 queue.bind queue=q exchange=amq.fanout; \
         a1 publish exchange=amq.fanout; a1 publish exchange=amq.fanout size=300",
    );
    let mut servers = unequal_servers();
    let finding = compare(&servers, Mode::Lavinmq).judge(&steps).unwrap();
    let Finding::Different(difference) = finding else { panic!("{finding:?}") };
    let text = difference.to_string();
    assert!(text.contains("# A: m2 kept\n") && !text.contains("m1 kept"), "{text}");
    servers.reverse();
    let finding = compare(&servers, Mode::Lavinmq).judge(&steps).unwrap();
    assert!(matches!(finding, Finding::NothingLost), "{finding:?}");
}

#[test]
fn a_fault_is_refused_by_name() {
    let servers = [Server::start(), Server::start()];
    let error = compare(&servers, Mode::Same).judge(&scenario("set storage; crash")).unwrap_err();
    assert_eq!(error.to_string(), "the step `crash` cannot be played against a real broker");
}
