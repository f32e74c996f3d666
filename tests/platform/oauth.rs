//! Tokens from a stand-in for an issuer. `tests/console` has a real one, and tokens that are wrong in
//! every way.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use leveret_core::wire::*;
use leveret_sim::{Extraction, Likeness};
use rcgen::{KeyPair, PKCS_ED25519, SigningKey};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::mqtt::{Connect, LISTEN, NO_SUBSCRIBERS, NOT_AUTHORIZED};
use crate::harness::{Client, Server, failure};
use crate::http::{Api, connect};

struct Issuer {
    key: KeyPair,
    jwks_uri: String,
}

impl Issuer {
    fn start() -> Self {
        let key = KeyPair::generate_for(&PKCS_ED25519).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let jwks_uri = format!("http://{}/keys", listener.local_addr().unwrap());
        let keys = json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(key.public_key_raw())}]});
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                write!(stream, "HTTP/1.0 200 OK\r\n\r\n{keys}").ok();
            }
        });
        Self { key, jwks_uri }
    }

    fn token(&self, user: &str, scope: &str) -> String {
        let exp = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
        let claims = json!({"sub": user, "aud": "rabbitmq", "exp": exp, "scope": scope});
        let signed =
            [json!({"alg": "EdDSA"}), claims].map(|it| BASE64.encode(it.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(self.key.sign(signed.as_bytes()).unwrap()))
    }
}

fn update_secret(token: &str) -> ConnectionUpdateSecret<'_> {
    ConnectionUpdateSecret { secret: LongBytes(token.as_bytes()), reason: b"" }
}

#[test]
fn token_alone_gives_rights_and_its_recording_replays_without_it() {
    let (issuer, directory) = (Issuer::start(), TempDir::new().unwrap());
    let recording = directory.path().join("a.rec");
    let server = Server::with_args(&[
        "--oauth-jwks-uri",
        &issuer.jwks_uri,
        "--record",
        recording.to_str().unwrap(),
    ]);
    // The stored user of that name may do anything.
    let first = issuer
        .token("guest", "rabbitmq.configure:%2F/jobs* rabbitmq.read:*/* rabbitmq.tag:management");
    let api = Api::no_one(&server).with(&format!("Authorization: Bearer {first}"));
    api.put("queues/%2F/jobs", json!({}));
    assert_eq!(api.send("GET /api/users", "").status, 401);

    let mut client = connect(&server, "", &first, "/");
    client.consume("jobs", true);
    let second = issuer.token("guest", "rabbitmq.configure:%2F/jobs*");
    client.send(update_secret(&second));
    assert_eq!(client.method().name(), "connection.update-secret-ok");
    assert_eq!(client.method().name(), "basic.cancel");
    client.send(update_secret(&Issuer::start().token("guest", "rabbitmq.read:*/*")));
    assert_eq!(client.close_code(), 530);
    drop(client);
    server.stop();

    let file = fs::read(recording).unwrap();
    for signature in [first, second].iter().map(|it| it.rsplit('.').next().unwrap().as_bytes()) {
        assert!(!file.windows(signature.len()).any(|it| it == signature));
    }
    assert_eq!(leveret_sim::replay(&file[..], false).unwrap().outcome.violation, None);
    assert_eq!(Extraction::of(&[file]).unwrap().best().1, Likeness::Same);
}

#[test]
fn token_is_the_password_of_an_mqtt_client() {
    let issuer = Issuer::start();
    let server = Server::with_args(&[LISTEN, "--oauth-jwks-uri", &issuer.jwks_uri]);
    let (address, scope) = (server.address_for("mqtt"), "rabbitmq.write:%2F/amq.topic/sensors.*");
    let mut client = Connect::new("a").user("", &issuer.token("app", scope)).open(address);
    assert_eq!(client.publish(0, "sensors/1", b""), NO_SUBSCRIBERS);
    assert_eq!(client.publish(0, "valves/1", b""), NOT_AUTHORIZED);
    assert_eq!(client.subscribe("sensors/1", 1), NOT_AUTHORIZED);
    assert_eq!(Api::guest(&server).get("connections")[0]["user"], "app");
    assert_ne!(
        Connect::new("b").user("", &Issuer::start().token("app", scope)).outcome(address),
        0
    );
}

#[test]
fn issuer_that_hangs_delays_no_password() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let server =
        Server::with_args(&["--oauth-issuer", &format!("http://{}", silent.local_addr().unwrap())]);
    let mut waiting = Client::connect(server.address());
    waiting.log_in("", &Issuer::start().token("app", "rabbitmq.read:*/*"));
    assert_eq!(Client::open(server.address()).declare("q"), 0);
    drop(silent);
    assert_eq!(waiting.close_code(), 403);
    server.log_line("the issuer cannot be asked");
}

#[test]
fn keys_come_over_plain_http_only_from_this_machine() {
    assert!(
        failure(&["config", "--oauth-issuer", "http://issuer.invalid"])
            .contains("not an https URL")
    );
}
