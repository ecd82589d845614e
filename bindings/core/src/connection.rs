//! A client's thread. It connects once, does the I/O, and releases everything before it ends.

use std::sync::LazyLock;

use futures_util::FutureExt;
use futures_util::future::Shared;
use leasehold::Builder;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::fork::PerProcess;
use crate::{Error, Operation, Outcome, exhausted};

/// The threads of all clients, including those that were dropped and are still releasing.
#[derive(Default)]
struct Threads {
    stop: CancellationToken,
    running: TaskTracker,
}

static THREADS: LazyLock<PerProcess<Threads>> = LazyLock::new(PerProcess::default);

/// Closes every client of this process for good, as it exits. The operation ends as [`Client::close`] does.
///
/// [`Client::close`]: crate::Client::close
pub fn close_all() -> Operation {
    let threads = THREADS.get();
    threads.stop.cancel();
    threads.running.close();
    Operation::new(threads.running.wait().map(|()| Ok(Outcome::Done)))
}

/// Dropping it closes it, without waiting.
pub(crate) struct Connection {
    runtime: Handle,
    connected: Shared<oneshot::Receiver<Result<leasehold::Client, Error>>>,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Connection {
    pub fn open(builder: Builder) -> Result<Self, Error> {
        let threads = THREADS.get();
        let runtime = runtime::Builder::new_current_thread().enable_all().build().map_err(exhausted)?;
        let (report, connected) = oneshot::channel();
        let connection = Self {
            runtime: runtime.handle().clone(),
            connected: connected.shared(),
            stop: threads.stop.child_token(),
            ended: CancellationToken::new(),
        };
        let (stop, alive) = (connection.stop.clone(), (connection.ended.clone().drop_guard(), threads.running.token()));
        let run = move || {
            runtime.block_on(serve(builder, report, stop));
            // A lookup of a host name cannot be stopped, and is not waited for.
            runtime.shutdown_background();
            drop(alive);
        };
        std::thread::Builder::new().name("leasehold".into()).spawn(run).map_err(exhausted)?;
        Ok(connection)
    }

    pub fn has_failed(&self) -> bool {
        let failed = |result: &Result<_, _>| matches!(result, Ok(Err(_)));
        // Only polling shows a result that nobody stayed to hear.
        self.connected.peek().map_or_else(|| self.connected.clone().now_or_never().as_ref().is_some_and(failed), failed)
    }

    pub async fn client(&self) -> Result<leasehold::Client, Error> {
        self.connected.clone().await.unwrap_or(Err(Error::Closed))
    }

    /// Runs work that needs timers on this thread, until the future is dropped. Plain acquiring and releasing need none.
    pub async fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        AbortOnDropHandle::new(self.runtime.spawn(work)).await.unwrap_or(Err(Error::Closed))
    }

    /// Like [`spawn`](Self::spawn), for a call of the client.
    pub async fn call<T: Send + 'static, F>(&self, call: impl FnOnce(leasehold::Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.spawn(call(self.client().await?)).await
    }

    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.stop.cancel();
        self.ended.clone().cancelled_owned()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn serve(builder: Builder, report: oneshot::Sender<Result<leasehold::Client, Error>>, stop: CancellationToken) {
    let Some(connected) = stop.run_until_cancelled(builder.connect()).await else { return };
    let _ = report.send(connected.clone());
    if let Ok(client) = connected {
        stop.cancelled().await;
        client.close().await;
    }
}
