//! Starting again under `--definitions`, after an operator has changed what the file made.

use serde_json::json;

use super::{fixture, logs_in, released_directory, serve_definitions};
use crate::harness::{Data, Server};
use crate::http::{Api, column};

fn ops(server: &Server) -> Api {
    Api::user(server, "ops", "ops")
}

fn edit(server: &Server) {
    ops(server).put("users/app", json!({"password": "changed", "tags": "management"}));
    for path in ["permissions/%2F/app", "users/former", "policies/shop/ttl", "vhosts/retired"] {
        ops(server).call(&format!("DELETE /api/{path}"), json!({}));
    }
}

#[track_caller]
fn assert_edited(server: &Server) {
    assert!(logs_in(server, "app", "changed") && !logs_in(server, "app", "leaked"));
    assert_eq!(column(&ops(server).get("users"), "name"), json!(["app", "ops"]));
    assert_eq!(column(&ops(server).get("users/app/permissions"), "vhost"), json!(["shop"]));
    assert_eq!(column(&ops(server).get("policies"), "name"), json!(["cap", "poison"]));
    assert_eq!(column(&ops(server).get("vhosts"), "name"), json!(["/", "shop"]));
    ops(server).get("queues/shop/transient");
}

fn edited_directory() -> Data {
    let data = Data::default();
    edit(&serve_definitions(&data, &fixture("at-start")));
    data
}

#[test]
fn an_operators_changes_outlast_restarts_and_are_named_in_the_log() {
    let data = edited_directory();
    data.serve().stop();
    for _ in 0..2 {
        let server = serve_definitions(&data, &fixture("at-start"));
        assert_edited(&server);
        for part in ["user \"app\" stays as it is", "user \"former\" stays absent", "2 queues"] {
            assert!(server.start_log.contains(part), "no {part} in {}", server.start_log);
        }
        assert!(!server.start_log.contains("\"ops\""), "{}", server.start_log);
    }
}

#[test]
fn the_first_start_after_an_upgrade_brings_nothing_back_and_the_next_takes_changes() {
    let (data, mut file) = (released_directory(), fixture("at-start"));
    assert_edited(&serve_definitions(&data, &file));
    assert_edited(&serve_definitions(&data, &file));
    file["users"][1]["password"] = "new in the file".into();
    assert!(logs_in(&serve_definitions(&data, &file), "app", "new in the file"));
}

#[test]
fn the_file_does_not_undo_the_upgrade_of_a_policy() {
    let mut exported = fixture("at-start");
    exported["leveret_version"] = "0.1.0".into();
    for file in [fixture("at-start"), exported] {
        let data = released_directory();
        for _ in 0..2 {
            let server = serve_definitions(&data, &file);
            let applied = &ops(&server).get("queues/shop/transient")["effective_policy_definition"];
            assert_eq!(applied["delivery-limit"], 3);
        }
    }
}

#[test]
fn a_directory_with_no_user_and_no_record_takes_the_files_users() {
    let data = released_directory();
    let server = data.serve();
    for user in ["app", "ops"] {
        ops(&server).call(&format!("DELETE /api/users/{user}"), json!({}));
    }
    drop(server);
    let server = serve_definitions(&data, &fixture("at-start"));
    for user in ["app", "former", "ops"] {
        ops(&server).call(&format!("DELETE /api/users/{user}"), json!({}));
    }
    drop(server);
    assert!(!logs_in(&serve_definitions(&data, &fixture("at-start")), "ops", "ops"));
}

#[test]
fn a_users_tags_and_password_change_apart() {
    let (data, mut file) = (edited_directory(), fixture("at-start"));
    file["users"][1]["tags"] = "monitoring".into();
    let server = serve_definitions(&data, &file);
    assert_edited(&server);
    assert_eq!(ops(&server).get("users/app")["tags"], json!(["monitoring"]));
    ops(&server).put("users/app", json!({"password": "changed", "tags": ""}));
    drop(server);

    file["users"][1]["password"] = "new in the file".into();
    let server = serve_definitions(&data, &file);
    assert!(logs_in(&server, "app", "new in the file"));
    assert_eq!(ops(&server).get("users/app")["tags"], json!([]));
}

#[test]
fn a_deleted_user_returns_only_by_a_change_of_its_own_entry() {
    let (data, mut file) = (edited_directory(), fixture("at-start"));
    file["permissions"][2]["read"] = "^a".into();
    assert_edited(&serve_definitions(&data, &file));
    file["users"][2]["password"] = "hired again".into();
    let server = serve_definitions(&data, &file);
    assert!(logs_in(&server, "former", "hired again"));
    assert_eq!(ops(&server).get("permissions/shop/former")["read"], "^a");
}

#[test]
fn a_start_with_another_file_does_not_make_the_first_ones_entries_new() {
    let data = edited_directory();
    serve_definitions(&data, &json!({"queues": [{"vhost": "/", "name": "other"}]})).crash();
    assert_edited(&serve_definitions(&data, &fixture("at-start")));
}

#[test]
fn an_entry_that_changes_and_changes_back_is_imported_both_times() {
    let (data, mut file) = (edited_directory(), fixture("at-start"));
    file["users"][1]["password"] = "new in the file".into();
    serve_definitions(&data, &file).crash();
    assert!(logs_in(&serve_definitions(&data, &fixture("at-start")), "app", "leaked"));
}

#[test]
fn the_first_start_after_an_upgrade_applies_the_flags_of_vhosts() {
    let vhosts = json!([{"name": "/", "protected_from_deletion": true}]);
    let (data, file) =
        (released_directory(), json!({"lavinmq_version": "2.9.1", "vhosts": vhosts}));
    let server = serve_definitions(&data, &file);
    let vhost = ops(&server).get("vhosts/%2F");
    assert_eq!([&vhost["lavinmq_rules"], &vhost["protected_from_deletion"]], [true, true]);
    ops(&server).put("vhosts/%2F", json!({"lavinmq_rules": false}));
    server.stop();
    let log = serve_definitions(&data, &file).start_log.clone();
    assert!(log.contains("stays as it is") && !log.contains("is on"), "{log}");
}

#[test]
fn a_file_that_is_refused_is_not_remembered() {
    let (data, mut file) = (edited_directory(), fixture("at-start"));
    file["users"][1]["password"] = "new in the file".into();
    let mut broken = file.clone();
    broken["queues"][0]["vhost"] = "absent".into();
    let path = data.path.with_file_name("broken.json");
    std::fs::write(&path, broken.to_string()).unwrap();
    let args = [&data.serve_args()[..], &["--definitions", path.to_str().unwrap()]].concat();
    assert!(crate::harness::failure(&args).contains("absent"));
    assert!(logs_in(&serve_definitions(&data, &file), "app", "new in the file"));
}

#[test]
fn a_file_that_is_new_to_a_directory_is_imported_whole() {
    let data = Data::default();
    data.serve().stop();
    assert!(logs_in(&serve_definitions(&data, &fixture("at-start")), "app", "leaked"));
}

#[test]
fn a_file_with_users_gives_no_guest_even_after_a_reset() {
    let data = Data::default();
    let server = serve_definitions(&data, &fixture("at-start"));
    assert!(!logs_in(&server, "guest", "guest"));
    edit(&server);
    ops(&server).post("test/reset", json!({}));
    assert_eq!(column(&ops(&server).get("users"), "name"), json!(["app", "former", "ops"]));
    edit(&server);
    drop(server);
    assert_edited(&serve_definitions(&data, &fixture("at-start")));
}

#[test]
fn the_record_of_the_file_is_in_no_list_and_no_export() {
    let data = Data::default();
    let server = serve_definitions(&data, &fixture("at-start"));
    for path in ["parameters", "global-parameters", "definitions"] {
        assert!(!ops(&server).get(path).to_string().contains("last-import"), "{path}");
    }
    for method in ["GET", "PUT", "DELETE"] {
        let request = format!("{method} /api/parameters/last-import//0");
        assert_eq!(ops(&server).send(&request, r#"{"value": 1}"#).status, 404, "{method}");
    }
}
