//! Finds the witnesses and holds rounds. Each witness has a task of its own, so a silent one delays no round.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

use super::connector::{pumping, within};
use super::errors::silent;
use super::tally::{MOST_CLUSTER_WITNESSES, tally};
use super::{Connector, Endpoint, Pump, Refusal, Role, Testimony, cluster, failover, refusal, sentinel};
use crate::Error;
use crate::engine::{PATIENCE, Reign};
use crate::settings::Shape;
use crate::store::SLOTS;

/// How long the rest are waited for once a majority has answered without agreeing.
const STRAGGLERS: Duration = Duration::from_millis(50);

/// A round's number, and how long a witness has for it.
type Summons = (u64, Duration);
/// What each witness that was asked has said; `None` while it is silent.
pub(crate) type Hearing = BTreeMap<Endpoint, Option<Result<Testimony, Error>>>;

pub(crate) struct Panel {
    connector: Arc<Connector>,
    /// Without one, any one witness will do.
    grace: Option<Duration>,
    last_agreed: Instant,
    /// The witnesses as the last majority knew them, by id.
    members: BTreeMap<String, Endpoint>,
    /// The address's own hosts are asked too, at first and after a failure.
    lost: bool,
    round: u64,
    askers: BTreeMap<Endpoint, Asker>,
    sender: mpsc::UnboundedSender<(u64, Endpoint, Result<Testimony, Error>)>,
    answers: mpsc::UnboundedReceiver<(u64, Endpoint, Result<Testimony, Error>)>,
}

struct Asker {
    summons: watch::Sender<Summons>,
    task: AbortHandle,
}

impl Drop for Asker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The state of a round.
struct Count {
    members: BTreeMap<String, Endpoint>,
    size: usize,
    needed: usize,
    answered: usize,
    agreed: Vec<Reign<Endpoint>>,
    /// Every slot that any witness knows of is agreed on.
    whole: bool,
}

impl Panel {
    pub fn new(connector: Arc<Connector>, grace: Option<Duration>) -> Self {
        let (sender, answers) = mpsc::unbounded_channel();
        Self {
            connector,
            grace,
            last_agreed: Instant::now(),
            members: BTreeMap::new(),
            lost: true,
            round: 0,
            askers: BTreeMap::new(),
            sender,
            answers,
        }
    }

    /// The primaries that a majority names. Only answers to questions sent after this call began are counted.
    pub async fn round(&mut self, timeout: Duration) -> Result<Vec<Reign<Endpoint>>, Error> {
        let hearing = self.hear(timeout, false).await;
        let count = self.count(&hearing);
        self.lost = count.agreed.is_empty();
        if self.lost {
            return Err(self.no_majority(&hearing, &count));
        }
        (self.members, self.last_agreed) = (count.members, Instant::now());
        self.askers.retain(|endpoint, _| self.members.values().any(|member| member == endpoint));
        Ok(count.agreed)
    }

    /// Asks every witness, and each that they name. Unless `everyone`, it stops once the outcome is clear.
    pub async fn hear(&mut self, timeout: Duration, everyone: bool) -> Hearing {
        self.round += 1;
        let mut hearing = Hearing::new();
        let seeds = self.connector.address.endpoints.iter().filter(|_| self.lost);
        let mut summoned: Vec<Endpoint> = self.members.values().chain(seeds).cloned().collect();
        let mut deadline = Instant::now();
        loop {
            for endpoint in summoned {
                if let Entry::Vacant(place) = hearing.entry(endpoint) {
                    self.summon(place.key(), timeout);
                    place.insert(None);
                    deadline = Instant::now() + timeout * 2;
                }
            }
            if hearing.values().all(Option::is_some) {
                return hearing;
            }
            match timeout_at(deadline, self.answers.recv()).await {
                Ok(Some((round, endpoint, answer))) if round == self.round => {
                    drop(hearing.insert(endpoint, Some(answer)))
                }
                Ok(Some(_)) => {}
                _ => return hearing,
            }
            let count = self.count(&hearing);
            if !everyone && count.whole {
                return hearing;
            } else if !everyone && count.answered >= count.needed {
                deadline = deadline.min(Instant::now() + STRAGGLERS);
            }
            summoned = count.members.into_values().collect();
        }
    }

    /// How long a failover can take, if a majority answers and so shows that the address is right.
    pub async fn longest_failover(mut self) -> Option<Duration> {
        let hearing = self.hear(PATIENCE / 4, false).await;
        let count = self.count(&hearing);
        let has_slots = hearing.values().flatten().flatten().any(|heard| !heard.reigns.is_empty());
        if count.answered < count.needed || !has_slots {
            return None;
        }
        Some(failover::longest_outage(failover::detection_time(&self.connector, &hearing).await))
    }

    fn count(&self, hearing: &Hearing) -> Count {
        let testimonies = || hearing.values().flatten().flatten();
        // One witness may answer at two addresses.
        let by_id: BTreeMap<&String, &Testimony> = testimonies().map(|heard| (&heard.witness, heard)).collect();
        let mut members: BTreeMap<String, Endpoint> = by_id.values().flat_map(|heard| heard.members.clone()).collect();
        // The address at which a witness answers beats the one that others know it by.
        members.extend(
            by_id
                .values()
                .filter_map(|heard| heard.members.get_key_value(&heard.witness))
                .map(|(id, at)| (id.clone(), at.clone())),
        );
        let address = &self.connector.address;
        let most = if address.shape == Shape::Cluster { MOST_CLUSTER_WITNESSES } else { usize::MAX };
        let members: BTreeMap<String, Endpoint> = members.into_iter().take(most).collect();
        // A witness that knows no others yet is no majority of those known before, nor of the address's first three.
        // After a grace period, though, this client knows no more than a new one, and the deployment may have shrunk.
        let aliases = testimonies().count() - by_id.len();
        let recent = !self.members.is_empty() && self.last_agreed.elapsed() < self.grace.unwrap_or_default();
        let known = if recent { self.members.len() } else { address.endpoints.len().saturating_sub(aliases).min(3) };
        let size = members.len().max(known).min(most);
        let needed = if self.grace.is_none() { 1 } else { size / 2 + 1 };
        let voters = by_id.values().filter(|heard| members.contains_key(&heard.witness));
        let votes: Vec<&[Reign<_>]> = voters.map(|heard| &heard.reigns[..]).collect();
        let agreed = tally(&votes, needed, |a, b| a.id == b.id);
        let slots =
            |reigns: &[Reign<_>]| reigns.iter().map(|reign| (reign.last - reign.first) % SLOTS + 1).sum::<u16>();
        let whole = !agreed.is_empty() && votes.iter().all(|reigns| slots(reigns) <= slots(&agreed));
        let agreed = agreed.into_iter().map(|reign| reign.map(|candidate| candidate.endpoint)).collect();
        Count { answered: votes.len(), members, size, needed, agreed, whole }
    }

    fn no_majority(&self, hearing: &Hearing, count: &Count) -> Error {
        let failure = |(endpoint, answer): (&Endpoint, &Option<Result<Testimony, Error>>)| match answer {
            Some(answer) => answer.as_ref().err().cloned(),
            None => Some(silent(endpoint)),
        };
        let failures: Vec<Error> = hearing.iter().filter_map(failure).collect();
        let refusal = failures.iter().find(|error| !matches!(error, Error::Unreachable { .. }));
        if let Some(refusal) = refusal.filter(|error| count.answered == 0 || matches!(error, Error::Exhausted { .. })) {
            return refusal.clone();
        }
        let Count { answered, size, needed, .. } = count;
        let witnesses = if self.connector.address.shape == Shape::Sentinel { "sentinels" } else { "Cluster nodes" };
        let mut message = format!("{needed} of the {size} {witnesses} must name the same primary, and ");
        message += &match answered < needed {
            true => format!("{answered} answered"),
            false => "they do not yet; is a failover in progress, or are no slots assigned?".to_owned(),
        };
        message.extend(failures.iter().map(|error| format!(" [{error}]")));
        Error::unreachable(message)
    }

    fn summon(&mut self, endpoint: &Endpoint, timeout: Duration) {
        let asker = self.askers.entry(endpoint.clone()).or_insert_with(|| {
            let (summons, mut summoned) = watch::channel((0, timeout));
            let (connector, endpoint, answers) = (Arc::clone(&self.connector), endpoint.clone(), self.sender.clone());
            let task = tokio::spawn(async move {
                let mut open = None;
                while summoned.changed().await.is_ok() {
                    let (round, timeout) = *summoned.borrow_and_update();
                    let reused = open.is_some();
                    let mut answer = ask(&connector, &endpoint, &mut open, timeout).await;
                    // A connection that was idle may have been closed long ago.
                    if reused && answer.is_err() {
                        answer = ask(&connector, &endpoint, &mut open, timeout).await;
                    }
                    let _ = answers.send((round, endpoint.clone(), answer));
                }
            });
            Asker { summons, task: task.abort_handle() }
        });
        asker.summons.send_replace((self.round, timeout));
    }
}

/// Leaves the connection in `open` if all went well.
async fn ask(
    connector: &Connector,
    endpoint: &Endpoint,
    open: &mut Option<(MultiplexedConnection, Pump)>,
    timeout: Duration,
) -> Result<Testimony, Error> {
    let address = &connector.address;
    let (role, questions, kind) = match address.shape {
        Shape::Sentinel => (Role::Sentinel, sentinel::questions(&address.service), "a sentinel"),
        _ => (Role::Data, cluster::questions(), "a Cluster node"),
    };
    let (mut connection, mut pump) = match open.take() {
        Some(open) => open,
        None => within(timeout * 2, endpoint, connector.open(endpoint, role, AsyncConnectionConfig::new())).await?,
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
        Role::Sentinel => sentinel::testimony(endpoint, &address.service, &answers),
        Role::Data => cluster::testimony(endpoint, address.tls, &answers),
    }
}
