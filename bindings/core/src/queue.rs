//! Many operations behind one file descriptor.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Poll, Wake, Waker};

use foldhash::HashMap;

use crate::fork::NotInherited;
use crate::{Error, Operation, Outcome, exhausted, locked};

static IN_USE: AtomicBool = AtomicBool::new(false);

/// Operations under ids that the caller chooses and never reuses. Any thread may call any method.
///
/// Each operation ends exactly once: in [`start`](Self::start), in [`drain`](Self::drain), or in a
/// [`cancel`](Self::cancel) that returns true. A forked child needs a queue of its own.
pub struct Queue {
    reader: PipeReader,
    state: NotInherited<State>,
}

struct State {
    tasks: Mutex<HashMap<u64, Arc<Task>>>,
    news: Arc<News>,
}

struct Task {
    waker: Waker,
    /// `None` once it has ended.
    operation: Mutex<Option<Operation>>,
}

/// The ids of the operations that can go on. The pipe has one byte while there are any.
struct News {
    ids: Mutex<Vec<u64>>,
    writer: PipeWriter,
    /// Keeps a write from raising `SIGPIPE` after the queue is gone.
    _reader: PipeReader,
    arrived: Condvar,
}

impl News {
    fn push(&self, id: u64) {
        let mut ids = locked(&self.ids);
        ids.push(id);
        let is_first = ids.len() == 1;
        drop(ids);
        if is_first {
            let _ = (&self.writer).write_all(&[0]);
            self.arrived.notify_all();
        }
    }
}

struct Wakeup(Arc<News>, u64);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.push(self.1);
    }
}

impl Queue {
    /// An empty queue.
    pub fn new() -> Result<Self, Error> {
        IN_USE.store(true, Ordering::Relaxed);
        let (reader, writer) = std::io::pipe().map_err(exhausted)?;
        let _reader = reader.try_clone().map_err(exhausted)?;
        let news = Arc::new(News { ids: Mutex::default(), writer, _reader, arrived: Condvar::new() });
        Ok(Self { reader, state: NotInherited::new(State { tasks: Mutex::default(), news }) })
    }

    /// Whether this process has ever made one.
    pub(crate) fn is_in_use() -> bool {
        IN_USE.load(Ordering::Relaxed)
    }

    /// Begins `operation` on this thread, without blocking, and returns its result if it has one at once.
    ///
    /// Otherwise another thread may drain the result before this call returns, so be ready for `id` first.
    pub fn start(&self, id: u64, operation: Operation) -> Option<Result<Outcome, Error>> {
        let Some(state) = self.state.get() else { return Some(Err(Error::Closed)) };
        let waker = Waker::from(Arc::new(Wakeup(Arc::clone(&state.news), id)));
        let task = Arc::new(Task { waker, operation: Mutex::new(Some(operation)) });
        locked(&state.tasks).insert(id, Arc::clone(&task));
        state.advance(id, &task)
    }

    /// Cancels an operation. False means that it has ended, and whoever got its result must dispose of that.
    pub fn cancel(&self, id: u64) -> bool {
        let task = self.state.get().and_then(|state| locked(&state.tasks).remove(&id));
        task.is_some_and(|task| locked(&task.operation).take().is_some())
    }

    /// The operations that have ended since the last call, which may be none. It does not wait.
    pub fn drain(&self) -> Vec<(u64, Result<Outcome, Error>)> {
        let Some(state) = self.state.get() else { return Vec::new() };
        let ids = std::mem::take(&mut *locked(&state.news.ids));
        if !ids.is_empty() {
            let _ = (&self.reader).read_exact(&mut [0]);
        }
        let advance = |id| {
            let task = locked(&state.tasks).get(&id).cloned()?;
            Some((id, state.advance(id, &task)?))
        };
        ids.into_iter().filter_map(advance).collect()
    }

    /// Blocks until it is worth calling [`drain`](Self::drain), or until [`interrupt`](Self::interrupt).
    pub fn wait(&self) {
        let Some(State { news, .. }) = self.state.get() else { return };
        drop(news.arrived.wait_while(locked(&news.ids), |ids| ids.is_empty()).unwrap_or_else(PoisonError::into_inner));
    }

    /// Ends the present [`wait`](Self::wait), or else the next.
    pub fn interrupt(&self) {
        // An operation that is polled for no reason comes to no harm, so any id will do.
        self.state.get().inspect(|state| state.news.push(u64::MAX));
    }
}

impl AsFd for Queue {
    /// Readable while it is worth calling [`drain`](Self::drain), for an event loop to watch and never to read.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl State {
    fn advance(&self, id: u64, task: &Task) -> Option<Result<Outcome, Error>> {
        let mut operation = locked(&task.operation);
        let Poll::Ready(result) = operation.as_mut()?.poll(&task.waker) else { return None };
        *operation = None;
        drop(operation);
        locked(&self.tasks).remove(&id);
        Some(result)
    }
}
