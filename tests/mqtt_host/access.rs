//! Who gets in, and what they may do.

use std::io::Write;

use serde_json::json;

use super::serve;
use crate::harness::mqtt::*;
use crate::harness::{Server, wait_until};
use crate::http::{Api, column};

fn add_user(server: &Server, name: &str, vhost: &str, write: &str) -> Api {
    let api = Api::guest(server);
    api.put(&format!("vhosts/{vhost}"), json!({}));
    api.put(&format!("users/{name}"), json!({"password": name, "tags": ""}));
    let grant = json!({"configure": "^mqtt-", "write": write, "read": ".*"});
    api.put(&format!("permissions/{vhost}/{name}"), grant);
    api
}

#[test]
fn nobody_is_anonymous_unless_a_user_is_named_for_that() {
    let (server, address) = serve(&[]);
    assert_eq!(Connect::new("a").anonymous().outcome(address), NOT_AUTHORIZED);
    server.log_line("no anonymous login");
    assert_ne!(Connect::new("a").user("guest", "wrong").outcome(address), 0);

    let (server, address) = serve(&["--mqtt-anonymous-user=visitor"]);
    assert_ne!(Connect::new("a").anonymous().outcome(address), 0);
    let api = add_user(&server, "visitor", "%2F", "");
    let mut client = Connect::new("a").anonymous().open(address);
    assert_eq!(client.publish(0, "t", b""), NOT_AUTHORIZED);
    assert_eq!(column(&api.get("connections"), "user"), json!(["visitor"]));
    // A name is not enough, even that one with a wrong password.
    assert_ne!(Connect::new("b").user("guest", "").outcome(address), 0);
    assert_ne!(Connect::new("b").user("visitor", "wrong").outcome(address), 0);
}

#[test]
fn guest_is_local_only_if_the_client_behind_a_proxy_is() {
    let (server, address) =
        serve(&["--proxy-protocol-from=127.0.0.0/8", "--mqtt-anonymous-user=guest"]);
    let through = |client: &str, connect: Connect| {
        let mut stream = socket(address);
        write!(stream, "PROXY TCP4 {client} 10.0.0.1 4000 1883\r\n").unwrap();
        connect.over(stream)
    };
    for connect in [Connect::new("a"), Connect::new("a").anonymous()] {
        assert!(through("192.0.2.7", connect).is_err());
        assert!(server.log_line("192.0.2.7:4000").contains("localhost"));
    }
    let _local = through("127.0.0.9", Connect::new("a")).unwrap();
    assert_eq!(column(&Api::guest(&server).get("connections"), "peer_host"), json!(["127.0.0.9"]));
}

#[test]
fn vhosts_permissions_and_topic_permissions_apply() {
    let (server, address) = serve(&[]);
    let api = add_user(&server, "ann", "plant", ".*");
    let own = r"^devices\.{client_id}\.";
    api.put(
        "topic-permissions/plant/ann",
        json!({"exchange": "amq.topic", "write": own, "read": own}),
    );
    assert_eq!(Connect::new("d1").user("ann", "ann").outcome(address), NOT_AUTHORIZED);

    let mut device = Connect::new("d1").user("plant:ann", "ann").open(address);
    for filter in ["#", "devices/+/in", "devices/d2/in"] {
        assert_eq!(device.subscribe(filter, 1), NOT_AUTHORIZED, "{filter}");
    }
    assert_eq!(device.subscribe("devices/d1/in", 1), 1);
    assert_eq!(device.publish(0, "devices/d2/in", b""), NOT_AUTHORIZED);
    assert_eq!(device.publish(0, "devices/d1/out", b""), NO_SUBSCRIBERS);
    let with_will = Connect::new("d2").user("plant:ann", "ann").will("devices/d1/in", 0);
    assert_eq!(with_will.outcome(address), NOT_AUTHORIZED);
    // The same id and topic in another vhost are others.
    assert_eq!(Connect::new("d1").open(address).publish(0, "devices/d1/in", b""), NO_SUBSCRIBERS);

    api.put("permissions/plant/ann", json!({"configure": "", "write": "^mqtt-", "read": ".*"}));
    assert_eq!(device.publish(0, "devices/d1/out", b""), NOT_AUTHORIZED);
    api.call("DELETE /api/users/ann", json!({}));
    assert!(device.await_disconnect() >= 0x80);
}

#[test]
fn limits_apply() {
    let (server, address) = serve(&["--max-message-size=1000"]);
    let api = Api::guest(&server);
    api.put("vhost-limits/%2F/max-connections", json!({"value": 2}));
    api.put("vhost-limits/%2F/max-queues", json!({"value": 1}));
    let [mut first, mut second] = ["a", "b"].map(|id| Connect::new(id).open(address));
    assert_eq!(Connect::new("c").outcome(address), QUOTA_EXCEEDED);
    assert_eq!([first.subscribe("t", 1), second.subscribe("t", 1)], [1, QUOTA_EXCEEDED]);

    second.send_publish(QOS_1, 1, "t", &[0; 1001]);
    assert_eq!(second.await_disconnect(), 0x95);
    wait_until("its place is free", || Connect::new("c").outcome(address) == 0);
}
