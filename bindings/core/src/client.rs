//! A client that connects when it is first used, and its operations.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use leasehold::{Builder, Credentials};

use crate::connection::Connection;
use crate::fork::{NotInherited, PerProcess};
use crate::{Error, Lock, Operation, Options, Outcome, invalid, locked};

/// A client that starts no thread and does no I/O until it is used.
///
/// The first operation connects, and so does the next after a failed attempt or a fork. Once connected, it reconnects
/// by itself. It closes when it and its holds and operations have been dropped.
pub struct Client {
    builder: Builder,
    /// Not behind a mutex, which a fork could leave locked.
    credentials: Option<Arc<ArcSwap<Credentials>>>,
    state: PerProcess<Mutex<State>>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    closed: bool,
}

impl Client {
    /// Checks the address and the options.
    pub fn new(address: &str, options: Options) -> Result<Self, Error> {
        let credentials = options.credentials()?.map(|first| Arc::new(ArcSwap::from_pointee(first)));
        let mut builder = options.builder(address)?;
        if let Some(latest) = credentials.clone() {
            builder = builder.credentials(move || std::future::ready(Ok::<_, Infallible>((**latest.load()).clone())));
        }
        builder.check()?;
        Ok(Self { builder, credentials, state: PerProcess::default() })
    }

    /// Replaces the credentials for connections that are opened from now on, for services that rotate them.
    pub fn set_credentials(&self, username: &str, password: &str) -> Result<(), Error> {
        let latest = self.credentials.as_ref().ok_or_else(|| {
            invalid("only credentials that were given as options can be replaced; give `username` and `password`")
        })?;
        latest.store(Arc::new(Credentials::new(username, password)));
        Ok(())
    }

    /// Connects, unless that has been done, and gives [`Outcome::Done`]. See [`Builder::wait_out_grace`].
    pub fn connect(&self, wait_out_grace: bool) -> Operation {
        let connection = self.connection(wait_out_grace);
        Operation::new(async move { connection?.client().await.map(|_| Outcome::Done) })
    }

    /// Gives [`Outcome::Held`] or [`Outcome::Busy`]. A `wait` of zero is one attempt, and [`Duration::MAX`] has no end.
    ///
    /// A job that is not due gives [`Outcome::Done`]. Connecting counts towards `wait`, but is not cut short by it.
    pub fn acquire(&self, lock: Lock, wait: Duration) -> Operation {
        let connection = self.connection(false);
        Operation::new(async move { lock.acquire(connection?, wait).await })
    }

    /// Makes a reservation end `time` from now, and gives [`Outcome::Done`].
    pub fn extend_reservation(&self, name: String, token: u64, time: Duration) -> Operation {
        self.call(async move |client| {
            client.mutex(name).reservation(token.into()).extend(time).await.map(|()| Outcome::Done)
        })
    }

    /// Ends a reservation, and gives [`Outcome::Done`].
    pub fn release_reservation(&self, name: String, token: u64) -> Operation {
        self.call(async move |client| {
            client.mutex(name).reservation(token.into()).release().await.map(|()| Outcome::Done)
        })
    }

    /// Gives the JSON of a [`Status`](leasehold::Status).
    pub fn status(&self, name: String) -> Operation {
        self.call(async move |client| Outcome::json(&client.status(name).await?))
    }

    /// Gives the JSON of a [`Glance`](leasehold::Glance), which costs the same however many hold or wait.
    pub fn glance(&self, name: String) -> Operation {
        self.call(async move |client| Outcome::json(&client.glance(name).await?))
    }

    /// Tells the holders of `name` to stop, waits until they are gone, and gives the JSON of who they were.
    pub fn revoke(&self, name: String) -> Operation {
        self.call(async move |client| Outcome::json(&client.revoke(name).await?))
    }

    /// Gives the JSON of the present [`Leader`](leasehold::Leader), or `null`.
    pub fn leader(&self, name: String) -> Operation {
        self.call(async move |client| Outcome::json(&client.election(name).leader().await?))
    }

    /// Follows an election.
    pub fn observe(&self, name: String) -> Result<Observer, Error> {
        Ok(Observer { name, state: NotInherited::new((self.connection(false)?, Arc::default())) })
    }

    /// Ends every wait and releases every lock, also if the operation is dropped. That gives [`Outcome::Done`] once
    /// Redis has confirmed it, or has been silent for 2.5 s.
    pub fn close(&self) -> Operation {
        let mut state = locked(self.state.get());
        state.closed = true;
        let closing = state.connection.as_ref().map(|connection| connection.close());
        Operation::new(async move {
            futures_util::future::OptionFuture::from(closing).await;
            Ok(Outcome::Done)
        })
    }

    fn call<F>(&self, call: impl FnOnce(leasehold::Client) -> F + Send + 'static) -> Operation
    where
        F: Future<Output = Result<Outcome, Error>> + Send + 'static,
    {
        let connection = self.connection(false);
        Operation::new(async move { connection?.call(call).await })
    }

    fn connection(&self, wait_out_grace: bool) -> Result<Arc<Connection>, Error> {
        let mut state = locked(self.state.get());
        match &state.connection {
            _ if state.closed => Err(Error::Closed),
            Some(connection) if !connection.has_failed() => Ok(Arc::clone(connection)),
            _ => {
                let connection = Connection::open(self.builder.clone().wait_out_grace(wait_out_grace))?;
                Ok(Arc::clone(state.connection.insert(Arc::new(connection))))
            }
        }
    }
}

/// Made on first use, once there is a connection.
type Leaders = Arc<tokio::sync::Mutex<Option<leasehold::Observer>>>;

/// The leaders of one election.
pub struct Observer {
    name: String,
    state: NotInherited<(Arc<Connection>, Leaders)>,
}

impl Observer {
    /// Gives the JSON of the present [`Leader`](leasehold::Leader) or `null` at first, and then of each change.
    ///
    /// Cancelling the operation may skip a change, so drop the observer then, as after an error.
    pub fn next(&self) -> Operation {
        let (name, state) = (self.name.clone(), self.state.get().cloned());
        Operation::new(async move {
            let (connection, leaders) = state.ok_or(Error::Closed)?;
            let next = async move |client: leasehold::Client| {
                let mut leaders = leaders.lock().await;
                let leaders = leaders.get_or_insert_with(|| client.election(name).observe());
                leaders.next().await.unwrap_or(Err(Error::Closed))
            };
            Outcome::json(&connection.call(next).await?)
        })
    }
}
