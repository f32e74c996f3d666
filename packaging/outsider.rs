//! Uses both crates as a stranger would, and expects the same greeting from each.

use std::io::{Read, Write};
use std::net::TcpStream;

use leveret_core::{Config, ConnectionId, Input, Now};

const HELLO: &[u8] = b"AMQP\x00\x00\x09\x01";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut core = leveret_core::Broker::new(Config::default(), [0; 32]);
    let connection = ConnectionId(1);
    core.handle(Now::default(), Input::Opened { connection, peer: "127.0.0.1:1".parse()? });
    core.handle(Now::default(), Input::Received { connection, bytes: HELLO });
    let by_hand: Vec<u8> = core.output(connection).flatten().copied().collect();
    assert_eq!(by_hand[7..11], [0, 10, 0, 10], "connection.start");

    let broker = leveret::Broker::start()?;
    let mut socket = TcpStream::connect(broker.address())?;
    socket.write_all(HELLO)?;
    let mut over_tcp = vec![0; by_hand.len()];
    socket.read_exact(&mut over_tcp)?;
    assert_eq!(over_tcp, by_hand);
    println!("both greet with the same {} bytes", by_hand.len());
    Ok(())
}
