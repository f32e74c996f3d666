//! A proxy in front of the API, which loses an answer or stands in for a broker with fewer routes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::harness::Shell;
use crate::http::Api;

/// What becomes of a request.
pub enum Fate {
    Passed,
    /// The broker acts on it, and the client gets nothing.
    AnswerLost,
    Answered(u16, &'static str),
    AnsweredWith(serde_json::Value),
}

/// Returns the option that sends a command through it. `decide` gets such as `POST /api/…`, before the broker.
pub fn relay(shell: &Shell, mut decide: impl FnMut(&str) -> Fate + Send + 'static) -> String {
    let (listener, api) = (TcpListener::bind("127.0.0.1:0").unwrap(), Api::guest(&shell.server));
    let option = format!("--api http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = stream.unwrap();
            let (request, body) = read_request(&stream);
            let (status, body) = match decide(&request) {
                Fate::Answered(status, body) => (status, body.to_owned()),
                Fate::AnsweredWith(json) => (200, json.to_string()),
                fate => match (api.send(&request, body), fate) {
                    (_, Fate::AnswerLost) => continue,
                    (reply, _) => (reply.status, reply.body),
                },
            };
            let head = format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length");
            write!(stream, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
        }
    });
    option
}

fn read_request(stream: &TcpStream) -> (String, Vec<u8>) {
    let mut reader = BufReader::new(stream);
    let head = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    (head[0].trim_end_matches(" HTTP/1.1").into(), body)
}

/// Loses the answer to the `number`th request that ends in `verb`.
pub fn losing(shell: &Shell, verb: &'static str, number: usize) -> String {
    let mut seen = 0;
    relay(shell, move |request| {
        seen += usize::from(request.ends_with(verb));
        if request.ends_with(verb) && seen == number { Fate::AnswerLost } else { Fate::Passed }
    })
}
