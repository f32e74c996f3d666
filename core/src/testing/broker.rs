//! What a test can do to the broker as its operator.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::mem;

use super::client::TestClient;
use super::disk::Disk;
use super::host::Host;
use crate::manage::{Actor, Answer, Refusal, Request};
use crate::{Config, Event, Failure, Input, RequestId, StorageConfig, Usage};

pub(crate) struct TestBroker(Rc<RefCell<Host>>);

impl TestBroker {
    /// A broker with storage and the default settings.
    pub fn new() -> Self {
        Self::with(|_, _| ())
    }

    pub fn with(change: impl FnOnce(&mut Config, &mut StorageConfig)) -> Self {
        let (mut config, mut storage) = (Config::default(), StorageConfig::default());
        change(&mut config, &mut storage);
        config.storage = Some(storage);
        Self(Rc::new(RefCell::new(Host::new(config))))
    }

    pub fn connect(&self) -> TestClient {
        TestClient::new(Rc::clone(&self.0))
    }

    pub fn advance(&self, duration_ms: u64) {
        self.0.borrow_mut().advance(duration_ms);
    }

    /// Looks at the disk or changes it, and then lets the broker go on.
    pub fn disk<T>(&self, act: impl FnOnce(&mut Disk) -> T) -> T {
        let mut host = self.0.borrow_mut();
        let result = act(&mut host.disk);
        host.run();
        result
    }

    /// Drops every connection, and shuts down cleanly.
    pub fn stop(&self) {
        let mut host = self.0.borrow_mut();
        for connection in mem::take(&mut host.clients).into_keys() {
            host.handle(Input::Lost { connection });
        }
        host.handle(Input::Shutdown);
        host.run();
        assert_eq!(host.end, Some(Ok(())), "the broker stops cleanly");
    }

    /// Cuts the power, and starts a new broker `down_ms` later. Of each file's unsynced end,
    /// `kept_bytes` survive.
    pub fn power_cycle(&self, kept_bytes: usize, down_ms: u64) {
        let mut host = self.0.borrow_mut();
        host.disk.cut_power(kept_bytes);
        host.restart(down_ms);
    }

    /// Loses all that is not synced, and starts a new broker.
    pub fn crash(&self) {
        self.power_cycle(0, 0);
    }

    pub fn restart(&self) {
        self.stop();
        self.crash();
    }

    /// The log since the last start.
    pub fn events(&self) -> Vec<Event> {
        self.0.borrow().events.clone()
    }

    pub fn failure(&self) -> Option<Failure> {
        self.0.borrow().end.clone()?.err()
    }

    pub fn usage(&self) -> Usage {
        self.0.borrow().broker.usage()
    }

    /// Hands over a management request, and does none of the work that it leaves for later.
    pub fn submit(&self, id: u64, request: Request) {
        let (id, request) = (RequestId(id), request.into());
        self.0.borrow_mut().handle(Input::Manage { id, actor: Actor::Host, from: None, request });
    }

    /// The answer to a request, if it comes without time passing.
    pub fn answer(&self, id: u64) -> Option<Result<Answer, Refusal>> {
        let mut host = self.0.borrow_mut();
        host.run();
        host.answers.remove(&RequestId(id))
    }

    pub fn try_ask(&self, request: Request) -> Result<Answer, Refusal> {
        self.submit(u64::MAX, request);
        self.answer(u64::MAX).expect("the request is answered")
    }

    #[track_caller]
    pub fn ask(&self, request: Request) -> Answer {
        self.try_ask(request).unwrap()
    }
}
