//! Links in a cluster, which run on its leader.

use super::nodes::{NAMES, Nodes, SECRET};
use crate::harness::leveret;
use crate::http::Api;
use crate::links::{assert_moves, await_state, peer, put_shovel, uri};

#[test]
fn link_outlasts_a_conversion_a_failover_a_new_secret_and_the_cluster() {
    let (mut nodes, other) = (Nodes::planned(&[]), peer(&[]));
    let name = |api: &Api| api.get("overview")["leveret"]["broker_name"].clone();
    let single = nodes.data[0].serve();
    put_shovel(&Api::guest(&single), "s", uri(other.address()), "amqp://");
    let first_name = name(&Api::guest(&single));
    single.stop();

    // Only that node has the key so far. It founds the cluster, and so leads first.
    nodes.start_all();
    nodes.settled();
    assert_moves(&other, &nodes[1], 3, 10);
    nodes.take(0).crash();
    let [leader, ..] = nodes.settled();
    await_state(&Api::guest(&nodes[leader]), "s", "running");
    assert_eq!(name(&Api::guest(&nodes[leader])), first_name);

    [1, 2].into_iter().for_each(|node| nodes.take(node).crash());
    (0..NAMES.len()).for_each(|node| nodes.set_secret(node, &SECRET.to_uppercase()));
    nodes.start_all();
    let [leader, follower, _] = nodes.settled();
    await_state(&Api::guest(&nodes[leader]), "s", "running");

    (0..NAMES.len()).for_each(|node| nodes.take(node).crash());
    let args =
        ["cluster", "recover", "--accept-data-loss", "--data-dir", nodes.data[follower].name()];
    assert!(leveret(&args).output().unwrap().status.success());
    await_state(&Api::guest(&nodes.data[follower].serve()), "s", "running");
}
