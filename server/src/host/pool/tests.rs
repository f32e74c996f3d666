//! The hand-over between the loop and a thread, in the interleavings that `shuttle` finds. A wake-up
//! that is lost shows as a deadlock.

use std::sync::Arc;

use leveret_core::ConnectionId;
use shuttle::scheduler::RandomScheduler;
use shuttle::sync::atomic::{AtomicUsize, Ordering};
use shuttle::sync::{Condvar, Mutex};
use shuttle::{Runner, thread};

use super::channel::{Batch, Channel, Wake};
use super::protocol::*;

const CONNECTION: ConnectionId = ConnectionId(7);

/// Like a poll with a waker: a wake-up that comes first ends the next sleep.
#[derive(Clone, Default)]
struct Sleeper(Arc<(Mutex<bool>, Condvar)>);

impl Sleeper {
    fn waker(&self) -> Wake {
        let Self(shared) = self.clone();
        Box::new(move || {
            *shared.0.lock().unwrap() = true;
            shared.1.notify_one();
        })
    }

    fn sleep(&self) {
        let (is_woken, signal) = &*self.0;
        *signal.wait_while(is_woken.lock().unwrap(), |it| !*it).unwrap() = false;
    }
}

type End<Out, In> = (Channel<Out, In>, Sleeper);

fn ends<A, B>() -> (End<A, B>, End<B, A>) {
    let (first, second) = (Sleeper::default(), Sleeper::default());
    let channels = Channel::pair(first.waker(), second.waker());
    ((channels.0, first), (channels.1, second))
}

fn check_many(test: fn()) {
    Runner::new(RandomScheduler::new_from_seed(1, 300), Default::default()).run(test);
}

#[test]
fn messages_arrive_in_order_with_their_bytes_in_every_interleaving() {
    let test = || {
        let ((mut sender, _), (receiver, sleeper)) = ends::<u8, ()>();
        thread::spawn(move || {
            sender.send_quietly(0);
            sender.flush();
            for number in [1, 2] {
                sender.send_with(|bytes| {
                    bytes.resize(bytes.len() + usize::from(number), number);
                    number
                });
                sender.flush();
            }
        });
        let (mut batch, mut all) = (Batch::default(), Vec::new());
        while all.len() < 3 {
            sleeper.sleep();
            receiver.receive(&mut batch);
            all.extend(batch.drain().map(|(number, bytes)| (number, bytes.to_vec())));
        }
        assert_eq!(all, [(0, vec![]), (1, vec![1]), (2, vec![2, 2])]);
    };
    shuttle::check_dfs(test, None);
}

#[test]
fn only_the_first_urgent_batch_wakes_a_thread_that_has_not_looked() {
    let test = || {
        let wakes = Arc::new(AtomicUsize::new(0));
        let counter = wakes.clone();
        let wake = Box::new(move || _ = counter.fetch_add(1, Ordering::SeqCst));
        let (mut sender, receiver) = Channel::<(), ()>::pair(Box::new(|| ()), wake);
        let mut wakes_after = |send: fn(&mut Channel<(), ()>, ())| {
            send(&mut sender, ());
            sender.flush();
            wakes.load(Ordering::SeqCst)
        };
        assert_eq!(wakes_after(Channel::send_quietly), 0);
        assert_eq!([wakes_after(Channel::send), wakes_after(Channel::send)], [1, 1]);
        receiver.receive(&mut Batch::default());
        assert_eq!(wakes_after(Channel::send), 2);
    };
    shuttle::check_dfs(test, None);
}

#[test]
fn input_stays_within_its_window_and_all_arrives() {
    const TOTAL_BYTES: usize = 3 * INPUT_WINDOW_BYTES;
    check_many(|| {
        let ((mut channel, sleeper), (mut other_end, other_sleeper)) = ends::<Command, Report>();
        let read = Arc::new(AtomicUsize::new(0));
        let read_bytes = read.clone();
        thread::spawn(move || {
            let (mut room_bytes, mut commands) = (INPUT_WINDOW_BYTES, Batch::default());
            while let left_bytes @ 1.. = TOTAL_BYTES - read_bytes.load(Ordering::SeqCst) {
                match left_bytes.min(room_bytes).min(100_000) {
                    0 => other_sleeper.sleep(),
                    len => {
                        room_bytes -= len;
                        read_bytes.fetch_add(len, Ordering::SeqCst);
                        other_end.send_with(|bytes| {
                            bytes.extend_from_slice(&vec![0; len]);
                            Report::Received(CONNECTION)
                        });
                        other_end.flush();
                    }
                }
                other_end.receive(&mut commands);
                for (command, _) in commands.drain() {
                    let Command::Handled(bytes) = command else { unreachable!() };
                    room_bytes += bytes;
                }
            }
        });
        let (mut handled, mut handled_bytes) = (HandledInput::default(), 0);
        let mut reports = Batch::default();
        while handled_bytes < TOTAL_BYTES {
            sleeper.sleep();
            channel.receive(&mut reports);
            for (_, bytes) in reports.drain() {
                assert!(read.load(Ordering::SeqCst) - handled_bytes <= INPUT_WINDOW_BYTES);
                handled_bytes += bytes.len();
                handled.add(bytes.len(), &mut channel);
            }
            channel.flush();
        }
    });
}

/// The first piece fills the window exactly, so its report is quiet, and the next finds no room.
#[test]
fn output_stays_within_its_window_and_all_arrives() {
    const PIECES: [&[u8]; 4] = [b"0123", b"4", b"56789abcde", b"f"];
    const LIMIT_BYTES: usize = 4;
    check_many(|| {
        let ((mut channel, sleeper), (mut other_end, other_sleeper)) = ends::<Command, Report>();
        let socket = thread::spawn(move || {
            let (mut written, mut commands) = (Vec::new(), Batch::default());
            while written.len() < PIECES.concat().len() {
                other_sleeper.sleep();
                other_end.receive(&mut commands);
                let before_bytes = written.len();
                for (command, bytes) in commands.drain() {
                    let Command::Write { has_more, .. } = command else { unreachable!() };
                    written.extend_from_slice(bytes);
                    report_written(CONNECTION, bytes.len(), has_more, &mut other_end);
                }
                assert!(written.len() - before_bytes <= LIMIT_BYTES);
                other_end.flush();
            }
            written
        });
        let (mut window, mut reports) = (OutputWindow::default(), Batch::default());
        for mut piece in PIECES {
            while !piece.is_empty() {
                if window.is_full {
                    sleeper.sleep();
                }
                channel.receive(&mut reports);
                for (report, _) in reports.drain() {
                    let Report::Written(_, bytes) = report else { unreachable!() };
                    window.note_written(bytes);
                }
                let output = [piece].into_iter();
                piece = &piece[window.write(CONNECTION, output, LIMIT_BYTES, &mut channel)..];
                channel.flush();
            }
        }
        assert_eq!(socket.join().unwrap(), PIECES.concat());
    });
}
