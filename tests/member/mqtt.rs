//! MQTT through any member.

use serde_json::json;

use super::nodes::{NAMES, Nodes};
use crate::harness::mqtt::LISTEN;
use crate::http::{Api, column};
use crate::mqtt_host::durability::{leave_state, verify_state};

#[test]
fn sessions_and_qos_2_outlast_the_leader() {
    let mut nodes = Nodes::running(&[LISTEN]);
    let [leader, follower, other] = nodes.settled();
    let clients = leave_state(&nodes[follower], "plant");
    let connections = Api::guest(&nodes[leader]).get("connections");
    let mut ports = clients.each_ref().map(|it| it.stream.local_addr().unwrap().port());
    ports.sort();
    let mut listed: Vec<u16> = serde_json::from_value(column(&connections, "peer_port")).unwrap();
    listed.sort();
    assert_eq!(
        (listed, column(&connections, "node")),
        (ports.into(), json!(vec![NAMES[follower]; 3]))
    );

    nodes.take(leader).crash();
    // These come during the election.
    verify_state(&nodes[other], "plant");
}
