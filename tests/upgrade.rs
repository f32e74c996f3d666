//! A data directory that release 0.1.0 filled with what requests may no longer ask for.
//!
//! Each queue holds the message `old`, and all but `dead` have a policy of their own name.

use std::fs;
use std::path::Path;

use leveret_core::wire::*;
use serde_json::json;

use crate::harness::{Client, Data, Server};
use crate::http::Api;

fn released_directory() -> Data {
    let data = Data::default();
    fs::create_dir(&data.path).unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/lenient-0.1");
    for entry in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), data.path.join(entry.file_name())).unwrap();
    }
    data
}

/// Gets a message, and rejects it.
fn reject(client: &mut Client, queue: &str, requeue: bool) {
    let Method::BasicGetOk(BasicGetOk { delivery_tag, .. }) =
        client.call(BasicGet { queue, ..Default::default() })
    else {
        panic!("{queue} is empty");
    };
    client.send(BasicReject { delivery_tag, requeue });
}

fn assert_policies_keep_their_effect(server: &Server) {
    let mut client = Client::open(server.address());
    // These have `max-length: 1` beside a key that the type lacks, a misspelt key, or under `\w`.
    for queue in ["aged", "lazy", "typo", "größe"] {
        client.publish(queue, b"new");
        // A get waits until the old head has been read from disk and dropped. A count does not.
        let reply = client.call(BasicGet { queue, no_ack: true, ..Default::default() });
        assert!(
            matches!(reply, Method::BasicGetOk(BasicGetOk { message_count: 0, .. })),
            "{queue}"
        );
        assert_eq!(client.content(), b"new", "{queue}");
    }
    // Its argument is `reject-publish`, and its policy's `overflow` is `drop-head`.
    client.publish("strict", b"new");
    assert_eq!(client.drain("strict"), [b"old", b"new"]);
    // It is a classic queue, and its policy has `delivery-limit: 0`.
    reject(&mut client, "limited", true);
    assert_eq!(client.depth("limited"), 0);
}

#[test]
fn stored_policies_keep_their_effect() {
    assert_policies_keep_their_effect(&released_directory().serve());
}

#[test]
fn stored_policies_keep_their_effect_after_a_checkpoint() {
    let data = released_directory();
    data.serve().stop();
    assert_policies_keep_their_effect(&data.serve());
}

#[test]
fn what_is_stored_would_be_refused_in_a_request() {
    let data = released_directory();
    let server = data.serve();
    let api = Api::guest(&server);
    let stored = api.get("policies/%2F/typo");
    assert_eq!(stored["definition"], json!({"mesage-ttl": 1, "x-message-ttl": 1, "max-length": 1}));
    api.send("PUT /api/policies/%2F/again", stored.to_string())
        .assert_error(400, "the nearest is 'message-ttl'");
}

#[test]
fn stored_permission_keeps_its_meaning() {
    let data = released_directory();
    let server = data.serve();
    // Its `read` is `^[\w&&[^t]]+$`: Unicode letters other than t.
    let worker = Api::user(&server, "worker", "pw");
    let request = json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"});
    assert_eq!(worker.post("queues/%2F/gr%C3%B6%C3%9Fe/get", request.clone())[0]["payload"], "old");
    assert_eq!(worker.send("POST /api/queues/%2F/typo/get", request.to_string()).status, 401);
}

#[test]
fn stored_dead_letter_goes_on_counting_its_deaths() {
    let data = released_directory();
    let server = data.serve();
    let mut client = Client::open(server.address());
    reject(&mut client, "dead", false);
    assert_eq!(client.depth("dead"), 1);
    let request = json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"});
    let got = Api::guest(&server).post("queues/%2F/dead/get", request);
    assert_eq!(got[0]["properties"]["headers"]["x-death"][0]["count"], 2);
}
