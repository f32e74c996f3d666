//! What the API and the metrics say of links. `tests/http/route_rights.rs` has who may ask.

use serde_json::json;

use super::*;
use crate::http::column;

#[test]
fn shovel_is_shown_and_controlled_by_the_routes_of_all_three_brokers() {
    let (server, other) = (Server::start(), peer(&[]));
    let api = Api::guest(&server);
    put_shovel(&api, "s", uri(other.address()), "amqp://");
    assert_moves(&other, &server, 3, 10);
    let link = await_link(&api, "s", |it| it["moved"] == 3 && it["in_flight"] == 0);
    let source = format!("amqp://{}", other.address());
    assert!(link["source"]["uri"].as_str().unwrap().starts_with(&source), "{link}");
    let ends = json!([link["source"], link["destination"]]);
    assert_eq!(column(&ends, "local"), json!([false, true]));
    assert_eq!(column(&ends, "vhost"), json!(["/", "/"]));
    let status = &api.get("shovels/%2F")[0];
    assert_eq!(
        json!([status["state"], status["forwarded"], status["dest_queue"]]),
        json!(["running", 3, "out"])
    );
    let metrics = api.send("GET /metrics/per-object", "").body;
    let moved =
        r#"leveret_link_messages_moved_total{vhost="/",type="shovel",name="s",resource=""} 3"#;
    assert!(
        metrics.contains(moved) && metrics.contains(r#"leveret_links{state="running"} 1"#),
        "{metrics}"
    );

    assert_eq!(api.send("PUT /api/shovels/%2F/s/resume", "").status, 422);
    api.put("shovels/%2F/s/pause", json!({}));
    assert_eq!(api.send("PUT /api/shovels/%2F/s/pause", "").status, 422);
    await_state(&api, "s", "paused");
    assert_eq!(api.get("shovels/vhost/%2F/s")["state"], "paused");
    api.put("shovels/%2F/s/resume", json!({}));
    await_state(&api, "s", "running");

    let at_peer = Api::guest(&other);
    let opened = || at_peer.get("overview")["churn_rates"]["connection_created"].as_u64().unwrap();
    let before = opened();
    api.call("DELETE /api/shovels/vhost/%2F/s/restart", json!({}));
    wait_until("it has connected again", || opened() > before);

    at_peer.call("DELETE /api/users/ann", json!({}));
    await_state(&api, "s", "down");
    wait_until("RabbitMQ's route says so", || api.get("shovels")[0]["state"] == "terminated");
    api.call("DELETE /api/shovels/vhost/%2F/s", json!({}));
    wait_until("it has gone", || api.get("links") == json!([]));
    for request in ["GET /api/shovels/vhost/%2F/s", "PUT /api/links/shovel/%2F/s/pause"] {
        assert_eq!(api.send(request, "").status, 404, "{request}");
    }
}

#[test]
fn federation_links_are_listed_and_restarted_as_in_rabbitmq() {
    let (server, other) = (Server::start(), peer(&["--failed-login-delay=0s"]));
    let api = Api::guest(&server);
    let wrong = format!("amqp://ann:wrong@{}", other.address());
    for (name, uri) in [("bad", wrong), ("good", uri(other.address()))] {
        api.put(
            &format!("parameters/federation-upstream/%2F/{name}"),
            json!({"value": {"uri": uri}}),
        );
    }
    api.put("queues/%2F/q", json!({"durable": true}));
    api.put(
        "policies/%2F/p",
        json!({"pattern": "^q$", "definition": {"federation-upstream-set": "all"}}),
    );
    let statuses = || column(&api.get("federation-links/%2F?sort=upstream"), "status");
    wait_until("both have tried", || statuses() == json!(["error", "running"]));
    let down = &api.get("federation-links/state/down")[0];
    assert_eq!(
        json!([down["upstream"], down["type"], down["queue"]]),
        json!(["bad", "queue", "q"])
    );
    assert!(down["error"].as_str().unwrap().contains("ACCESS_REFUSED"), "{down}");

    let [id, node] = ["id", "node"].map(|it| down[it].as_str().unwrap());
    let restart =
        |id| api.send(&format!("DELETE /api/federation-links/vhost/%2F/{id}/{node}/restart"), "");
    assert_eq!([id, "00000000"].map(|it| restart(it).status), [204, 404]);
}

#[test]
fn link_has_the_rights_of_its_author() {
    let server = Server::start();
    let (api, policymaker) = (Api::guest(&server), add_user(&server, "pat", "policymaker"));
    api.put("vhosts/private", json!({}));
    put_shovel(&policymaker, "s", "amqp:///private", "amqp://");
    assert!(await_error(&api, "s").contains("pat"));
    assert_eq!(api.get("queues/private"), json!([]));
}
