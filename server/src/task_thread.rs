//! A thread that runs tokio's tasks.

use std::io;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// They only look up names. One that hangs for a dead peer must not hold up the others.
const MAX_LOOKUP_THREADS: usize = 64;

/// Dropping it ends the tasks and the thread.
pub(crate) struct TaskThread {
    handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl TaskThread {
    pub fn start(name: &str) -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_LOOKUP_THREADS)
            .thread_name("lookup")
            .build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, running: Some((stop, thread)) })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for TaskThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A thread that panicked has said so itself.
            _ = thread.join();
        }
    }
}
