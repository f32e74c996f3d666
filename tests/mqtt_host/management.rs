//! What an operator sees of MQTT, and does to it.

use std::fs;
use std::io::{Read, Write};

use serde_json::json;
use tempfile::TempDir;

use super::serve;
use crate::harness::mqtt::*;
use crate::harness::{Shell, wait_until};
use crate::http::{Api, column};

#[test]
fn sessions_are_listed_counted_and_deleted() {
    let (server, address) = serve(&[]);
    let (api, shell) = (Api::guest(&server), Shell { server });
    let mut away = Connect::new("site/7").persistent().open(address);
    away.subscribe("a/+", 1);
    away.disconnect();
    assert!(shell.server.log_line("opened").contains("site/7"));
    let mut online = Connect::new("here").open(address);
    online.publish(RETAIN, "a/b", b"kept");

    assert_eq!(
        column(&api.get("overview")["listeners"], "protocol"),
        json!(["amqp", "mqtt", "http"])
    );
    let connection = api.get("connections")[0].clone();
    assert_eq!([&connection["protocol"], &connection["client_id"]], ["MQTT 5-0", "here"]);
    let sessions = api.get("mqtt/sessions?sort=client_id");
    assert_eq!(column(&sessions, "connection"), json!([connection["name"], null]));
    assert_eq!(column(&sessions, "subscriptions"), json!([[], [{"filter": "a/+", "qos": 1}]]));
    assert_eq!(
        shell.rows("mqtt-sessions list"),
        ["/ here guest true 0 0", "/ site/7 guest false 1 0"]
    );
    for (path, label) in [("", ""), ("/detailed?family=mqtt_metrics", r#"{vhost="/"}"#)] {
        let page = api.send(&format!("GET /metrics{path}"), "").body;
        for name in ["connections", "offline_sessions", "retained_messages"] {
            assert!(page.contains(&format!("\nleveret_mqtt_{name}{label} 1\n")), "{name}: {page}");
        }
    }

    shell.run_all(&["mqtt-sessions delete site/7", "mqtt-sessions delete here"]);
    assert_eq!(online.await_disconnect(), 0x98);
    assert!(shell.server.log_line("audit: session.deleted").contains("site/7"));
    assert_eq!([api.get("mqtt/sessions"), api.get("queues")], [json!([]), json!([])]);
    api.send("DELETE /api/mqtt/sessions/%2F/here", "").assert_error(404, "no MQTT session 'here'");
    assert!(!Connect::new("site/7").persistent().open(address).has_session);
}

#[test]
fn drain_closes_clients_and_turns_new_ones_away() {
    let (server, address) = serve(&[]);
    let (mut client, shell) = (Connect::new("a").open(address), Shell { server });
    shell.run("drain --over 0s");
    assert!(client.await_disconnect() >= 0x80);
    assert_eq!(socket(address).read(&mut [0]).unwrap_or(0), 0);
    shell.run_all(&["drain --cancel"]);
    assert_eq!(Connect::new("a").outcome(address), 0);
}

#[test]
fn recordings_replay_without_a_password_that_came_in_two_reads() {
    let directory = TempDir::new().unwrap();
    let [whole, flight] = ["whole", "flight"].map(|it| directory.path().join(it));
    let holds = |file: &[u8], text: &str| file.windows(text.len()).any(|it| it == text.as_bytes());
    let record = format!("--record={}", whole.display());
    let (server, address) =
        serve(&[&record, "--flight-recorder=1MiB", "--default-password=tunafish"]);
    let connect = Connect::new("the client").user("guest", "tunafish").packet();
    let (mut stream, (start, end)) = (socket(address), connect.split_at(connect.len() - 4));
    stream.write_all(start).unwrap();
    wait_until("the start is recorded", || holds(&fs::read(&whole).unwrap(), "the client"));
    stream.write_all(end).unwrap();
    let mut client = Mqtt::awaiting_connack(stream).unwrap();
    assert_eq!(client.publish(RETAIN, "t", b"a payload"), NO_SUBSCRIBERS);
    client.subscribe("#", 1);
    client.message();
    client.disconnect();

    let shell = Shell { server };
    let mut save = shell.command("recording save");
    assert!(
        save.arg(&flight)
            .env("LEVERET_API_PASSWORD", "tunafish")
            .output()
            .unwrap()
            .status
            .success()
    );
    shell.server.stop();
    for file in [whole, flight].map(|it| fs::read(it).unwrap()) {
        assert!(holds(&file, "a payload") && !holds(&file, "tuna") && !holds(&file, "fish"));
        assert_eq!(leveret_sim::replay(&file[..], false).unwrap().outcome.violation, None);
    }
}
