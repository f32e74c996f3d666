//! The time from starting a broker to a client's `connection.open-ok`.
//!
//! `cargo bench --bench start` times the embedded broker and the program. `-- PORT COMMAND…` times
//! any command that makes a broker listen on that loopback port, once.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use leveret::{Broker, SocketClient};
use leveret_core::client::{Event, Options};

const ROUNDS: usize = 200;

fn main() {
    let args: Vec<String> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [port, program, args @ ..] = &args[..] {
        return time_command(port.parse().unwrap(), Command::new(program).args(args));
    }
    let scratch = tempfile::tempdir().unwrap();
    let directory = |kind, round| scratch.path().join(format!("{kind}-{round}"));
    report("embedded, in memory", |_| time_embedded(Broker::builder()));
    report("embedded, new directory", |round| {
        time_embedded(Broker::builder().data_dir(directory("embedded", round)))
    });
    report("program, in memory", |_| time_program(&["--in-memory"]));
    report("program, new directory", |round| {
        time_program(&["--data-dir", directory("program", round).to_str().unwrap()])
    });
}

fn report(name: &str, time: impl FnMut(usize) -> Duration) {
    let mut times: Vec<_> = (0..ROUNDS).map(time).collect();
    times.sort();
    println!(
        "{name:24} median {:.2?}, 99th percentile {:.2?}",
        times[ROUNDS / 2],
        times[ROUNDS * 99 / 100]
    );
}

fn time_embedded(builder: leveret::Builder) -> Duration {
    let start = Instant::now();
    let broker = builder.start().unwrap();
    shake_hands(TcpStream::connect(broker.address()).unwrap());
    start.elapsed()
}

fn time_program(flags: &[&str]) -> Duration {
    let start = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    command.args(["--listen", "127.0.0.1:0"]).args(flags);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ready: serde_json::Value = serde_json::from_str(&line).unwrap();
    let port = ready["amqp_port"].as_u64().unwrap() as u16;
    shake_hands(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap());
    let time = start.elapsed();
    child.kill().unwrap();
    child.wait().unwrap();
    time
}

fn time_command(port: u16, command: &mut Command) {
    let (start, address) = (Instant::now(), SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let mut child = command.spawn().unwrap();
    loop {
        match TcpStream::connect(address) {
            Ok(stream) => break shake_hands(stream),
            Err(_) => thread::sleep(Duration::from_millis(5)),
        }
        assert!(start.elapsed().as_secs() < 120, "nothing listens on {address}");
    }
    println!("{:.2?}", start.elapsed());
    child.wait().unwrap();
}

fn shake_hands(stream: TcpStream) {
    let mut client = SocketClient::new(stream, Options::default());
    for expected in ["connection.start", "connection.tune", "connection.open-ok"] {
        let event = client.wait_for_event().unwrap();
        assert!(
            matches!(event, Event::Method { method, .. } if method.name() == expected),
            "{event:?}"
        );
    }
}
