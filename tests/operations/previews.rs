//! What a policy would do, and where dead letters come from.

use serde_json::json;

use super::*;
use crate::http::column;

#[test]
fn a_preview_counts_what_a_limit_then_drops() {
    let (shell, guest) = start();
    fill(&shell, "a", json!({}), 10);
    fill(&shell, "b", json!({}), 3);
    fill(&shell, "c", json!({"x-overflow": "reject-publish"}), 5);
    fill(&shell, "d", json!({"x-dead-letter-exchange": "amq.fanout"}), 4);
    let depths = || column(&guest.get("queues"), "messages");
    let line = "policies set cap  max-length=2 --apply-to queues";
    let drops = "warning: It drops 9 messages at once, oldest first, from the 2 queues 'a' (8) and 'b' (1).";
    assert_says(
        &shell.run(&format!("{line} --dry-run")),
        &[
            "It applies to the 4 queues 'a', 'b', 'c' and 'd'. An empty pattern matches every name.",
            drops,
            "It dead-letters 2 messages at once, oldest first, from the queue 'd' (2).",
            "Publishes are refused at once, for lack of room in the queue 'c'.",
            "Nothing was changed.",
        ],
    );
    let preview = shell.json(&format!("{line} --dry-run"));
    assert_eq!([&preview["queues"], &preview["messages_over_limit"]], [4, 11]);
    assert_eq!(column(&preview["effects"], "name"), json!(["a", "d", "b", "c"]));
    assert_eq!((guest.get("policies"), depths()), (json!([]), json!([10, 3, 5, 4])));

    assert_says(&shell.run(line), &[drops]);
    wait_until("the queues are cut", || depths() == json!([2, 2, 5, 2]));
    let queue = guest.get("queues/%2F/c");
    assert_eq!((&queue["full"], &queue["terms"]["max_length"]), (&json!(true), &json!(2)));
    assert_eq!(queue["terms"]["overflow"], "reject-publish");
    shell.fails("policies set cap  mux-length=2 --dry-run", 1, "the nearest is 'max-length'");
    shell.fails("policies delete other --dry-run", 5, "no policy 'other'");
}

#[test]
fn a_preview_tells_the_truth_about_a_ttl() {
    let (shell, guest) = start();
    let depth_after = |time: &str| {
        shell.run(&format!("test advance {time}"));
        guest.get("queues/%2F/q")["messages"].clone()
    };
    fill(&shell, "q", json!({}), 3);
    assert_says(
        &shell.run("policies set ttl ^q message-ttl=60000"),
        &[
            "New messages expire after 1 min in the queue 'q'.",
            "The 3 messages there already will not get this TTL.",
        ],
    );
    assert_eq!(depth_after("2m"), 3);
    shell.run("queues purge q");
    for change in ["policies set ttl ^q message-ttl=3600000", "policies delete ttl"] {
        shell.run("policies set ttl ^q message-ttl=60000");
        publish(&shell, "q", 2);
        assert_says(&shell.run(change), &["2 messages there already will still expire as before"]);
        assert_eq!(depth_after("2m"), 0);
    }
}

#[test]
fn a_preview_names_expiry_a_missing_exchange_and_rivals() {
    let (shell, guest) = start();
    fill(&shell, "q", json!({}), 3);
    shell.run_all(&["policies set m ^q dead-letter-exchange=amq.fanout"]);
    let says = |line: &str, parts: &[&str]| {
        assert_says(&shell.run(&format!("policies {line} --dry-run")), parts)
    };
    says(
        "set a ^q expires=1800000 dead-letter-exchange=typo",
        &[
            "It deletes the queue 'q' in 30 min, with 3 messages, unless",
            "The dead-letter exchange 'typo' does not exist.",
            "warning: It displaces the policy 'm'",
            "Both have the priority 0",
        ],
    );
    says(
        "set z ^q max-length=1",
        &["applies to nothing", "loses to the policy 'm' on the queue 'q'"],
    );
    shell.run_all(&["policies set z ^q max-length=1"]);
    says(
        "delete m",
        &["The policy 'z' takes over", "It drops 2 messages", "no longer sent to 'amq.fanout'"],
    );

    says(
        "set o ^amq.direct tracing=true --operator --apply-to exchanges",
        &["the exchange 'amq.direct'"],
    );
    shell.run_all(&["policies set o ^amq.direct tracing=true --operator --apply-to exchanges"]);
    assert_eq!(guest.get("exchanges/%2F/amq.direct")["operator_policy"], "o");
}

#[test]
fn a_preview_warns_of_the_end_of_a_federation() {
    let (shell, _) = start();
    shell.run("policies set f ^amq.topic federation-upstream=up --apply-to exchanges");
    let warning = "warning: It ends or changes the federation of the exchange 'amq.topic'.";
    for change in ["delete f", "set other ^amq.topic alternate-exchange=x --priority 1"] {
        assert_says(&shell.run(&format!("policies {change} --dry-run")), &[warning]);
    }
}

#[test]
fn a_queue_knows_whose_dead_letters_can_reach_it() {
    let (shell, guest) = start();
    shell.run_all(&[
        "queues declare dead",
        "queues declare other",
        "exchanges declare outer direct alternate-exchange=amq.fanout",
        "bindings add amq.fanout dead",
        "bindings add amq.direct dead mine",
        "bindings add amq.direct other theirs",
        "queues declare by-alternate x-dead-letter-exchange=outer x-dead-letter-strategy=at-least-once",
        "queues declare by-any-key x-dead-letter-exchange=amq.direct",
        "queues declare by-key x-dead-letter-exchange=amq.direct x-dead-letter-routing-key=mine",
        "queues declare by-name x-dead-letter-exchange= x-dead-letter-routing-key=dead",
        "queues declare by-policy",
        "policies set p by-policy dead-letter-exchange=amq.fanout",
        "queues declare other-key x-dead-letter-exchange=amq.direct x-dead-letter-routing-key=theirs",
        "queues declare own-key x-dead-letter-exchange=",
        "queues declare nowhere x-dead-letter-exchange=missing",
    ]);
    let sources = guest.get("queues/%2F/dead/dead-letter-sources");
    assert_eq!(
        column(&sources, "queue"),
        json!(["by-alternate", "by-any-key", "by-key", "by-name", "by-policy"])
    );
    assert_eq!(column(&sources, "is_only_route"), json!([true, false, true, true, true]));
    assert_eq!(column(&sources, "at_least_once"), json!([true, false, false, false, false]));
    guest.send("GET /api/queues/%2F/absent/dead-letter-sources", "").assert_error(404, "absent");
}
