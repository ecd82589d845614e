//! Who the witnesses are, whom a round asks, when it is over, and what a majority said. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use super::errors::{fix_for_silent_witnesses, silent};
use super::tally::{Candidate, MOST_CLUSTER_WITNESSES, tally};
use super::{Endpoint, Report};
use crate::Error;
use crate::engine::SlotRange;
use crate::settings::Topology;
use crate::store::SLOTS;
use crate::time::Time;

/// How long the rest are waited for once a majority has answered without agreeing.
const STRAGGLERS: Duration = Duration::from_millis(50);

/// What each witness that was asked has said; `None` while it is silent.
pub(crate) type Answers = BTreeMap<Endpoint, Option<Result<Report, Error>>>;

/// What a client knows of the witnesses between rounds.
#[derive(Clone)]
pub(crate) struct Membership {
    topology: Topology,
    /// The address's own hosts.
    seeds: Vec<Endpoint>,
    /// Without one, any one witness will do.
    grace: Option<Duration>,
    /// The witnesses as the last majority knew them, by id, and when that was.
    members: BTreeMap<String, Endpoint>,
    last_agreed: Time,
    /// The seeds are asked too, at first and after a failure.
    asks_seeds: bool,
}

/// One question to every witness. Only answers to questions sent after it began may be given to it.
pub(crate) struct Round {
    known: Membership,
    timeout: Duration,
    /// It waits for every answer, also once the outcome is clear.
    thorough: bool,
    answers: Answers,
    unasked: Vec<Endpoint>,
    deadline: Time,
}

struct Count {
    members: BTreeMap<String, Endpoint>,
    size: usize,
    needed: usize,
    answered: usize,
    agreed: Vec<SlotRange<Candidate>>,
    /// Every slot that any witness knows of is agreed on.
    is_whole: bool,
}

impl Membership {
    pub fn new(topology: Topology, seeds: Vec<Endpoint>, grace: Option<Duration>) -> Self {
        Self { topology, seeds, grace, members: BTreeMap::new(), last_agreed: Time::ZERO, asks_seeds: true }
    }

    pub fn contains(&self, endpoint: &Endpoint) -> bool {
        self.members.values().any(|member| member == endpoint)
    }

    /// Each witness has `timeout` to answer, and as long again to connect.
    pub fn begin_round(&self, timeout: Duration, thorough: bool, now: Time) -> Round {
        let (answers, unasked) = Default::default();
        let mut round = Round { known: self.clone(), timeout, thorough, answers, unasked, deadline: now };
        round.add(self.members.values().chain(self.seeds.iter().filter(|_| self.asks_seeds)).cloned(), now);
        round
    }

    /// The primaries that a majority named.
    pub fn end_round(&mut self, round: &Round, now: Time) -> Result<Vec<SlotRange<Endpoint>>, Error> {
        let count = round.count(now);
        self.asks_seeds = count.agreed.is_empty();
        if count.agreed.is_empty() {
            return Err(round.no_majority(&count));
        }
        (self.members, self.last_agreed) = (count.members, now);
        Ok(count.agreed.into_iter().map(|range| range.map(|candidate| candidate.endpoint)).collect())
    }

    /// The fewest witnesses that there can be, whatever those that answer know of. One that knows no others yet is no
    /// majority of those known before, nor of the address's first three. After a grace period, though, this client
    /// knows no more than a new one, and the deployment may have shrunk.
    fn least_size(&self, aliases: usize, now: Time) -> usize {
        let recent = !self.members.is_empty() && now.since(self.last_agreed) < self.grace.unwrap_or_default();
        if recent { self.members.len() } else { self.seeds.len().saturating_sub(aliases).min(3) }
    }
}

impl Round {
    /// The witnesses to ask now. Answers may name more.
    pub fn take_unasked(&mut self) -> Vec<Endpoint> {
        std::mem::take(&mut self.unasked)
    }

    /// When it is over, unless an answer changes that.
    pub fn deadline(&self) -> Time {
        self.deadline
    }

    pub fn answers(&self) -> &Answers {
        &self.answers
    }

    pub fn on_answer(&mut self, witness: Endpoint, answer: Result<Report, Error>, now: Time) {
        self.answers.insert(witness, Some(answer));
        let count = self.count(now);
        if count.is_whole && !self.thorough {
            self.deadline = Time::ZERO;
            return;
        } else if count.answered >= count.needed && !self.thorough {
            self.deadline = self.deadline.min(now + STRAGGLERS);
        }
        self.add(count.members.into_values(), now);
        if self.answers.values().all(Option::is_some) {
            self.deadline = Time::ZERO;
        }
    }

    /// Whether a majority has answered and knows of primaries, so that the address is right.
    pub fn found_deployment(&self, now: Time) -> bool {
        let count = self.count(now);
        count.answered >= count.needed && self.reports().any(|report| !report.ranges.is_empty())
    }

    fn add(&mut self, witnesses: impl Iterator<Item = Endpoint>, now: Time) {
        for witness in witnesses {
            if !self.answers.contains_key(&witness) {
                self.answers.insert(witness.clone(), None);
                self.unasked.push(witness);
                self.deadline = now + self.timeout * 2;
            }
        }
    }

    fn reports(&self) -> impl Iterator<Item = &Report> {
        self.answers.values().flatten().flatten()
    }

    fn count(&self, now: Time) -> Count {
        // One witness may answer at two addresses.
        let by_id: BTreeMap<&String, &Report> = self.reports().map(|report| (&report.witness, report)).collect();
        let aliases = self.reports().count() - by_id.len();
        // The address at which a witness answers beats the one that others know it by.
        let own = by_id.values().filter_map(|report| report.members.get_key_value(&report.witness));
        let named: BTreeMap<_, _> = by_id.values().flat_map(|report| &report.members).chain(own).collect();
        let most = if self.known.topology == Topology::Cluster { MOST_CLUSTER_WITNESSES } else { usize::MAX };
        let members: BTreeMap<_, _> = named.into_iter().take(most).map(|(id, at)| (id.clone(), at.clone())).collect();

        let size = members.len().max(self.known.least_size(aliases, now)).min(most);
        let needed = if self.known.grace.is_none() { 1 } else { size / 2 + 1 };
        let voters = by_id.values().filter(|report| members.contains_key(&report.witness));
        let votes: Vec<&[SlotRange<_>]> = voters.map(|report| &report.ranges[..]).collect();
        let agreed = tally(&votes, needed, |a, b| a.id == b.id);
        let slots = |ranges: &[SlotRange<_>]| ranges.iter().map(|it| (it.last - it.first) % SLOTS + 1).sum::<u16>();
        let is_whole = !agreed.is_empty() && votes.iter().all(|ranges| slots(ranges) <= slots(&agreed));
        Count { answered: votes.len(), members, size, needed, agreed, is_whole }
    }

    fn no_majority(&self, count: &Count) -> Error {
        let failure = |(endpoint, answer): (&Endpoint, &Option<Result<Report, Error>>)| match answer {
            Some(answer) => answer.as_ref().err().cloned(),
            None => Some(silent(endpoint)),
        };
        let failures: Vec<Error> = self.answers.iter().filter_map(failure).collect();
        let refusal = failures.iter().find(|error| !matches!(error, Error::Unreachable { .. }));
        if let Some(refusal) = refusal.filter(|error| count.answered == 0 || matches!(error, Error::Exhausted { .. })) {
            return refusal.clone();
        }
        let Count { answered, size, needed, .. } = count;
        let witnesses = if self.known.topology == Topology::Sentinel { "sentinels" } else { "Cluster nodes" };
        let mut message = format!("{needed} of the {size} {witnesses} must name the same primary, and ");
        message += &match answered < needed {
            true if *answered == 0 => "0 answered".to_owned(),
            true => format!("{answered} answered; {}", fix_for_silent_witnesses(self.known.topology, *size)),
            false => "they do not yet; is a failover in progress, or are no slots assigned?".to_owned(),
        };
        message.extend(failures.iter().map(|error| format!(" [{error}]")));
        Error::unreachable(message)
    }
}
