//! What clients see of one queue and its arguments.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::FileKind;
use crate::testing::{Delivery, TestBroker, TestClient, persistent};
use crate::wire::Value::{Bool, I32};
use crate::wire::*;

const NOTHING: [&str; 0] = [];

/// A broker, and a client that has declared the queue `q`.
fn queue(arguments: &[(&str, Value)]) -> (TestBroker, TestClient) {
    let broker = TestBroker::new();
    let client = broker.connect();
    client.declare("q", arguments);
    (broker, client)
}

/// As [`queue`], with dead letters going to the queue `dead`, which is not declared.
fn queue_without_target(arguments: &[(&str, Value)]) -> (TestBroker, TestClient) {
    let route = [
        ("x-dead-letter-exchange", Value::text("")),
        ("x-dead-letter-routing-key", Value::text("dead")),
    ];
    queue(&[&route, arguments].concat())
}

/// As [`queue`], with dead letters going to the queue `dead`.
fn queue_with_target(arguments: &[(&str, Value)]) -> (TestBroker, TestClient) {
    let (broker, client) = queue_without_target(arguments);
    client.declare("dead", &[]);
    (broker, client)
}

/// The body of each dead letter, and why it died.
fn dead_letters(client: &TestClient) -> Vec<String> {
    let describe =
        |it: Delivery| format!("{} {}", it.body, it.header("x-last-death-reason").unwrap());
    core::iter::from_fn(|| client.get("dead")).map(describe).collect()
}

fn publish_with_priority(client: &TestClient, priority: u8, body: &str) {
    client.publish_with("", "q", Properties { priority: Some(priority), ..persistent() }, body);
}

fn publish_with_expiration(client: &TestClient, expiration: &str, body: &str) {
    let expiration = Some(expiration.as_bytes());
    client.publish_with("", "q", Properties { expiration, ..persistent() }, body);
}

mod order {
    use super::*;

    #[test]
    fn messages_leave_in_the_order_in_which_they_came() {
        let (_, client) = queue(&[]);
        client.publish("q", ["a", "b", "c"]);
        assert_eq!(client.drain("q"), ["a", "b", "c"]);
    }

    #[test]
    fn requeued_messages_keep_their_places_and_are_marked() {
        let (_, client) = queue(&[]);
        client.publish("q", ["a", "b", "c"]);
        let [a, b] = [(); 2].map(|()| client.get("q").unwrap());
        client.requeue(&a);
        client.requeue(&b);
        let again = [(); 3].map(|()| client.get("q").unwrap());
        assert_eq!(again.each_ref().map(|it| &*it.body), ["a", "b", "c"]);
        assert_eq!(again.map(|it| it.redelivered), [true, true, false]);
    }

    #[test]
    fn a_lost_connection_returns_only_its_unacked_messages() {
        let (broker, client) = queue(&[]);
        client.publish("q", ["a", "b", "c"]);
        client.consume("q", 0);
        client.ack(&client.deliveries()[1]);
        client.disconnect();
        assert_eq!(broker.connect().drain("q"), ["a", "c"]);
    }

    #[test]
    fn a_purge_spares_unacked_messages() {
        let (_, client) = queue(&[]);
        client.publish("q", ["a", "b"]);
        let a = client.get("q").unwrap();
        client.call(QueuePurge { queue: "q", ..Default::default() });
        client.requeue(&a);
        assert_eq!(client.drain("q"), ["a"]);
    }
}

mod consumers {
    use super::*;

    #[test]
    fn consumers_take_turns() {
        let (broker, first) = queue(&[]);
        let second = broker.connect();
        first.consume("q", 0);
        second.consume("q", 0);
        first.publish("q", ["a", "b", "c", "d"]);
        assert_eq!([first.delivered(), second.delivered()], [["a", "c"], ["b", "d"]]);
    }

    #[test]
    fn each_ack_makes_room_in_the_prefetch() {
        let (_, client) = queue(&[]);
        client.publish("q", ["a", "b", "c", "d"]);
        client.consume("q", 2);
        let held = client.deliveries();
        assert_eq!(held.len(), 2);
        client.ack(&held[0]);
        assert_eq!(client.delivered(), ["c"]);
    }

    #[test]
    fn a_single_active_consumer_gets_all_until_it_leaves() {
        let (broker, first) = queue(&[("x-single-active-consumer", Bool(true))]);
        let (second, third) = (broker.connect(), broker.connect());
        [&first, &second, &third].iter().for_each(|it| it.consume("q", 0));
        second.publish("q", ["a", "b"]);
        assert_eq!(first.delivered(), ["a", "b"]);
        assert_eq!(second.delivered(), NOTHING);
        first.close_channel();
        assert_eq!(second.delivered(), ["a", "b"]);
        assert_eq!(third.delivered(), NOTHING);
    }

    #[test]
    fn a_single_active_consumer_with_a_full_prefetch_stays_active() {
        let (broker, first) = queue(&[("x-single-active-consumer", Bool(true))]);
        let second = broker.connect();
        first.consume("q", 1);
        second.consume("q", 0);
        first.publish("q", ["a", "b"]);
        assert_eq!(second.delivered(), NOTHING);
        assert_eq!(first.depth("q"), 1);
    }
}

mod priorities {
    use super::*;

    #[test]
    fn higher_priorities_go_first_and_each_keeps_its_order() {
        let (_, client) = queue(&[("x-max-priority", I32(5))]);
        for (priority, body) in [(0, "e"), (5, "a"), (2, "c"), (200, "b"), (2, "d")] {
            publish_with_priority(&client, priority, body);
        }
        assert_eq!(client.drain("q"), ["a", "b", "c", "d", "e"]);
    }

    #[test]
    fn a_requeued_message_waits_behind_a_higher_priority() {
        let (_, client) = queue(&[("x-max-priority", I32(5))]);
        client.publish("q", ["low", "later"]);
        let low = client.get("q").unwrap();
        publish_with_priority(&client, 1, "high");
        client.requeue(&low);
        assert_eq!(client.drain("q"), ["high", "low", "later"]);
    }

    #[test]
    fn a_quorum_queue_has_two_priorities() {
        let (_, client) = queue(&[("x-queue-type", Value::text("quorum"))]);
        for (priority, body) in [(0, "c"), (4, "d"), (5, "a"), (9, "b")] {
            publish_with_priority(&client, priority, body);
        }
        assert_eq!(client.drain("q"), ["a", "b", "c", "d"]);
    }
}

mod ttl {
    use super::*;

    #[test]
    fn a_message_expires_when_its_time_is_up() {
        let (broker, client) = queue_with_target(&[("x-message-ttl", I32(1_000))]);
        client.publish("q", ["a"]);
        broker.advance(999);
        assert_eq!(client.depth("q"), 1);
        broker.advance(2);
        assert_eq!(dead_letters(&client), ["a expired"]);
    }

    #[test]
    fn the_lower_of_the_two_times_holds() {
        let (broker, client) = queue(&[("x-message-ttl", I32(1_000))]);
        publish_with_expiration(&client, "100", "short");
        publish_with_expiration(&client, "9000", "long");
        broker.advance(101);
        assert_eq!(client.depth("q"), 1);
        broker.advance(900);
        assert_eq!(client.depth("q"), 0);
    }

    #[test]
    fn an_expired_message_behind_a_live_one_is_never_delivered() {
        let (broker, client) = queue(&[]);
        client.publish("q", ["first"]);
        publish_with_expiration(&client, "100", "expired");
        client.publish("q", ["last"]);
        broker.advance(101);
        assert_eq!(client.drain("q"), ["first", "last"]);
    }

    #[test]
    fn a_ttl_of_zero_feeds_only_a_consumer_that_is_ready() {
        let (_, client) = queue_with_target(&[("x-message-ttl", I32(0))]);
        client.consume("q", 1);
        client.publish("q", ["a", "b"]);
        assert_eq!(client.delivered(), ["a"]);
        assert_eq!(dead_letters(&client), ["b expired"]);
    }

    #[test]
    fn time_counts_while_a_message_is_unacked() {
        let (broker, client) = queue(&[("x-message-ttl", I32(1_000))]);
        client.publish("q", ["a"]);
        let a = client.get("q").unwrap();
        broker.advance(1_001);
        client.requeue(&a);
        assert_eq!(client.drain("q"), NOTHING);
    }

    #[test]
    fn time_counts_while_the_broker_is_down() {
        let (broker, client) = queue(&[]);
        publish_with_expiration(&client, "1000", "short");
        publish_with_expiration(&client, "9000", "long");
        broker.stop();
        broker.power_cycle(0, 5_000);
        assert_eq!(broker.connect().drain("q"), ["long"]);
    }
}

mod length_limits {
    use super::*;

    #[test]
    fn a_full_queue_drops_its_oldest_messages() {
        let (_, client) = queue_with_target(&[("x-max-length", I32(2))]);
        client.publish("q", ["a", "b", "c"]);
        assert_eq!(client.drain("q"), ["b", "c"]);
        assert_eq!(dead_letters(&client), ["a maxlen"]);
    }

    #[test]
    fn a_limit_in_bytes_counts_bodies() {
        let (_, client) = queue(&[("x-max-length-bytes", I32(5))]);
        client.publish("q", ["aa", "bb", "ccc"]);
        assert_eq!(client.drain("q"), ["bb", "ccc"]);
    }

    #[test]
    fn unacked_messages_do_not_count() {
        let (_, client) = queue_with_target(&[("x-max-length", I32(1))]);
        client.consume("q", 2);
        client.publish("q", ["a", "b", "c"]);
        assert_eq!((client.depth("q"), client.depth("dead")), (1, 0));
    }

    #[test]
    fn reject_publish_nacks_the_new_message_and_may_dead_letter_it() {
        for (overflow, dead) in [("reject-publish", &[][..]), ("reject-publish-dlx", &["b maxlen"])]
        {
            let arguments = [("x-max-length", I32(1)), ("x-overflow", Value::text(overflow))];
            let (_, client) = queue_with_target(&arguments);
            client.call(ConfirmSelect::default());
            client.publish("q", ["a", "b"]);
            assert_eq!(client.confirms(), [true, false]);
            assert_eq!(client.drain("q"), ["a"]);
            assert_eq!(dead_letters(&client), dead);
        }
    }
}

mod dead_lettering {
    use super::*;

    #[test]
    fn a_rejected_message_names_its_queue_and_loses_its_expiration() {
        let (_, client) = queue_with_target(&[]);
        publish_with_expiration(&client, "1000", "a");
        client.reject(&client.get("q").unwrap());
        let dead = client.get("dead").unwrap();
        assert_eq!(dead.header("x-first-death-queue"), Some(Value::text("q")));
        assert_eq!(dead.header("x-first-death-reason"), Some(Value::text("rejected")));
        assert_eq!((dead.properties().expiration, client.depth("q")), (None, 0));
    }

    #[test]
    fn a_cycle_without_a_reject_ends() {
        let route = ("x-dead-letter-exchange", Value::text(""));
        let (broker, client) = queue(&[route, ("x-message-ttl", I32(10))]);
        client.publish("q", ["a"]);
        broker.advance(1_000);
        assert_eq!(client.depth("q"), 0);
    }

    #[test]
    fn a_dead_letter_without_a_target_is_dropped() {
        let (broker, client) = queue_without_target(&[]);
        client.publish("q", ["a"]);
        client.reject(&client.get("q").unwrap());
        client.declare("dead", &[]);
        broker.advance(5_000);
        assert_eq!(dead_letters(&client), NOTHING);
    }

    #[test]
    fn at_least_once_holds_a_dead_letter_through_a_restart_until_it_has_a_target() {
        let strategy = ("x-dead-letter-strategy", Value::text("at-least-once"));
        let (broker, client) = queue_without_target(&[strategy]);
        client.publish("q", ["a"]);
        client.reject(&client.get("q").unwrap());
        broker.restart();
        let client = broker.connect();
        client.declare("dead", &[]);
        broker.advance(1_001);
        assert_eq!(dead_letters(&client), ["a rejected"]);
    }
}

mod retries {
    use super::*;

    /// Requeues the only message, and asserts that it returns after so long and no sooner.
    #[track_caller]
    fn assert_back_off(broker: &TestBroker, client: &TestClient, back_off_ms: u64) {
        client.requeue(&client.get("q").unwrap());
        broker.advance(back_off_ms - 1);
        assert_eq!(client.depth("q"), 0);
        broker.advance(1);
        assert_eq!(client.depth("q"), 1);
    }

    #[test]
    fn the_back_off_grows_by_its_minimum() {
        let (broker, client) = queue(&[("x-delayed-retry-min", I32(100))]);
        client.publish("q", ["a"]);
        [100, 200, 300].into_iter().for_each(|ms| assert_back_off(&broker, &client, ms));
    }

    #[test]
    fn the_back_off_grows_by_its_multiplier_up_to_its_maximum() {
        let (broker, client) = queue(&[
            ("x-delayed-retry-min", I32(100)),
            ("x-delayed-retry-multiplier", I32(3)),
            ("x-delayed-retry-max", I32(500)),
        ]);
        client.publish("q", ["a"]);
        [100, 300, 500, 500].into_iter().for_each(|ms| assert_back_off(&broker, &client, ms));
    }

    #[test]
    fn later_messages_pass_one_in_back_off() {
        let (broker, client) = queue(&[("x-delayed-retry-min", I32(100))]);
        client.publish("q", ["a", "b"]);
        client.requeue(&client.get("q").unwrap());
        assert_eq!(client.drain("q"), ["b"]);
        broker.advance(100);
        assert_eq!(client.drain("q"), ["a"]);
    }

    #[test]
    fn a_closed_channel_starts_no_back_off() {
        let (broker, client) = queue(&[("x-delayed-retry-min", I32(100))]);
        client.publish("q", ["a"]);
        client.get("q").unwrap();
        client.close_channel();
        assert_eq!(broker.connect().drain("q"), ["a"]);
    }

    #[test]
    fn a_message_is_delivered_once_more_than_the_delivery_limit() {
        let (_, client) = queue_with_target(&[("x-delivery-limit", I32(2))]);
        client.publish("q", ["a"]);
        let deliveries = core::iter::from_fn(|| client.get("q")).take(9);
        let count = |it: Delivery| it.header("x-delivery-count").and_then(|it| it.as_integer());
        let counts: Vec<_> = deliveries.inspect(|it| client.requeue(it)).map(count).collect();
        assert_eq!(counts, [None, Some(1), Some(2)]);
        assert_eq!(dead_letters(&client), ["a delivery_limit"]);
    }

    #[test]
    fn the_count_of_deliveries_survives_a_restart() {
        let (broker, client) = queue_with_target(&[("x-delivery-limit", I32(1))]);
        client.publish("q", ["a"]);
        client.requeue(&client.get("q").unwrap());
        broker.restart();
        let client = broker.connect();
        client.requeue(&client.get("q").unwrap());
        assert_eq!(dead_letters(&client), ["a delivery_limit"]);
    }
}

mod queue_expiry {
    use super::*;

    #[test]
    fn an_unused_queue_is_deleted_and_a_get_starts_its_time_anew() {
        let (broker, client) = queue(&[("x-expires", I32(1_000))]);
        broker.advance(900);
        client.get("q");
        broker.advance(999);
        assert_eq!(broker.usage().queues, 1);
        broker.advance(1);
        assert_eq!(broker.usage().queues, 0);
    }

    #[test]
    fn a_consumer_keeps_a_queue() {
        let (broker, client) = queue(&[("x-expires", I32(1_000))]);
        client.consume("q", 0);
        broker.advance(5_000);
        client.call(BasicCancel { consumer_tag: "q", no_wait: false });
        assert_eq!(broker.usage().queues, 1);
        broker.advance(1_000);
        assert_eq!(broker.usage().queues, 0);
    }

    #[test]
    fn the_messages_of_an_expired_queue_are_not_dead_lettered() {
        let (broker, client) = queue_with_target(&[("x-expires", I32(1_000))]);
        client.publish("q", ["a"]);
        broker.advance(1_000);
        assert_eq!((broker.usage().queues, client.depth("dead")), (1, 0));
    }
}

mod delay {
    use super::*;

    /// The queue `q` is bound to a delayed exchange, which holds a message for each delay.
    fn delayed(delays_ms: &[i32]) -> (TestBroker, TestClient) {
        let (broker, client) = queue(&[]);
        let (exchange, kind, durable) = ("later", "x-delayed-message", true);
        let table = OwnedTable::new().with("x-delayed-type", Value::text("fanout"));
        let arguments = table.view();
        client.call(ExchangeDeclare { exchange, kind, durable, arguments, ..Default::default() });
        client.call(QueueBind { queue: "q", exchange, ..Default::default() });
        for &delay_ms in delays_ms {
            let headers = OwnedTable::new().with("x-delay", I32(delay_ms));
            let properties = Properties { headers: Some(headers.view()), ..persistent() };
            client.publish_with(exchange, "", properties, &format!("{delay_ms}"));
        }
        (broker, client)
    }

    #[test]
    fn delayed_messages_arrive_in_the_order_of_their_times() {
        let (broker, client) = delayed(&[300, 100, 200]);
        broker.advance(99);
        assert_eq!(client.drain("q"), NOTHING);
        broker.advance(102);
        assert_eq!(client.drain("q"), ["100", "200"]);
        assert_eq!(broker.usage().delayed_messages, 1);
    }

    #[test]
    fn a_delay_goes_on_while_the_broker_is_down() {
        let (broker, _) = delayed(&[1_000, 9_000]);
        broker.stop();
        broker.power_cycle(0, 5_000);
        let client = broker.connect();
        assert_eq!(client.drain("q"), ["1000"]);
        broker.advance(4_001);
        assert_eq!(client.drain("q"), ["9000"]);
    }
}

mod paging {
    use super::*;

    const BACKLOG_BYTES: usize = 1_000_000;

    /// A queue `q` with a thousand messages, most of them on disk.
    fn backlog(properties: Properties) -> (TestBroker, TestClient, Vec<String>) {
        let broker = TestBroker::with(|config, storage| {
            (config.page_bytes, storage.page_out_bytes) = (4 << 10, 32 << 10);
        });
        let client = broker.connect();
        client.declare("q", &[]);
        let bodies: Vec<_> = (0..1_000).map(|number| format!("{number:.>999};")).collect();
        bodies.iter().for_each(|body| client.publish_with("", "q", properties, body));
        assert!(!broker.disk(|disk| disk.names(FileKind::Pages)).is_empty());
        (broker, client, bodies)
    }

    #[test]
    fn a_backlog_leaves_memory_and_comes_back_in_order() {
        for properties in [persistent(), Properties::default()] {
            let (broker, client, bodies) = backlog(properties);
            assert!(broker.usage().memory_bytes < BACKLOG_BYTES / 4, "{:?}", broker.usage());
            assert!(client.drain("q") == bodies);
        }
    }

    #[test]
    fn a_backlog_that_is_all_unacked_is_requeued_in_order() {
        let (broker, client, bodies) = backlog(persistent());
        client.consume("q", 0);
        assert!(client.delivered() == bodies);
        client.disconnect();
        assert!(broker.connect().drain("q") == bodies);
    }

    #[test]
    fn transient_messages_on_disk_do_not_survive_a_restart() {
        let (broker, ..) = backlog(Properties::default());
        broker.restart();
        assert_eq!(broker.connect().depth("q"), 0);
    }

    #[test]
    fn a_damaged_page_loses_only_the_damaged_message() {
        let (broker, client, mut bodies) = backlog(persistent());
        broker.disk(|disk| disk.corrupt(FileKind::Pages, "..500;"));
        client.consume("q", 0);
        broker.advance(10_000);
        bodies.remove(500);
        assert!(client.delivered() == bodies);
    }
}

#[test]
fn a_paused_queue_takes_messages_and_delivers_none_until_it_is_resumed() {
    let (broker, _) = queue(&[]);
    let pause = |is_paused| {
        let (vhost, queue) = ("/".into(), "q".into());
        broker.ask(crate::manage::Request::Pause { vhost, queue, is_paused });
    };
    pause(true);
    broker.crash();
    broker.advance(10_000);
    broker.restart();
    let client = broker.connect();
    client.publish("q", ["a"]);
    assert!(client.get("q").is_none());
    client.consume("q", 0);
    assert_eq!(client.delivered(), NOTHING);
    pause(false);
    assert_eq!(client.delivered(), ["a"]);
}
