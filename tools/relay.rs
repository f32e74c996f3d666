//! The most that a broker could do on this machine's loopback: pass bytes on without looking.
//!
//!     relay rate SIZE SECONDS         messages of SIZE bytes, as fast as they go
//!     relay latency SIZE SECONDS RATE one at a time, RATE a second
//!
//! As in `leveret bench`, one thread sends and receives, writes and checks every byte, and stays
//! awake while a message is on its way. It prints the same JSON fields. `tools/compare` builds it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{env, thread};

const WRITE_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 512 << 10;
const BACKLOG_BYTES: usize = 16 << 20;
const PERIOD_BYTES: usize = 4093;
const SLEEP_SLACK: Duration = Duration::from_micros(300);

struct Client {
    producer: TcpStream,
    consumer: TcpStream,
    /// Two periods of the bytes that the stream repeats.
    pattern: Vec<u8>,
    output: Vec<u8>,
    written: usize,
    input: Vec<u8>,
    sent_bytes: usize,
    received_bytes: usize,
}

/// A client's end that does not block, and the relay's end that does.
fn connection() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let ends = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    ends.0.set_nodelay(true)?;
    ends.1.set_nodelay(true)?;
    ends.0.set_nonblocking(true)?;
    Ok(ends)
}

fn or_nothing(outcome: io::Result<usize>) -> io::Result<usize> {
    outcome.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

impl Client {
    fn start() -> io::Result<Self> {
        let ((producer, mut from), (consumer, mut to)) = (connection()?, connection()?);
        thread::spawn(move || -> io::Result<()> {
            let mut buffer = vec![0; WRITE_BYTES];
            while let count @ 1.. = from.read(&mut buffer)? {
                to.write_all(&buffer[..count])?;
            }
            Ok(())
        });
        Ok(Self {
            producer,
            consumer,
            pattern: (0..2 * PERIOD_BYTES).map(|at| (at % PERIOD_BYTES) as u8).collect(),
            output: Vec::new(),
            written: 0,
            input: vec![0; READ_BYTES],
            sent_bytes: 0,
            received_bytes: 0,
        })
    }

    fn publish(&mut self, size_bytes: usize) {
        self.output.clear();
        self.written = 0;
        while self.output.len() < size_bytes {
            let len = PERIOD_BYTES.min(size_bytes - self.output.len());
            self.output.extend_from_slice(&self.pattern[self.sent_bytes % PERIOD_BYTES..][..len]);
            self.sent_bytes += len;
        }
    }

    /// Writes once and reads once.
    fn turn(&mut self) -> io::Result<()> {
        if self.written < self.output.len() {
            self.written += or_nothing(self.producer.write(&self.output[self.written..]))?;
        }
        let count = or_nothing(self.consumer.read(&mut self.input))?;
        for part in self.input[..count].chunks(PERIOD_BYTES) {
            assert!(self.pattern[self.received_bytes % PERIOD_BYTES..].starts_with(part));
            self.received_bytes += part.len();
        }
        if count == 0 {
            thread::yield_now();
        }
        Ok(())
    }

    fn messages_per_second(mut self, size_bytes: usize, seconds: usize) -> io::Result<f64> {
        let start = Instant::now();
        while start.elapsed().as_secs() < seconds as u64 {
            let has_room = self.sent_bytes - self.received_bytes < BACKLOG_BYTES;
            if self.written == self.output.len() && has_room {
                self.publish(WRITE_BYTES);
            }
            self.turn()?;
        }
        Ok((self.received_bytes / size_bytes) as f64 / start.elapsed().as_secs_f64())
    }

    /// In rising order, each counted from when its message was due.
    fn latencies(mut self, size_bytes: usize, seconds: usize, rate: usize) -> io::Result<Vec<f64>> {
        let (start, mut latencies) = (Instant::now(), Vec::new());
        for number in 0..seconds * rate {
            let due = start + Duration::from_secs_f64(number as f64 / rate as f64);
            thread::sleep(due.saturating_duration_since(Instant::now() + SLEEP_SLACK));
            while Instant::now() < due {
                thread::yield_now();
            }
            self.publish(size_bytes);
            while self.received_bytes < self.sent_bytes {
                self.turn()?;
            }
            latencies.push(due.elapsed().as_secs_f64());
        }
        latencies.sort_by(f64::total_cmp);
        Ok(latencies)
    }
}

fn main() -> io::Result<()> {
    let numbers: Result<Vec<usize>, _> = env::args().skip(2).map(|it| it.parse()).collect();
    match (env::args().nth(1).as_deref(), numbers.as_deref()) {
        (Some("rate"), Ok(&[size_bytes @ (1..), seconds])) => {
            let rate = Client::start()?.messages_per_second(size_bytes, seconds)?;
            println!(r#"{{"messages_per_second":{rate}}}"#);
        }
        (Some("latency"), Ok(&[size_bytes, seconds @ (1..), rate @ (1..)])) => {
            let all = Client::start()?.latencies(size_bytes, seconds, rate)?;
            let [p50, p99] = [50, 99].map(|percent| all[all.len() * percent / 100]);
            println!(r#"{{"delivery_latency_seconds":{{"p50":{p50},"p99":{p99}}}}}"#);
        }
        _ => return Err(io::Error::other("usage: relay rate|latency SIZE SECONDS [RATE]")),
    }
    Ok(())
}
