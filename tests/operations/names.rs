//! Names that could be taken for something else, and answers that name what they mean.

use leveret_core::wire::*;
use serde_json::json;

use super::*;

#[test]
fn a_vhost_named_detailed_lists_its_own_queues() {
    let (shell, _) = start();
    shell.run_all(&[
        "vhosts add detailed",
        "permissions set -p detailed guest .* .* .*",
        "queues declare own -p detailed",
        "queues declare other",
    ]);
    assert_eq!(shell.rows("queues list -p detailed --columns name"), ["own"]);
}

#[test]
fn no_binding_has_a_dot_segment_for_its_key() {
    let (shell, guest) = start();
    shell.run("queues declare q");
    let ends = "bindings/%2F/e/amq.direct/q/q";
    for key in [".", ".."] {
        guest.post(ends, json!({"routing_key": key}));
        assert_eq!(guest.get(ends)[0]["properties_key"], format!("{key}~"));
        guest.call(&format!("DELETE /api/{ends}/{key}~"), json!({}));
        assert_eq!(guest.get(ends), json!([]));
    }
}

#[test]
fn a_queue_names_its_owner_and_a_consumer_its_shared_prefetch() {
    let (shell, guest) = start();
    let mut client = Client::open(shell.server.address());
    client.call(QueueDeclare { queue: "q", exclusive: true, ..Default::default() });
    client.call(BasicQos { prefetch_count: 1, global: true, ..Default::default() });
    client.consume("q", false);
    let (queue, channel) = (guest.get("queues/%2F/q?connections=true"), &guest.get("channels")[0]);
    let consumers = [&guest.get("consumers")[0], &queue["consumer_details"][0]]
        .map(|it| it["channel_details"].clone());
    let owner = &queue["owner_pid_details"];
    assert_eq!(
        [&owner["user"], &owner["name"]],
        [&json!("guest"), &channel["connection_details"]["name"]]
    );
    assert!(consumers.iter().chain([channel]).all(|it| it["global_prefetch_count"] == 1));
}

#[test]
fn a_parsers_error_names_the_field_in_plain_words() {
    let (_shell, guest) = start();
    let policy = "PUT /api/policies/%2F/p";
    #[rustfmt::skip]
    let mistakes = [
        (policy, "{}", "the field 'pattern' is missing"),
        (policy, r#"{"pattern": 5}"#, "pattern: expected text in quotes, not 5"),
        (policy, r#"{"pattern": []}"#, "pattern: expected text in quotes, not a list"),
        (policy, r#"{"pattern": "", "pattern": ""}"#, "the field 'pattern' is given twice"),
        (policy, r#"{"pattern": "",}"#, "the JSON is not valid at line 1, column 16: there is a comma too many"),
        (policy, r#"{"pattern""#, "the JSON is not valid at line 1, column 10: it ends too early"),
        ("POST /api/test/clock", r#"{"advance_ms": "1"}"#, r#"advance_ms: expected a whole number that is in range and not negative, not the text "1""#),
        ("POST /api/test/clock", r#"{"by": 1}"#, "there is no field 'by'; it can be 'advance_ms'"),
        ("GET /api/queues?page=x", "", "the parameter page must be a whole number that is in range and not negative"),
        ("GET /api/incidents?report=yes", "", "the parameter report must be true or false"),
    ];
    for (request, body, reason) in mistakes {
        assert_eq!(guest.send(request, body).json()["reason"], reason);
    }
}
