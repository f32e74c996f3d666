//! The broker as a library.

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use leveret::Broker;
use leveret_core::wire::QueueDeclare;

use crate::harness::mqtt::Connect;
use crate::harness::{Client, Data, TIMEOUT, wait_until};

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
fn mqtt_is_served_if_asked_for_and_a_reset_ends_its_sessions() {
    assert_eq!(Broker::start().unwrap().mqtt_address(), None);
    let broker = Broker::builder().mqtt().start().unwrap();
    let open = || Connect::new("device").persistent().open(broker.mqtt_address().unwrap());
    open().disconnect();
    assert!(open().has_session);
    broker.reset().unwrap();
    assert!(!open().has_session);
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

#[test]
fn reset_goes_back_to_the_definitions() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, r#"{"queues": [{"vhost": "/", "name": "defined", "durable": true}]}"#)
        .unwrap();
    let broker = Broker::builder().definitions(file.path()).start().unwrap();
    let mut client = Client::open(broker.address());
    client.publish("defined", b"");
    client.declare("declared");
    broker.wait_for_depth("defined", 1, TIMEOUT).unwrap();
    broker.reset().unwrap();
    let error = broker.wait_for_depth("defined", 1, Duration::ZERO).unwrap_err();
    assert!(error.to_string().contains("has 0 ready messages and not 1"), "{error}");
    let mut client = Client::open(broker.address());
    client.send(QueueDeclare { queue: "declared", passive: true, ..Default::default() });
    assert_eq!(client.close_code(), 404);
}

#[test]
fn drop_leaves_no_thread_and_no_descriptor() {
    let mut alone = Command::new(env::current_exe().unwrap());
    let output = alone.args(["--ignored", "--exact", "embedded::count_alone"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[test]
#[ignore = "it counts for the whole process, so another test gives it one of its own"]
fn count_alone() {
    let counts =
        || ["/proc/self/task", "/proc/self/fd"].map(|it| fs::read_dir(it).unwrap().count());
    let (directory, before) = (tempfile::tempdir().unwrap(), counts());
    let broker = Broker::builder().data_dir(directory.path()).http().start().unwrap();
    let http = broker.http_url().unwrap().strip_prefix("http://").unwrap().parse().unwrap();
    let clients = [Client::confirming(broker.address(), "q"), Client::connect(http)];
    drop(broker);
    assert_eq!(counts()[1], before[1] + clients.len());
    // The kernel lists a thread for a moment after it has been joined.
    wait_until("the threads have gone", || counts()[0] == before[0]);
}
