//! A relay in front of a broker's AMQP port, which changes or holds back what passes.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

/// It gets what was read, whether that is from the client, and how much came that way before. It
/// returns whether to pass it on.
type Filter = fn(&mut [u8], bool, usize) -> bool;

pub fn relay(broker: SocketAddr, filter: Filter) -> SocketAddr {
    let pass = move |mut from: TcpStream, mut to: TcpStream, is_from_client| -> io::Result<()> {
        to.set_nodelay(true)?;
        let (mut buffer, mut before) = (vec![0; 1 << 16], 0);
        while let count @ 1.. = from.read(&mut buffer).unwrap_or(0) {
            if filter(&mut buffer[..count], is_from_client, before) {
                to.write_all(&buffer[..count])?;
            }
            before += count;
        }
        to.shutdown(Shutdown::Both)
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(broker).unwrap();
            let copies = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || pass(copies.0, copies.1, true));
            thread::spawn(move || pass(server, client, false));
        }
    });
    address
}

/// The two have the same length.
pub fn replace(bytes: &mut [u8], old: &str, new: &str) {
    while let Some(at) = bytes.windows(old.len()).position(|it| it == old.as_bytes()) {
        bytes[at..][..old.len()].copy_from_slice(new.as_bytes());
    }
}

/// A relay that misspells the name of the shovel's extension in each side's handshake.
pub fn hide_extension(broker: SocketAddr) -> SocketAddr {
    relay(broker, |bytes, _, _| {
        replace(bytes, "\x0eleveret.shovel", "\x0e_everet.shovel");
        true
    })
}
