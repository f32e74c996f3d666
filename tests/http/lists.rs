//! Paging, filtering and sorting, names of any kind, and very many queues.

use std::io::Read;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Api, column};
use crate::harness::{Client, Server};

#[test]
fn lists_are_filtered_sorted_and_paged_in_that_order() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    for (queue, depth) in [("b2", 10), ("a", 3), ("B1", 9), ("b3", 0)] {
        client.declare(queue);
        (0..depth).for_each(|_| client.publish(queue, b""));
    }
    client.depth("a");
    let names = |query: &str| column(&guest.get(&format!("queues/%2F/?{query}")), "name");
    assert_eq!(names(""), json!(["B1", "a", "b2", "b3"]));
    assert_eq!(names("sort=messages"), json!(["b3", "a", "B1", "b2"]));
    assert_eq!(
        names("name=b&sort=message_stats.publish&sort_reverse=true"),
        json!(["b2", "B1", "b3"])
    );
    assert_eq!(names("name=%5Eb%5B12%5D&use_regex=true"), json!(["B1", "b2"]));
    assert_eq!(
        guest.get(
            "queues?name=b&sort=messages&page=2&page_size=2&columns=name,message_stats.publish"
        ),
        json!({
            "items": [{"name": "b2", "message_stats": {"publish": 10}}],
            "page": 2, "page_count": 2, "page_size": 2,
            "item_count": 1, "filtered_count": 3, "total_count": 4,
        })
    );
    assert_eq!(guest.get("queues?name=none&page=1")["items"], json!([]));
}

#[test]
fn any_name_survives_paths_bindings_and_metrics() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let escape = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let name = r#"a/b %2F+~?#"<i>\ заказ 注文"#;
    let path = escape(name);
    guest.put(&format!("vhosts/{path}"), json!({}));
    guest.put(&format!("exchanges/{path}/{path}"), json!({"type": "headers"}));
    guest.put(&format!("queues/{path}/{path}"), json!({}));
    assert_eq!(guest.get(&format!("queues/{path}/{path}"))["name"], name);

    let between = format!("bindings/{path}/e/{path}/q/{path}");
    for (key, arguments) in
        [("", json!({})), ("~", json!({})), (name, json!({})), (name, json!({name: [1]}))]
    {
        guest.post(&between, json!({"routing_key": key, "arguments": arguments}));
    }
    let bindings = guest.get(&between);
    assert_eq!(bindings.as_array().unwrap().len(), 4);
    for binding in bindings.as_array().unwrap() {
        let one = format!("{between}/{}", escape(binding["properties_key"].as_str().unwrap()));
        assert_eq!(guest.get(&one), *binding);
        guest.call(&format!("DELETE /api/{one}"), json!({}));
    }
    assert_eq!(guest.get(&between), json!([]));

    let label = r#""a/b %2F+~?#\"<i>\\ заказ 注文""#;
    let series = format!("\nrabbitmq_queue_messages{{vhost={label},queue={label}}} 0\n");
    assert!(guest.send("GET /metrics/per-object", "").body.contains(&series));
}

/// The list is far larger than the sockets' buffers, so it is under way for as long as it is unread.
#[test]
fn messages_and_other_requests_go_on_during_a_list_of_100_000_queues() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    let queues: Value = (0..100_000).map(|n| json!({"name": n.to_string()})).collect();
    guest.post("definitions/%2F", json!({"queues": queues}));
    client.consume("7", true);

    let mut listing = guest.start("GET /api/queues", 0);
    let mut round_trip = || {
        client.publish("7", b"moving");
        assert_eq!(client.message("basic.deliver"), b"moving");
    };
    (0..100).for_each(|_| round_trip());
    listing.read_exact(&mut [0; 1000]).unwrap();
    round_trip();
    let page = guest.get("queues?page=1&page_size=1");
    assert_eq!((&page["total_count"], &page["items"][0]["name"]), (&json!(100_000), &json!("0")));
}

fn with_many_queues(count: usize) -> (Server, Api) {
    let server = Server::with_args(&["--memory-limit", "64MiB"]);
    let guest = Api::guest(&server);
    let queues: Value = (0..count).map(|n| json!({"name": format!("{n:0200}")})).collect();
    guest.post("definitions/%2F", json!({"queues": queues}));
    (server, guest)
}

#[test]
fn unread_lists_hold_little_memory_and_make_way_for_a_client_that_reads() {
    let (server, guest) = with_many_queues(20_000);
    let before_bytes = server.peak_memory_bytes();
    let paths = ["api/queues", "api/bindings", "api/definitions", "metrics/per-object"];
    let requests = paths.iter().cycle().take(24).map(|it| guest.start(&format!("GET /{it}"), 0));
    let _unread: Vec<_> = requests.collect();
    server.log_line("was cut off");
    assert_eq!(guest.get("queues?page=1&page_size=500")["item_count"], 500);
    assert_eq!(guest.get("queues?columns=durable").as_array().unwrap().len(), 20_000);
    let growth_bytes = server.peak_memory_bytes() - before_bytes;
    assert!(growth_bytes < 48 << 20, "{growth_bytes}");
}

#[test]
fn lists_that_wait_for_room_arrive_whole() {
    let (_server, guest) = with_many_queues(5_000);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(guest.get("queues").as_array().unwrap().len(), 5_000));
            scope.spawn(|| assert!(guest.get("definitions")["queues"][4_999].is_object()));
            scope.spawn(|| {
                let text = guest.send("GET /metrics/per-object", "").body;
                assert_eq!(text.matches("\nleveret_queue_dead_letters_held{").count(), 5_000);
            });
        }
    });
}

#[test]
fn an_exchange_with_more_bindings_than_a_slice_lists_its_own() {
    let (_server, guest) = with_many_queues(600);
    let bindings = (0..600).flat_map(|n| {
        ["amq.topic", "amq.direct"].map(|source| {
            json!({"source": source, "destination": format!("{n:0200}"), "destination_type": "queue"})
        })
    });
    guest.post("definitions/%2F", json!({"bindings": Value::from_iter(bindings)}));
    let listed = guest.get("exchanges/%2F/amq.topic/bindings/source");
    assert_eq!(column(&listed, "source"), json!(vec!["amq.topic"; 600]));
}
