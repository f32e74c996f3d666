//! Hashes from other brokers, and damaged ones.

use serde_json::json;

use super::{assert_sentences, logs_in};
use crate::harness::Server;
use crate::http::Api;

/// Of the password `secret`, with a salt of eight bytes.
const LONG_SALT: &str = "OCBieXRlcyHaq0LtOP4EHm3W2azL+viM47Ny3gnUukDl11q7BNwQDA==";
const MD5: &str = "c2FsdNQqD3Qv/Bvk4cwIRcJCnJc=";
const OF_NOTHING: &str = "c2FsdGNHmtaaCQslgnfsj7pvmUGaL/skiYFRBlfJRMzRFI6X";

#[test]
fn the_hash_of_the_empty_string_is_locked() {
    let server = Server::start();
    Api::guest(&server)
        .put("users/ann", json!({"password_hash": OF_NOTHING, "tags": "management"}));
    assert!(!logs_in(&server, "ann", ""));
}

#[test]
fn md5_and_a_longer_salt_work() {
    let server = Server::start();
    for (hash, algorithm) in [(MD5, "md5"), (LONG_SALT, "sha256")] {
        for named in [None, Some(format!("rabbit_password_hashing_{algorithm}"))] {
            let user = json!({"name": "ann", "password_hash": hash, "hashing_algorithm": named});
            Api::guest(&server).post("definitions", json!({"users": [user]}));
            assert!(logs_in(&server, "ann", "secret") && !logs_in(&server, "ann", "other"));
        }
    }
}

#[test]
fn a_malformed_hash_refuses_a_file_whole_and_a_put() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let before = guest.get("definitions");
    let hash = before["users"][0]["password_hash"].as_str().unwrap();
    for bad in [&hash[..47], &hash[..44], &hash[..32], "hunter2!", "$2a$04$cut"] {
        let mut file = before.clone();
        file["users"][0]["password_hash"] = bad.into();
        file["queues"] = json!([{"vhost": "/", "name": "q"}]);
        for reply in [
            guest.send("POST /api/definitions", file.to_string()),
            guest.send("PUT /api/users/guest", file["users"][0].to_string()),
        ] {
            reply.assert_error(400, "password_hash");
            assert!(!reply.body.contains(bad), "{reply:?}");
        }
    }
    let misspelt = json!({"users": [{"name": "guest", "passwordHash": hash}]});
    guest.send("POST /api/definitions", misspelt.to_string()).assert_error(400, "password_hash");
    assert_eq!(guest.get("definitions"), before);
}

#[test]
fn a_hash_of_another_kind_leaves_the_password_as_it_is() {
    let server = Server::start();
    let bcrypt = format!("$2a$04${}", "a".repeat(53));
    let user = json!({"name": "guest", "password_hash": bcrypt, "tags": "administrator"});
    let report = Api::guest(&server).post("definitions", json!({"users": [user]}));
    assert_sentences(&report["skipped"], &[&["guest", "bcrypt"]]);
    assert!(logs_in(&server, "guest", "guest"));
}
