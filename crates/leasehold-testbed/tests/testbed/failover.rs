use crate::{DEADLINE, KEY, get, on, set_everywhere};
use leasehold_testbed::{Deployment, Topology};

on!(a_primary_that_dies_ahead_of_its_replicas_takes_its_last_writes_along: replicated);
fn a_primary_that_dies_ahead_of_its_replicas_takes_its_last_writes_along(topology: Topology) {
    let deployment = Deployment::builder(topology).proxied().start();
    set_everywhere(&deployment, "replicated");
    let old = deployment.primary(KEY);
    deployment.cut_replication(&old);
    old.run(&["SET", KEY, "lost"]);
    old.kill();
    let new = deployment.wait_for_failover(KEY, &old);
    deployment.recover();
    assert!(old.replicates(&new));
    assert_eq!(get(&new, KEY).as_deref(), Some("replicated"));
}

on!(a_partitioned_primary_is_replaced_without_knowing: replicated);
fn a_partitioned_primary_is_replaced_without_knowing(topology: Topology) {
    let deployment = Deployment::builder(topology).proxied().start();
    let old = deployment.primary(KEY);
    deployment.partition(&[(&old).into()]);
    let new = deployment.wait_for_failover(KEY, &old);
    assert!(old.is_primary() && new.is_primary());
    deployment.recover();
    assert!(old.replicates(&new));
}

on!(fails_over_there_and_back: replicated);
fn fails_over_there_and_back(topology: Topology) {
    let deployment = Deployment::builder(topology).failover_timeout(DEADLINE).start();
    set_everywhere(&deployment, "kept");
    let first = deployment.primary(KEY);
    assert_ne!(deployment.fail_over(KEY), first);
    assert!(!first.is_primary());
    deployment.fail_over(KEY);
    deployment.fail_over(KEY);
    deployment.fail_over_to(KEY, &first);
    assert_eq!(deployment.primary(KEY), first);
    assert_eq!(get(&first, KEY).as_deref(), Some("kept"));
}

#[test]
fn a_slot_stays_half_migrated_until_finished() {
    let deployment = Deployment::builder(Topology::Cluster).failover_timeout(DEADLINE).proxied().start();
    deployment.run(KEY, &["MSET", "{job}a", "1", "{job}b", "2"]);
    let migration = deployment.begin_migration(KEY);
    let source = migration.source().clone();
    let refusal = |key| source.try_query::<()>(&["GET", key]).unwrap_err().code().map(String::from);
    migration.move_key("{job}a");
    assert_eq!(migration.remaining_keys(), ["{job}b"]);
    assert_eq!(refusal("{job}a").as_deref(), Some("ASK"));

    let target = migration.finish();
    let binary_key = b"{job}\xff";
    redis::cmd("SET").arg(binary_key).arg(3).exec(&mut target.connect().unwrap()).unwrap();
    assert_eq!(deployment.primary(KEY), target);
    assert_eq!(refusal("{job}b").as_deref(), Some("MOVED"));
    assert_eq!(get(&target, "{job}b").as_deref(), Some("2"));

    let onward = deployment.begin_migration(KEY);
    onward.move_half();
    assert_eq!(onward.remaining_keys().len(), 1);
    onward.finish();
    assert_eq!(deployment.migrate(KEY).query::<u64>(&["DBSIZE"]), 3);
}
