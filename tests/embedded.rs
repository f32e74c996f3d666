//! The broker as a library.

use leveret::Broker;

use crate::harness::{Client, Data};

#[test]
fn brokers_side_by_side_share_nothing() {
    let brokers: Vec<_> = (0..100).map(|_| Broker::start().unwrap()).collect();
    for broker in &brokers {
        let mut client = Client::open(broker.address());
        client.declare("q");
        client.publish("q", b"");
        assert_eq!(client.declare("q"), 1);
    }
}

#[test]
fn drop_tells_clients_and_waits_for_none() {
    let broker = Broker::start().unwrap();
    let (mut open, _silent) = (Client::open(broker.address()), Client::connect(broker.address()));
    drop(broker);
    assert_eq!(open.close_code(), 320);
}

#[test]
fn next_broker_on_a_directory_finds_the_messages() {
    let directory = tempfile::tempdir().unwrap();
    let start = || Broker::builder().data_dir(directory.path()).start();
    for count in 0..3 {
        let broker = start().unwrap();
        assert!(start().unwrap_err().to_string().contains("in use"));
        let mut client = Client::confirming(broker.address(), "q");
        assert_eq!(client.depth("q"), count);
        client.publish_persistent("q", b"kept");
        client.await_confirms(1);
    }
}

#[test]
fn directory_of_the_program_opens() {
    let data = Data::with_messages(5, 100);
    let broker = Broker::builder().data_dir(data.name()).start().unwrap();
    assert_eq!(Client::open(broker.address()).depth("q"), 5);
}
