//! Every primitive through each interface, and sizes that no goal names.

use super::contenders::*;
use super::goals::Bound::{AlwaysUnder, Within};
use super::goals::{Goal, Rival};
use super::workloads::{COST, SHARING, SHORT, crowd_shape, hand_off_shape};
use super::{Method, Shape, Workload};
use crate::protocol::{Primitive, Topology};
use crate::results::Metric::*;

const INTERFACES: [(&str, Contender); 2] = [("async", LEASEHOLD), ("blocking", BLOCKING)];

pub fn all() -> Vec<Workload> {
    let mut all = untuned();
    all.extend([("solo", 1), ("wide", 256), ("tenfold", 2560)].map(|(name, tasks)| primitives(name, tasks)));
    all.extend([contended_tenfold(), stalls()]);
    all
}

fn of(primitive: Primitive, shape: Shape) -> Shape {
    Shape { primitive, ..shape }
}

fn multi(names: u32, shape: Shape) -> Shape {
    Shape { permits: names, ..of(Primitive::Multi, shape) }
}

fn long_names() -> Shape {
    Shape { name_bytes: 1024, ..Shape::wide(256) }
}

fn fresh_names() -> Shape {
    of(Primitive::Fresh, Shape::wide(256))
}

/// Against the peers on tasks: 10,000 threads would be no fair test.
fn untuned() -> Vec<Workload> {
    let sizes = [
        ("3-tasks", "3 tasks, a name each, loopback", Shape::wide(3), SHORT),
        ("10000-tasks", "10,000 tasks, a name each, loopback", Shape::wide(10_000), Method::Cycles(1.5)),
        ("long-names", "256 tasks, a name of 1 KiB each, loopback", long_names(), SHORT),
        ("20ms", "256 tasks, a name each, +20 ms", Shape::wide(256).delayed(20), Method::Cycles(1.0)),
    ];
    let sizes = sizes.map(|(name, about, shape, method)| {
        Workload::new(format!("untuned-{name}"), about, COST)
            .method(method)
            .rows(shape, &[LEASEHOLD])
            .rows(shape, &PIPELINING)
    });
    let fresh = Workload::new("untuned-fresh-names", "256 tasks, a new name for every turn, loopback", COST);
    let in_cluster = Workload::new("cluster-fresh-names", "256 tasks, a new name for every turn, loopback", COST)
        .rows(fresh_names().on(Topology::Cluster), &[LEASEHOLD, RSLOCK]);
    sizes.into_iter().chain([fresh.rows(fresh_names(), &[LEASEHOLD, RSLOCK, RECIPE]), in_cluster]).collect()
}

fn primitives(name: &str, tasks: usize) -> Workload {
    let about = format!("leasehold's primitives, uncontended: {tasks} at a time, loopback");
    let (mut workload, wide) =
        (Workload::new(format!("primitives-{name}"), about, COST).method(SHORT), Shape::wide(tasks));
    for (api, contender) in INTERFACES {
        for (kind, shape) in [
            ("mutex", wide),
            ("try_lock", of(Primitive::Try, wide)),
            ("read", of(Primitive::RwLock, wide)),
            ("write", Shape { write_every: 1, ..of(Primitive::RwLock, wide) }),
            ("permit", of(Primitive::Semaphore, wide)),
            ("multi of 2", multi(2, wide)),
            ("multi of 20", multi(20, wide)),
            ("election", of(Primitive::Election, wide)),
        ] {
            workload = workload.row(format!("{kind}, {api}"), contender, shape);
        }
    }
    let near_mutex = |row| Goal::new(row, Rate, Within(1.5, Rival::Row("mutex, async".into())));
    workload.goals(["read, async", "permit, async"].map(near_mutex))
}

fn contended_tenfold() -> Workload {
    let about = "one name, +1 ms: hand-off with 80 clients, and crowds of 4 processes of 640 with 100 µs held";
    let (crowd, clients) = (Shape { tasks: 640, ..crowd_shape(1) }, Shape { tasks: 10, ..hand_off_shape() });
    let mut workload = Workload::new("contended-tenfold", about, SHARING).row("hand-off", CLIENT_PER_TASK, clients);
    for (api, contender) in INTERFACES {
        for (kind, shape) in [
            ("mutex", crowd),
            ("95% reads", Shape { write_every: 20, ..of(Primitive::RwLock, crowd) }),
            ("80 permits", Shape { permits: 80, ..of(Primitive::Semaphore, crowd) }),
            ("multi of 2", multi(2, crowd)),
            ("election", of(Primitive::Election, crowd)),
        ] {
            workload = workload.row(format!("{kind}, {api}"), contender, shape);
        }
    }
    workload
}

/// The loads that make the heaviest batches.
fn stalls() -> Workload {
    let crowd = Shape::contended(1, 1000);
    let rows = [
        ("1,024 tasks", LEASEHOLD, Shape::wide(1024)),
        ("10,000 tasks", LEASEHOLD, Shape::wide(10_000)),
        ("names of 1 KiB", LEASEHOLD, long_names()),
        ("a new name for every turn", LEASEHOLD, fresh_names()),
        ("multi-locks of 1,024 names", LEASEHOLD, multi(1024, Shape::wide(4))),
        ("1,000 readers and writers of one name", LEASEHOLD, Shape { write_every: 20, ..of(Primitive::RwLock, crowd) }),
        ("1,000 tasks, 80 permits", LEASEHOLD, Shape { permits: 80, ..of(Primitive::Semaphore, crowd) }),
        ("1,000 clients on one name", CLIENT_PER_TASK, crowd),
        ("Cluster, 1,024 tasks", LEASEHOLD, Shape::wide(1024).on(Topology::Cluster)),
        ("Cluster, a new name for every turn", LEASEHOLD, fresh_names().on(Topology::Cluster)),
        ("quorum, 1,024 tasks", LEASEHOLD, Shape::wide(1024).on(Topology::Quorum)),
    ];
    let about = "the longest script call under each load, loopback; Redis has real-time priority";
    let workload = Workload::new("stalls", about, &[LongestScript, ScriptsOver1Ms]);
    rows.into_iter().fold(workload.method(SHORT), |workload, (label, contender, shape)| {
        workload.row(label, contender, shape).goals([Goal::new(label, LongestScript, AlwaysUnder(1.0))])
    })
}
