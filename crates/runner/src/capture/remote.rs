//! Runs a closure inside the capture loop, once capture has passed the moment of the call.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rowtide_core::{Fence, Result};
use tokio::sync::{mpsc, oneshot};

use super::Capture;

/// Sends a call's result. The loop does so only when what the call wrote is durable.
pub type Reply = Box<dyn FnOnce()>;
type Call = Box<dyn FnOnce(&mut Capture) -> Result<Reply> + Send>;

#[derive(Clone)]
pub struct Remote {
    waiting: Weak<Mutex<Waiting>>,
}

/// What a call waits for. See [`Fence`].
#[derive(Clone, Copy)]
pub struct Wait {
    pub tables: bool,
    pub may_trail: bool,
}

impl Wait {
    /// Every change and all DDL so far.
    pub const ALL: Self = Self { tables: true, may_trail: false };
    pub const CHANGES: Self = Self { tables: false, may_trail: false };
    /// Enough for the steps of a scan before its last, since a later row from the log overwrites theirs.
    pub const READABLE: Self = Self { tables: false, may_trail: true };
}

/// The loop's end. Dropping it fails every call.
pub struct Calls {
    waiting: Arc<Mutex<Waiting>>,
}

struct Waiting {
    calls: HashMap<u64, Call>,
    last_id: u64,
    fences: mpsc::UnboundedSender<Fence>,
}

impl Remote {
    pub fn new() -> (Self, Calls, mpsc::UnboundedReceiver<Fence>) {
        let (fences, receiver) = mpsc::unbounded_channel();
        let waiting = Arc::new(Mutex::new(Waiting { calls: HashMap::new(), last_id: 0, fences }));
        (Self { waiting: Arc::downgrade(&waiting) }, Calls { waiting }, receiver)
    }

    pub fn is_open(&self) -> bool {
        self.waiting.strong_count() > 0
    }

    /// Asks for the fence at once. The closure runs between transactions, and an error from it ends the session.
    /// `None` if the session ended first.
    pub fn call<T: Send + 'static, F: FnOnce(&mut Capture) -> Result<T> + Send + 'static>(
        &self,
        Wait { tables, may_trail }: Wait,
        work: F,
    ) -> impl Future<Output = Option<T>> + Send + use<T, F> {
        let (sender, result) = oneshot::channel();
        if let Some(waiting) = self.waiting.upgrade() {
            let call: Call = Box::new(move |capture| {
                let value = work(capture)?;
                Ok(Box::new(move || drop(sender.send(value))))
            });
            let mut waiting = waiting.lock();
            waiting.last_id += 1;
            let id = waiting.last_id;
            waiting.calls.insert(id, call);
            // A source that has stopped listening is about to end the session.
            waiting.fences.send(Fence { id, tables, may_trail }).ok();
        }
        async { result.await.ok() }
    }
}

impl Calls {
    pub fn run(&self, fence: u64, capture: &mut Capture) -> Result<Reply> {
        let call = self.waiting.lock().calls.remove(&fence).expect("a source answers each fence once");
        call(capture)
    }
}
