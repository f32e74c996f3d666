//! What a `management` user learns of the connections of others.

use leveret_core::wire::{BasicGet, Properties};
use serde_json::json;

use super::permission;
use crate::harness::Server;
use crate::http::{Api, column, connect};

#[test]
fn incidents_and_diagnoses_name_only_the_users_own_connections() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let rights = json!({"/": permission(".*")});
    guest.put("users/ann", json!({"password": "ann", "tags": "management", "permissions": rights}));
    let clients = ["guest", "ann"].map(|user| {
        let mut client = connect(&server, user, user, "/");
        client.declare(user);
        client.publish_with("amq.topic", "nowhere", b"", Properties::default());
        client.message("basic.return");
        client.publish(user, b"held");
        client.call(BasicGet { queue: user, ..Default::default() });
        client
    });
    let addresses = clients.each_ref().map(|it| it.stream().local_addr().unwrap().to_string());
    let ann = Api::user(&server, "ann", "ann");
    assert_eq!(column(&column(&ann.get("incidents"), "client"), "user"), json!(["ann"]));
    assert_eq!(guest.get("incidents").as_array().unwrap().len(), 2);

    let others = ann.get("queues/%2F/guest/diagnosis").to_string();
    assert!(others.contains("another user's connection"), "{others}");
    assert!(!others.contains("guest") && !others.contains(&addresses[0]), "{others}");
    assert_eq!(
        ann.get("queues/%2F/ann/diagnosis")["oldest_unacked"]["client"]["peer"],
        addresses[1]
    );
    assert_eq!(guest.get("queues/%2F/ann/diagnosis")["oldest_unacked"]["client"]["user"], "ann");
}
