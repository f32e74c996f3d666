//! The HTTP API and access control. `tests/management` drives the same API with a real client.

mod amqp_rights;
mod bad_requests;
mod definitions;
mod discards;
mod lists;
mod locality;
mod messages;
mod route_rights;
mod search;
mod tools;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Client, Server, TIMEOUT, login};

/// An HTTP/1.0 client, which sends exactly what it is given.
#[derive(Clone)]
pub struct Api {
    address: SocketAddr,
    host: String,
    headers: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Api {
    pub fn guest(server: &Server) -> Self {
        Self::user(server, "guest", "guest")
    }

    pub fn user(server: &Server, name: &str, password: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{name}:{password}"));
        Self::no_one(server).with(&format!("Authorization: Basic {pair}"))
    }

    pub fn no_one(server: &Server) -> Self {
        Self::at(server.http_address())
    }

    /// For a broker that is no [`Server`]. It has no login.
    pub fn at(address: SocketAddr) -> Self {
        Self { address, host: address.to_string(), headers: String::new() }
    }

    /// Sends this as `Host`, in place of the address.
    pub fn with_host(&self, host: &str) -> Self {
        Self { host: host.into(), ..self.clone() }
    }

    pub fn with(&self, header: &str) -> Self {
        Self { headers: format!("{}{header}\r\n", self.headers), ..self.clone() }
    }

    /// Sends the head of a request such as `GET /api/queues`.
    pub fn start(&self, request: &str, body_bytes: usize) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let Self { host, headers, .. } = self;
        let head = format!(
            "{request} HTTP/1.0\r\nHost: {host}\r\n{headers}Content-Length: {body_bytes}\r\n\r\n"
        );
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    pub fn send(&self, request: &str, body: impl AsRef<[u8]>) -> Reply {
        let mut stream = self.start(request, body.as_ref().len());
        // A refusal need not wait for the body.
        stream.write_all(body.as_ref()).ok();
        Reply::read(stream)
    }

    /// For a request that must succeed.
    #[track_caller]
    pub fn call(&self, request: &str, body: Value) -> Value {
        let reply = self.send(request, body.to_string());
        assert!(reply.status < 300, "{request}: {reply:?}");
        reply.json()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET /api/{path}"), json!({}))
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) {
        self.call(&format!("PUT /api/{path}"), body);
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.call(&format!("POST /api/{path}"), body)
    }
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // A body that the broker left unread makes it reset the connection, after the answer.
        let outcome = stream.read_to_end(&mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{outcome:?}"));
        Self { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    pub fn json(&self) -> Value {
        if self.body.is_empty() { Value::Null } else { serde_json::from_str(&self.body).unwrap() }
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, reason: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert!(self.json()["reason"].as_str().unwrap().contains(reason), "{self:?}");
    }
}

/// One field of each item of a list.
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A client with an open channel.
pub fn connect(server: &Server, user: &str, password: &str, vhost: &str) -> Client {
    Client::open_with(server.address(), login(user, password, vhost))
}
