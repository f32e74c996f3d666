//! Reading a request for a WebSocket, and wording its answer.

use axum::extract::Request;
use axum::http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use tungstenite::handshake::derive_accept_key;

use crate::host_stats::Dialect;
use crate::http::error::{Error, Result};

const VERSION: &str = "13";
const KEY_BYTES: usize = 16;
/// As in LavinMQ, every other path is for AMQP.
const MQTT_PATHS: [&str; 2] = ["/mqtt", "/ws/mqtt"];

pub(super) struct Handshake {
    pub dialect: Dialect,
    subprotocol: Option<String>,
    accept: String,
}

pub(in crate::http) fn is_asked_for(request: &Request) -> bool {
    tokens(request, UPGRADE).any(|it| it.eq_ignore_ascii_case("websocket"))
}

impl Handshake {
    pub fn read(request: &Request) -> Result<Self> {
        let headers = request.headers();
        if request.method() != Method::GET
            || request.version() != Version::HTTP_11
            || !tokens(request, CONNECTION).any(|it| it.eq_ignore_ascii_case("upgrade"))
        {
            let reason = "a WebSocket begins with a GET in HTTP/1.1 that has `Connection: upgrade`";
            return Err(Error::invalid(reason));
        } else if headers.get(SEC_WEBSOCKET_VERSION).is_none_or(|it| it != VERSION) {
            let reason = format!("Sec-WebSocket-Version must be {VERSION}");
            return Err(Error::new(StatusCode::UPGRADE_REQUIRED, reason));
        }
        let key = (headers.get(SEC_WEBSOCKET_KEY))
            .filter(|key| BASE64_STANDARD.decode(key).is_ok_and(|it| it.len() == KEY_BYTES))
            .ok_or_else(|| Error::invalid("Sec-WebSocket-Key must be 16 bytes in Base64"))?;
        let offered = || tokens(request, SEC_WEBSOCKET_PROTOCOL);
        let subprotocol = offered().find(|it| begins_with(it, "amqp") || begins_with(it, "mqtt"));
        let is_mqtt = match subprotocol {
            Some(name) => begins_with(name, "mqtt"),
            None if offered().next().is_none() => MQTT_PATHS.contains(&request.uri().path()),
            None => return Err(Error::invalid("the subprotocol must be amqp or mqtt")),
        };
        let accept = derive_accept_key(key.as_bytes());
        let dialect = if is_mqtt { Dialect::Mqtt } else { Dialect::Amqp };
        Ok(Self { dialect, subprotocol: subprotocol.map(Into::into), accept })
    }

    pub fn accept(self) -> Response {
        let always =
            [(CONNECTION, "Upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_ACCEPT, &self.accept)];
        let subprotocol = self.subprotocol.map(|it| [(SEC_WEBSOCKET_PROTOCOL, it)]);
        (StatusCode::SWITCHING_PROTOCOLS, always, subprotocol, ()).into_response()
    }
}

pub(super) fn refuse(error: Error) -> Response {
    ([(SEC_WEBSOCKET_VERSION, VERSION), (CONNECTION, "close")], error).into_response()
}

/// The items of a header that is a list, and may be repeated.
fn tokens(request: &Request, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = request.headers().get_all(name).iter().flat_map(HeaderValue::to_str);
    values.flat_map(|it| it.split(',')).map(str::trim).filter(|it| !it.is_empty())
}

fn begins_with(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|it| it.eq_ignore_ascii_case(prefix))
}
