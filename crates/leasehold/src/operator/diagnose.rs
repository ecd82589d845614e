//! What a deployment guarantees, and how to fix what it does not.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use humantime::format_duration;
use redis::{Cmd, FromRedisValue, cmd};

use crate::engine::PATIENCE;
use crate::settings::{Settings, Topology};
use crate::store::{ACL_FIX, Claim, Condition, Snapshot};
use crate::topology::{Answers, Endpoint, ServerInfo, WitnessPool, failover, fix_for_silent_witnesses};
use crate::{Client, Error};

/// The result of one check by [`Client::diagnose`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Finding {
    /// What was checked: `version`, `permissions`, `eviction`, `round trip`, `clocks`, `witnesses`, `grace`,
    /// `writes`, `failover` or `topology`, or `connection` if it was made from an [`Error`], as in an outage.
    pub check: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub summary: String,
    /// What to do, unless all is fine.
    pub fix: Option<String>,
}

impl From<&Error> for Finding {
    /// The finding that the checks could not be made. The error's message has the fix.
    fn from(error: &Error) -> Self {
        Self { check: "connection", severity: Severity::Serious, summary: error.to_string(), fix: None }
    }
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
pub enum Severity {
    /// Nothing to do.
    Fine,
    /// Exclusion holds, but work may be interrupted or delayed.
    Warning,
    /// Two holders could run at once, or no lock can be taken.
    Serious,
}

#[derive(Default)]
struct Report(Vec<Finding>);

impl Report {
    /// `problem` is the severity and the fix.
    fn add(&mut self, check: &'static str, summary: String, problem: Option<(Severity, &str)>) {
        let severity = problem.map_or(Severity::Fine, |(severity, _)| severity);
        self.0.push(Finding { check, severity, summary, fix: problem.map(|(_, fix)| fix.to_owned()) });
    }
}

fn in_millis(duration: Duration) -> String {
    format_duration(Duration::from_millis(duration.as_millis() as u64)).to_string()
}

impl Client {
    /// Checks the version, permissions, eviction policy, round trip, clocks, witnesses, grace period, failover
    /// timeout and topology of every primary. It opens connections of its own, also to replicas.
    ///
    /// In an outage the first finding is a serious one about the `connection`, and the rest are of whatever answers.
    pub async fn diagnose(&self) -> Result<Vec<Finding>, Error> {
        self.or_what_answers(self.check_all().await).await
    }

    /// Turns an outage into findings.
    pub(crate) async fn or_what_answers(&self, findings: Result<Vec<Finding>, Error>) -> Result<Vec<Finding>, Error> {
        let Err(error @ Error::Unreachable { .. }) = &findings else { return findings };
        let (address, mut report) = (&self.shared().connector.address, Report(vec![error.into()]));
        let primaries: BTreeSet<Endpoint> = if address.topology.fails_over() {
            let answers = self.ask_witnesses().await;
            self.check_witnesses(&answers, &mut report).await;
            let ranges = answers.into_values().flatten().flatten().flat_map(|answer| answer.ranges);
            ranges.map(|range| range.node.endpoint).collect()
        } else {
            address.endpoints.iter().cloned().collect()
        };
        let check = async |primary| {
            let mut report = Report::default();
            let hosts = self.check_primary(primary, &mut report).await.unwrap_or_else(|failure| {
                if !error.to_string().contains(&failure.to_string()) {
                    report.0.push((&failure).into());
                }
                Vec::new()
            });
            (report.0, hosts)
        };
        let (found, hosts): (Vec<_>, Vec<_>) = join_all(primaries.iter().map(check)).await.into_iter().unzip();
        report.0.extend(found.concat());
        if let hosts @ [_, ..] = &hosts.concat()[..] {
            self.check_clocks(hosts, &mut report).await;
        }
        Ok(report.0)
    }

    async fn check_all(&self) -> Result<Vec<Finding>, Error> {
        let (shared, mut report) = (self.shared(), Report::default());
        let mut hosts = Vec::new();
        for slot in shared.shards().await? {
            let claim = Claim::probe(&shared.settings, slot)?;
            for reached in
                join_all((0..shared.settings.topology.copies()).map(|copy| shared.endpoint_of(copy, &claim))).await
            {
                match reached {
                    Ok(primary) => hosts.extend(self.check_primary(&primary, &mut report).await?),
                    Err(error) if shared.settings.topology.spare() == 0 => return Err(error),
                    Err(error) => {
                        report.add("topology", error.to_string(), Some((Severity::Warning, "bring that server back")));
                    }
                }
            }
        }
        self.check_permissions(&mut report).await?;
        self.check_clocks(&hosts, &mut report).await;
        let snapshots: Vec<Snapshot> = self.epochs().await?.into_iter().flat_map(|(snapshots, _)| snapshots).collect();
        self.check_grace(&snapshots, &mut report);
        check_writes(&snapshots, &mut report);
        if shared.settings.topology.fails_over() {
            self.check_witnesses(&self.ask_witnesses().await, &mut report).await;
        }
        Ok(report.0)
    }

    async fn ask<T: FromRedisValue>(&self, endpoint: &Endpoint, command: &Cmd) -> Result<(T, Duration), Error> {
        let (value, round_trip) = self.shared().connector.query_once(endpoint, command, PATIENCE).await?;
        Ok((redis::from_redis_value(value).map_err(|_| Error::odd_reply())?, round_trip))
    }

    /// Returns the primary and its replicas.
    async fn check_primary(&self, at: &Endpoint, report: &mut Report) -> Result<Vec<Endpoint>, Error> {
        let Settings { topology, lease, .. } = self.shared().settings;
        let (info, round_trip) = self.ask(at, &cmd("INFO")).await?;
        let info = ServerInfo(info);
        let field = |name| info.get(name).unwrap_or("unknown");
        let version = info
            .get("valkey_version")
            .map_or(format!("Redis {}", field("redis_version")), |version| format!("Valkey {version}"));
        report.add("version", format!("{at} runs {version}"), None);

        let slow =
            (round_trip > lease / 20).then_some((Severity::Warning, "raise `lease` and `grace`, or move closer"));
        report.add(
            "round trip",
            format!("{at} answers in {round_trip:.1?}, and the lease is {}", in_millis(lease)),
            slow,
        );

        let (policy, evicted) = (field("maxmemory_policy"), field("evicted_keys"));
        let (effect, problem) = match policy {
            _ if field("maxmemory") == "0" || policy == "noeviction" => ("evicts nothing", None),
            _ if policy.starts_with("volatile-") => {
                ("may evict queues and mirrors, but no held lock, parked name or fence mark", None)
            }
            _ => (
                "may evict a table of locks, which pauses grants for a grace period and ends its parked names, and \
                 may evict fence marks, after which a stale token can write; exclusion holds",
                Some((
                    Severity::Warning,
                    "set a `volatile-*` policy or `noeviction`, or keep locks on a server of their own",
                )),
            ),
        };
        let summary = format!("{at} {effect} (maxmemory {}, {policy}, {evicted} evicted)", field("maxmemory"));
        report.add("eviction", summary, problem);

        let replicas: Vec<Endpoint> = (0..).map_while(|index| replica(info.get(&format!("slave{index}"))?)).collect();
        if !topology.fails_over() {
            let hello = cmd("PUBSUB").arg("NUMSUB").arg("__sentinel__:hello").take();
            let ((_, sentinels), _): ((String, u64), _) = self.ask(at, &hello).await?;
            let (summary, problem) = if sentinels > 0 {
                let fix = "address the sentinels, as redis+sentinel://h1:26379,h2:26379/service";
                (
                    "is managed by Sentinel, and keeps granting for a while after a failover",
                    Some((Severity::Serious, fix)),
                )
            } else if replicas.is_empty() {
                ("is a primary on its own", None)
            } else {
                ("has replicas; whatever fails over must stop it before promoting one", None)
            };
            report.add("topology", format!("{at} {summary}"), problem);
        }
        Ok(replicas.into_iter().chain([at.clone()]).collect())
    }

    async fn check_permissions(&self, report: &mut Report) -> Result<(), Error> {
        // Connecting has checked the commands. This reads a lock's key too.
        match self.status("doctor").await {
            Ok(_) => report.add("permissions", "the user may run every command that locks need".into(), None),
            Err(Error::Denied { .. }) => {
                let summary = format!("the user may not use every key under {:?}", self.shared().settings.prefix);
                report.add("permissions", summary, Some((Severity::Warning, ACL_FIX)));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn check_clocks(&self, hosts: &[Endpoint], report: &mut Report) {
        let offset = async |host| {
            let ((seconds, micros), round_trip): ((u64, u64), _) = self.ask(host, &cmd("TIME")).await.ok()?;
            let ours = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).ok()?.saturating_sub(round_trip / 2);
            Some(seconds as f64 + micros as f64 / 1e6 - ours.as_secs_f64())
        };
        let offsets: Vec<f64> = join_all(hosts.iter().map(offset)).await.into_iter().flatten().collect();
        let spread = offsets.iter().flat_map(|a| offsets.iter().map(move |b| a - b)).fold(0.0, f64::max);
        let spread = Duration::try_from_secs_f64(spread).unwrap_or(Duration::MAX);
        let severity = self.shared().settings.grace.and_then(|grace| match spread {
            _ if spread >= grace / 2 => Some(Severity::Serious),
            _ if spread >= grace / 8 => Some(Severity::Warning),
            _ => None,
        });
        let summary =
            format!("the clocks of {} of {} servers were read, and differ by {spread:.1?}", offsets.len(), hosts.len());
        let fix = "synchronise the servers' clocks: tokens rise through a failover only within half the grace period";
        report.add("clocks", summary, severity.map(|severity| (severity, fix)));
    }

    fn check_grace(&self, snapshots: &[Snapshot], report: &mut Report) {
        let Settings { grace: Some(ours), lease, .. } = self.shared().settings else {
            let summary = "grace is off, so a restart or a failover can let two holders run at once".into();
            return report.add("grace", summary, Some((Severity::Serious, "remove `grace=off` from the address")));
        };
        let pause = snapshots.iter().filter_map(|snapshot| snapshot.pause).max();
        let mut summary = format!("the grace period is {}", in_millis(ours));
        summary.extend(
            pause.map(|it| format!(", and after {} one is in progress for another {}", it.cause, in_millis(it.left))),
        );
        let longest = snapshots.iter().map(|snapshot| snapshot.longest_lease).fold(lease, Duration::max);
        let shortest = snapshots.iter().filter_map(|snapshot| snapshot.shortest_grace).fold(ours, Duration::min);
        // The tables count whole milliseconds.
        let unsafe_mix = longest >= shortest + Duration::from_millis(1);
        if unsafe_mix {
            let (lease, grace) = (in_millis(longest), in_millis(shortest));
            summary +=
                &format!("; with other clients, the prefix has a lease of {lease} beside a grace period of {grace}");
        }
        let fix = "raise `grace` to the longest lease on every client, or give that lease a `prefix` of its own";
        report.add("grace", summary, unsafe_mix.then_some((Severity::Serious, fix)));
    }

    async fn ask_witnesses(&self) -> Answers {
        let shared = self.shared();
        let round = WitnessPool::new(shared.connector.clone(), shared.settings.grace).ask_all(PATIENCE / 4, true).await;
        round.answers().clone()
    }

    async fn check_witnesses(&self, answers: &Answers, report: &mut Report) {
        let shared = self.shared();
        let heard: foldhash::HashMap<_, _> =
            answers.values().flatten().flatten().map(|heard| (&heard.witness, heard)).collect();
        // The address may be wrong, and the finding about the connection has said so.
        if heard.is_empty() {
            return;
        }
        let silent = answers.iter().filter(|(_, answer)| !matches!(answer, Some(Ok(_))));
        let silent: Vec<String> = silent.map(|(endpoint, _)| endpoint.to_string()).collect();
        let mut summary = format!("{} of {} witnesses answer", heard.len(), heard.len() + silent.len());
        summary.extend((!silent.is_empty()).then(|| format!("; not {}", silent.join(", "))));
        let bring_back = &*fix_for_silent_witnesses(shared.settings.topology, heard.len() + silent.len());
        let problem = match (heard.len(), silent.len()) {
            (answering, silent) if answering <= silent => Some((Severity::Serious, bring_back)),
            (_, 1..) => Some((Severity::Warning, bring_back)),
            (..3, _) => Some((Severity::Warning, "run three or more, so that locks outlive one of them")),
            _ => None,
        };
        report.add("witnesses", summary, problem);

        let under_sentinel = shared.settings.topology == Topology::Sentinel;
        let setting = if under_sentinel { "down-after-milliseconds" } else { "cluster-node-timeout" };
        let timeout = failover::detection_time(&shared.connector, answers).await;
        let outage = timeout.map(failover::usual_outage);
        let survived = (shared.settings.lease * 3 / 4).saturating_sub(Duration::from_millis(500));
        let summary = match timeout.zip(outage) {
            Some((timeout, outage)) => {
                format!("{setting} is {}, so a failover may take {}", in_millis(timeout), in_millis(outage))
            }
            None if !under_sentinel => format!("{setting} cannot be read without +config|get"),
            None => format!("{setting} cannot be read"),
        };
        let fix =
            format!("lower {setting}, or raise `lease` and `grace`; as it is, a failover is safe but may stop work");
        let problem = outage.is_none_or(|outage| outage > survived).then_some((Severity::Warning, fix.as_str()));
        report.add("failover", format!("{summary}; a holder survives {}", in_millis(survived)), problem);
    }
}

fn check_writes(snapshots: &[Snapshot], report: &mut Report) {
    let refusing =
        snapshots.iter().filter(|snapshot| matches!(snapshot.condition, Condition::Unwritable | Condition::Stuck));
    if let count @ 1.. = refusing.count() {
        let summary = format!("{count} of {} primaries refuse writes, and so grant and renew nothing", snapshots.len());
        let fix = "bring back the replicas that `min-replicas-to-write` asks for, or mend the disk that Redis saves to";
        report.add("writes", summary, Some((Severity::Serious, fix)));
    }
}

/// Reads `ip=10.0.0.2,port=6379,...`.
fn replica(fields: &str) -> Option<Endpoint> {
    let field = |name: &str| fields.split(',').find_map(|field| field.strip_prefix(name));
    Some(Endpoint::Tcp { host: field("ip=")?.to_owned(), port: field("port=")?.parse().ok()? })
}
