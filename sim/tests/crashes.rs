//! Small scenarios, with a fault at every disk request in turn.

mod common;

use common::map_in_parallel;
use leveret_sim::run;

const TINY: &str = "storage free-limit-bytes=0 page-bytes=200 page-out-bytes=400 \
                    page-file-bytes=1000 journal-bytes=600 checkpoint-delay-ms=50";

const TOPOLOGY: &str = "
    a1 exchange.declare exchange=x kind=fanout durable
    a1 queue.declare queue=q durable
    a1 queue.declare queue=r durable
    a1 queue.bind queue=q exchange=x
    a1 queue.bind queue=r exchange=x";

const CONFIRMS: &str = "
    a1 confirm.select
    a1 publish exchange=x persistent count=3 size=20 &
    a1 publish exchange=x size=20 &
    a1 publish exchange=x persistent size=300
    b1 get queue=q
    b1 ack
    b1 get queue=r
    a1 queue.purge queue=r
    a1 publish exchange=x persistent count=2
    a1 queue.unbind queue=r exchange=x
    restart
    a1 queue.delete queue=q";

const TRANSACTIONS: &str = "
    a1 publish key=q persistent count=2
    a1 tx.select
    a1 consume queue=q
    a1 publish exchange=x persistent count=2 size=150
    a1 ack nth=1 multiple
    a1 tx.commit
    a1 ack
    a1 publish key=r persistent
    a1 tx.commit";

/// One old message in a file that is otherwise dead.
const COMPACTION: &str = "
    a1 confirm.select
    a1 publish key=q persistent size=10
    a1 publish key=r persistent count=6 size=150
    wait ms=100
    b1 consume queue=r then=ack
    wait ms=300";

/// Messages that the broker itself takes from one queue to another.
const ONWARD: &str = "
    a1 queue.declare queue=d durable args={x-dead-letter-exchange=x, x-message-ttl=60, x-delayed-retry-min=20}
    a1 confirm.select
    a1 publish key=d persistent count=3 size=150
    admin.get queue=d count=1 then=reject
    b1 get queue=d
    b1 nack requeue
    wait ms=80
    admin.move queue=q to=r count=2";

/// A stream that is trimmed under a tracked reader, and a publisher that retries.
const STREAM: &str = "
    a1 queue.declare queue=s durable args={x-queue-type=stream, x-max-length-bytes=400, x-message-deduplication=true}
    a1 confirm.select
    a1 publish key=s size=150 headers={x-deduplication-header=k} &
    a1 publish key=s count=3 size=100
    a1 publish key=s size=150 headers={x-deduplication-header=k}
    b1 qos count=2
    b1 consume queue=s tag=c then=ack args={x-stream-offset=first, x-stream-automatic-offset-tracking=true}
    admin.pause queue=s";

/// Runs each scenario with `faults(n)` in front, for each `n` at which the first fault happens.
/// `sign` is what the trace then shows. Returns all the traces.
fn sweep(sign: &str, faults: impl Fn(u16) -> String + Sync) -> String {
    let traces = map_in_parallel(&[CONFIRMS, TRANSACTIONS, COMPACTION, ONWARD, STREAM], |steps| {
        let mut traces = String::new();
        for request in 1.. {
            let faults = faults(request);
            let text = format!(
                "leveret-scenario 1\nset seed={request} {TINY}\ndisk-latency ms=2\n\
                 {faults}{TOPOLOGY}{steps}\nwait ms=200"
            );
            let outcome = run(&text.parse().unwrap());
            assert_eq!(outcome.violation, None, "{text}");
            let trace = outcome.trace();
            if !trace.contains(sign) {
                assert!(request > 20, "only {request} requests in {text}");
                break;
            }
            traces += &trace;
        }
        traces
    });
    traces.concat()
}

#[test]
fn a_power_cut_at_any_request_keeps_every_promise() {
    for luck in 0..4 {
        let traces =
            sweep("the power fails", |n| format!("crash after={n} luck={}", luck * (n % 60)));
        assert_eq!(traces.contains("cut a torn tail"), luck > 0);
    }
}

#[test]
fn a_kill_at_any_request_and_a_power_cut_soon_after_keep_every_promise() {
    for gap in [1, 4, 7, 11, 16] {
        sweep("is killed", |n| format!("kill after={n}\ncrash after={}", n + gap));
    }
}

#[test]
fn a_failure_of_any_request_and_a_later_power_cut_keep_every_promise() {
    for full in ["", "full"] {
        let sign = if full.is_empty() { "input/output error" } else { "no space left" };
        sweep(sign, |n| format!("disk-error after={n} {full}\ncrash after={}", n + 20));
    }
}

#[test]
fn a_kill_at_any_request_leaves_a_directory_that_checks_clean_and_survives_a_repair() {
    for then in ["check", "repair"] {
        sweep("is killed", |n| format!("kill after={n} then={then}"));
    }
}
