//! The workloads that the goals name, with their rows and limits.

use super::contenders::*;
use super::goals::Bound::{Ahead, AlwaysUnder, Under, Within};
use super::goals::{Goal, Rival};
use super::{Method, Shape, Workload, sizes};
use crate::clock::{MICROSECOND, MILLISECOND, SECOND};
use crate::protocol::{Primitive, Topology};
use crate::results::Metric::{self, *};
use std::time::Duration;

pub(super) const COST: &[Metric] = &[Rate, ScriptPerGrant, RedisCpuPerGrant, CommandsPerGrant];
const CONTENTION: &[Metric] = &[Rate, WaitP99, WaitMost, Hold, Idle, CommandRate, ScriptPerGrant];
pub(super) const SHARING: &[Metric] = &[Rate, WaitP99, WaitMost, Hold, PeakHolders, CommandRate, ScriptPerGrant];
/// For rows whose cycles are so alike that a short round gives the same figure.
pub(super) const SHORT: Method = Method::Cycles(0.5);
/// How far apart two costs may be and count as the same.
const SAME: f64 = 1.25;
const CROWD_HOLD: i64 = 100 * MICROSECOND;

pub fn all() -> Vec<Workload> {
    let mut all = vec![wide(256), wide(1024), solo(), hand_off(), hot()];
    all.extend([crowd("crowd-1ms", 1, 10.0), crowd("crowd-loopback", 0, 2.0)]);
    all.extend([readers(), permits()]);
    for topology in [Topology::Sentinel, Topology::Cluster, Topology::Quorum] {
        all.extend(on_topology(topology));
    }
    all.extend([many_readers(), waiting_grant(), waiting_idle(), command_line(), held(), flood()]);
    all.extend(packages());
    all.extend(sizes::all());
    all
}

fn beats(contender: Contender, factor: f64) -> Goal {
    Goal::new(contender.label, Rate, Ahead(factor, Rival::BestPeer))
}

/// The peer with the most grants is rarely the one with the shortest wait, so both are shown.
fn waits_less(factor: f64) -> [Goal; 2] {
    [Rival::FastestPeer, Rival::BestPeer].map(|rival| Goal::new(LEASEHOLD.label, WaitP99, Ahead(factor, rival)))
}

fn beats_threads() -> Goal {
    Goal::new(BLOCKING.label, Rate, Ahead(1.0, Rival::BestThreadPeer))
}

fn wide(tasks: usize) -> Workload {
    let shape = Shape::wide(tasks);
    Workload::new(format!("wide-{tasks}"), format!("1 process, {tasks} tasks, a name each, loopback"), COST)
        .rows(shape, &[LEASEHOLD, UNLOCK, BLOCKING])
        .rows(shape, &PEERS)
        .rows(shape, &[REDSYNC_RUEIDIS, BARE])
        .goals([beats(LEASEHOLD, 3.0), beats(LEASEHOLD, 2.0), beats_threads()])
}

fn solo() -> Workload {
    let shape = Shape::SOLO.delayed(1);
    Workload::new("solo", "1 task, +1 ms", COST)
        .method(SHORT)
        .rows(shape, &[LEASEHOLD, UNLOCK, BLOCKING, BLOCKING_UNLOCK])
        .rows(shape, &PEERS)
        .rows(shape, &[REDISSON_ASYNC_UNLOCK])
        .limit("1 round trip a cycle", 1.0, 0)
        .limit("2 round trips a cycle", 2.0, 0)
        .goals([beats(LEASEHOLD, 1.8), beats(UNLOCK, 0.9), beats_threads()])
        .goals([Goal::new(BLOCKING.label, Rate, Ahead(0.8, Rival::Row(LEASEHOLD.label.into())))])
}

fn packages() -> [Workload; 6] {
    let sizes = [
        ("python-threads", "Python, 64 threads", 64, PYTHON, REDIS_PY, 10.0),
        ("python-asyncio", "Python, 256 asyncio tasks", 256, PYTHON_ASYNCIO, REDIS_PY_ASYNCIO, 12.0),
        ("python-lone", "Python, 1 thread", 1, PYTHON, REDIS_PY, 1.2),
        ("jvm-threads", "JVM, 64 threads", 64, JVM, REDISSON, 3.0),
        ("jvm-futures", "JVM, 256 futures", 256, JVM_FUTURES, REDISSON_FUTURES, 6.0),
        ("jvm-lone", "JVM, 1 thread", 1, JVM, REDISSON, 1.2),
    ];
    sizes.map(|(name, who, tasks, ours, peer, factor)| {
        let about = format!("{who}, a new name for every turn, release awaited, loopback");
        Workload::new(name, about, COST)
            .rows(Shape { primitive: Primitive::Fresh, ..Shape::wide(tasks) }, &[ours, peer])
            .goals([beats(ours, factor)])
    })
}

fn contest(name: &str, about: &str, shape: Shape) -> Workload {
    Workload::new(name, about, CONTENTION).rows(shape, &[LEASEHOLD]).rows(shape, &PEERS).rows(shape, &EAGER_POLLERS)
}

pub fn hand_off_shape() -> Shape {
    Shape::contended(8, 1).delayed(1)
}

fn hand_off() -> Workload {
    contest("hand-off", "8 processes, one name, no work, +1 ms", hand_off_shape())
        .limit("1 round trip a grant", 1.0, 0)
        .goals([beats(LEASEHOLD, 1.8)])
        .goals(waits_less(10.0))
}

fn hot() -> Workload {
    let shape = Shape { hold: MILLISECOND, pause: MILLISECOND, ..hand_off_shape() };
    contest("hot", "8 processes, one name, 1 ms held, 1 ms apart, +1 ms", shape)
        .limit("the hold and 1 round trip", 1.0, shape.hold)
        .goals(waits_less(5.0))
        .goals([Goal::new(LEASEHOLD.label, Idle, Under(1.4))])
}

pub(super) fn crowd_shape(delay_ms: u64) -> Shape {
    Shape { hold: CROWD_HOLD, ..Shape::contended(4, 64).delayed(delay_ms) }
}

fn crowd(name: &str, delay_ms: u64, factor: f64) -> Workload {
    let link = if delay_ms == 0 { "loopback".into() } else { format!("+{delay_ms} ms") };
    contest(name, &format!("4 processes of 64 tasks, one name, 100 µs held, {link}"), crowd_shape(delay_ms))
        .limit("the hold time", 0.0, CROWD_HOLD)
        .goals([beats(LEASEHOLD, factor)])
        .goals(waits_less(10.0))
}

fn against_redisson(name: &str, about: &str, rival: &str, shape: Shape) -> Workload {
    Workload::new(name, format!("4 processes of 64 tasks, one name, {about}, 100 µs held, +1 ms"), SHARING)
        .rows(shape, &[LEASEHOLD])
        .row(rival, REDISSON, shape)
        .goals([beats(LEASEHOLD, 2.0)])
}

fn readers() -> Workload {
    let shape = Shape { primitive: Primitive::RwLock, write_every: 20, ..crowd_shape(1) };
    against_redisson("readers", "95% reads", "Redisson RReadWriteLock", shape)
}

fn permits() -> Workload {
    let shape = Shape { primitive: Primitive::Semaphore, ..crowd_shape(1) };
    against_redisson("permits", "8 permits", "Redisson RSemaphore", shape)
}

fn on_topology(topology: Topology) -> [Workload; 2] {
    let workload = |name: &str, about: &str, columns: &[Metric], single: Shape| {
        let (shape, reference) = (single.on(topology), "leasehold on one server");
        let mut workload = Workload::new(format!("{topology}-{name}"), about, columns).rows(shape, &[LEASEHOLD]);
        if topology == Topology::Sentinel {
            let close = [reference, UNWITNESSED.label]
                .map(|row| Goal::new(LEASEHOLD.label, Rate, Ahead(0.9, Rival::Row(row.into()))));
            workload = workload.row(reference, LEASEHOLD, single).rows(shape, &[UNWITNESSED]).goals(close);
        }
        workload.rows(shape, &PEERS).goals([beats(LEASEHOLD, 2.0)])
    };
    let wide = Shape::wide(256);
    [
        workload("wide", "1 process, 256 tasks, a name each, loopback", COST, wide)
            .rows(wide.on(topology), &[REDSYNC_RUEIDIS]),
        workload("hand-off", "8 processes, one name, no work, +1 ms", CONTENTION, hand_off_shape()).limit(
            "1 round trip a grant",
            1.0,
            0,
        ),
    ]
}

/// A grant should cost Redis the same in the second row as in the first.
fn scaling(name: &str, about: &str, contender: Contender, [few, many]: [(&str, Shape); 2]) -> Workload {
    Workload::new(name, about, COST).row(few.0, contender, few.1).row(many.0, contender, many.1).goals([Goal::new(
        many.0,
        ScriptPerGrant,
        Within(SAME, Rival::Row(few.0.into())),
    )])
}

fn many_readers() -> Workload {
    let beside = |readers_holding| Shape { primitive: Primitive::RwLock, readers_holding, ..Shape::contended(1, 1) };
    let about = "1 task takes and releases a read lock that others hold, loopback";
    let rows = [("10 readers holding", beside(10)), ("10,000 readers holding", beside(10_000))];
    scaling("many-readers", about, UNLOCK, rows)
}

fn waiting_grant() -> Workload {
    let rows = [("10 clients", Shape::contended(1, 10)), ("1,000 clients", Shape::contended(1, 1000))];
    scaling("waiting-grant", "clients queue on one name and pass it on, loopback", CLIENT_PER_TASK, rows)
}

fn waiting_idle() -> Workload {
    let (row, shape) = ("1,000 clients", Shape { hold: 3600 * SECOND, ..Shape::contended(1, 1000) });
    let about = "clients queue behind a holder that never lets go; each renews its place every 3 s";
    Workload::new("waiting-idle", about, &[ScriptsPerTask, CommandRate, RedisCpu])
        .method(Method::Cycles(6.0))
        .row(row, CLIENT_PER_TASK, shape)
        .goals([Goal::new(row, ScriptsPerTask, Under(1.0))])
}

fn command_line() -> Workload {
    let with = |primitive| Shape { primitive, ..Shape::SOLO };
    Workload::new("command-line", "`leasehold run x true`, loopback", &[Rate, WrapperMemory, WrapperResident])
        .method(SHORT)
        .rows(Shape::SOLO, &[COMMAND])
        .row("leasehold run --shared", COMMAND, with(Primitive::RwLock))
        .row("leasehold run --permits 8", COMMAND, with(Primitive::Semaphore))
        .row("leasehold run, 10 at once", COMMAND, Shape::wide(10))
        .rows(Shape::SOLO, &[REDIS_CLI])
        .row("redis-cli, 10 at once", Contender { role: Role::Tuned, ..REDIS_CLI }, Shape::wide(10))
        .goals([beats(COMMAND, 1.0), Goal::new(COMMAND.label, WrapperMemory, AlwaysUnder(10.0))])
}

fn held() -> Workload {
    let (usual, tenfold) = ("100,000 locks", "1,000,000 locks");
    let keep = |held| Shape { held, tasks: 0, ..Shape::SOLO };
    let about = "1 client keeps many locks; each round is one lease, and Redis has real-time priority";
    let each = |row| [Goal::new(row, Lost, AlwaysUnder(1.0)), Goal::new(row, BytesPerLock, AlwaysUnder(1024.0))];
    Workload::new("held", about, &[Locks, Lease, Lost, BytesPerLock, RedisCpu, LatestRenewal, LongestScript])
        .method(Method::Held(None))
        .row(usual, LEASEHOLD, keep(100_000))
        .row(tenfold, LEASEHOLD, keep(1_000_000))
        .goals([usual, tenfold].into_iter().flat_map(each))
        .goals([Goal::new(usual, RedisCpu, Under(15.0)), Goal::new(usual, LongestScript, AlwaysUnder(1.0))])
}

fn flood() -> Workload {
    let about = "1 client keeps 100 locks while its other tasks lock and unlock a name each, loopback";
    let beside = |tasks| Shape { held: 100, tasks, ..Shape::SOLO };
    Workload::new("flood", about, &[Rate, Lease, Lost, LatestRenewal])
        .method(Method::Held(Some(Duration::from_secs(1))))
        .row("no other task", LEASEHOLD, beside(0))
        .row("1,000 tasks", LEASEHOLD, beside(1_000))
        .row("100,000 tasks", LEASEHOLD, beside(100_000))
        .goals([Goal::new("100,000 tasks", Lost, AlwaysUnder(1.0))])
}
