use crate::{KEY, on};
use leasehold_testbed::{Deployment, Fault, History, Nemesis, Topology, eventually_ok};
use std::collections::HashSet;
use std::time::Duration;

const BRIEF: Duration = Duration::from_millis(50);

on!(one_round_deals_every_fault_and_recovers_from_each: all);
fn one_round_deals_every_fault_and_recovers_from_each(topology: Topology) {
    let (deployment, history) = (Deployment::builder(topology).proxied().start(), History::new());
    let hosts = [deployment.host("a"), deployment.host("b")];
    let mut nemesis = Nemesis::new(&deployment, &history, 1).keys([KEY]).hosts(&hosts).outage(BRIEF);
    let mut undealt: HashSet<_> = nemesis.faults().into_iter().collect();
    while !undealt.is_empty() {
        let write = || deployment.primary(KEY).try_query::<()>(&["SET", KEY, "value"]);
        eventually_ok(crate::DEADLINE, write);
        assert!(undealt.remove(&nemesis.strike()));
        assert!(deployment.nodes().iter().all(|node| node.is_up()));
    }
    assert_eq!(history.check().faults, nemesis.faults().len());
}

#[test]
fn a_quorum_loses_data_on_a_majority_or_a_minority() {
    let deployment = Deployment::start(Topology::Quorum(5));
    let mut nemesis = Nemesis::new(&deployment, &History::new(), 1).outage(BRIEF);
    for (fault, kept) in [(Fault::RestartEmpty, 2), (Fault::Flush, 2), (Fault::KillPrimary, 3), (Fault::Pause, 5)] {
        deployment.run(KEY, &["SET", KEY, "value"]);
        nemesis.strike_with(fault);
        let keeping = deployment.nodes().iter().filter(|node| crate::get(node, KEY).is_some());
        assert_eq!(keeping.count(), kept, "{fault}");
    }
}

#[test]
fn the_seed_fixes_the_schedule() {
    let deployment = Deployment::start(Topology::Single);
    let schedule = |seed| {
        let mut nemesis = Nemesis::new(&deployment, &History::new(), seed).outage(BRIEF / 10);
        [(); 6].map(|()| nemesis.strike())
    };
    assert_eq!(schedule(1), schedule(1));
    assert_ne!(schedule(1), schedule(2));
}
