//! Carries rounds to the witnesses. Each has a connection and a task of its own, so a silent one delays no round.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use super::connector::{pumping, within};
use super::opening::Opened;
use super::{Connector, Endpoint, Membership, Pump, Refusal, Report, Role, Round, cluster, refusal, sentinel};
use crate::Error;
use crate::engine::SlotRange;
use crate::settings::Topology;
use crate::time::Time;

/// With the number of its round.
type Answer = (u64, Endpoint, Result<Report, Error>);

pub(crate) struct WitnessPool {
    connector: Arc<Connector>,
    membership: Membership,
    rounds: u64,
    askers: BTreeMap<Endpoint, Asker>,
    sender: mpsc::UnboundedSender<Answer>,
    answers: mpsc::UnboundedReceiver<Answer>,
}

struct Asker {
    /// A round's number, and how long the witness has for it.
    questions: watch::Sender<(u64, Duration)>,
    task: AbortHandle,
}

impl Drop for Asker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl WitnessPool {
    pub fn new(connector: Arc<Connector>, grace: Option<Duration>) -> Self {
        let (sender, answers) = mpsc::unbounded_channel();
        let membership = Membership::new(connector.address.topology, connector.address.endpoints.clone(), grace);
        Self { connector, membership, rounds: 0, askers: BTreeMap::new(), sender, answers }
    }

    /// The primaries that a majority names.
    pub async fn round(&mut self, timeout: Duration) -> Result<Vec<SlotRange<Endpoint>>, Error> {
        let round = self.ask_all(timeout, false).await;
        let ranges = self.membership.end_round(&round, Time::now())?;
        self.askers.retain(|endpoint, _| self.membership.contains(endpoint));
        Ok(ranges)
    }

    /// Runs a round to its end. A `thorough` one waits for every witness.
    pub async fn ask_all(&mut self, timeout: Duration, thorough: bool) -> Round {
        self.rounds += 1;
        let mut round = self.membership.begin_round(timeout, thorough, Time::now());
        while round.deadline() > Time::now() {
            round.take_unasked().iter().for_each(|witness| self.ask_one(witness, timeout));
            match tokio::time::timeout(round.deadline().since(Time::now()), self.answers.recv()).await {
                Ok(Some((number, witness, answer))) if number == self.rounds => {
                    round.on_answer(witness, answer, Time::now())
                }
                Ok(Some(_)) => {}
                _ => break,
            }
        }
        round
    }

    fn ask_one(&mut self, endpoint: &Endpoint, timeout: Duration) {
        let asker = self.askers.entry(endpoint.clone()).or_insert_with(|| {
            let (questions, mut asked) = watch::channel((0, timeout));
            let (connector, endpoint, answers) = (Arc::clone(&self.connector), endpoint.clone(), self.sender.clone());
            let task = tokio::spawn(async move {
                let mut open = None;
                while pump_until(&mut open, asked.changed()).await.is_ok() {
                    let (round, timeout) = *asked.borrow_and_update();
                    let reused = open.is_some();
                    let mut answer = ask(&connector, &endpoint, &mut open, timeout).await;
                    // A connection that was idle may have been closed long ago.
                    if reused && answer.is_err() {
                        answer = ask(&connector, &endpoint, &mut open, timeout).await;
                    }
                    let _ = answers.send((round, endpoint.clone(), answer));
                }
            });
            Asker { questions, task: task.abort_handle() }
        });
        asker.questions.send_replace((self.rounds, timeout));
    }
}

/// Keeps an idle connection's heartbeat going, and drops the connection if it breaks.
async fn pump_until<T>(open: &mut Option<(MultiplexedConnection, Pump)>, event: impl Future<Output = T>) -> T {
    let mut event = std::pin::pin!(event);
    if let Some((_, pump)) = open
        && let Either::Left((happened, _)) = select(event.as_mut(), pump).await
    {
        return happened;
    }
    *open = None;
    event.await
}

/// Leaves the connection in `open` if all went well.
async fn ask(
    connector: &Connector,
    endpoint: &Endpoint,
    open: &mut Option<(MultiplexedConnection, Pump)>,
    timeout: Duration,
) -> Result<Report, Error> {
    let address = &connector.address;
    let (role, questions, kind) = match address.topology {
        Topology::Sentinel => (Role::Sentinel, sentinel::questions(&address.service), "a sentinel"),
        _ => (Role::Data, cluster::questions(), "a Cluster node"),
    };
    let (mut connection, mut pump) = match open.take() {
        Some(open) => open,
        None => {
            let keep = |opened: Opened| std::future::ready(Ok((opened.connection, opened.pump)));
            connector.open(endpoint, role, AsyncConnectionConfig::new(), timeout * 2, keep).await?
        }
    };
    let asking = connection.send_packed_commands(&questions, 0, questions.len());
    let answers = within(timeout, endpoint, pumping(&mut pump, endpoint, asking)).await?;
    let refused = |error| match refusal(endpoint, &error) {
        Refusal::Request(Error::Denied { .. }) if role == Role::Sentinel => Error::Denied {
            message: format!("the sentinel at {endpoint} denied a permission; give its user {}", sentinel::ACL_RULE),
        },
        Refusal::Request(Error::Unfit { .. }) => {
            Error::unfit(format!("{endpoint} is not {kind}; check the port, or address a plain server as redis://"))
        }
        refusal => refusal.into_error(),
    };
    let answers = answers.map_err(refused)?;
    let unknown_service = answers.first() == Some(&redis::Value::Nil);
    if let Some(error) =
        answers.iter().find_map(|answer| answer.clone().extract_error().err()).filter(|_| !unknown_service)
    {
        return Err(refused(error));
    }
    *open = Some((connection, pump));
    match role {
        Role::Sentinel => sentinel::report(endpoint, &address.service, &answers),
        Role::Data => cluster::report(endpoint, address.tls, &answers),
    }
}
