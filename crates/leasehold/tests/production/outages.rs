//! When too few witnesses answer, the error and the diagnosis say what to do, and doing it helps.

use leasehold::{Client, Finding, Severity};
use leasehold_testbed::{Node, SERVICE, Topology};

use crate::refusals::{assert_error, refusal};
use crate::support::{World, run, soon, until};

#[track_caller]
fn assert_found(findings: &[Finding], check: &str, severity: Severity, words: &str) {
    let says = |found: &Finding| format!("{} {:?}", found.summary, found.fix).contains(words);
    let fits = |found: &Finding| found.check == check && found.severity == severity && says(found);
    assert!(findings.iter().any(fits), "no {check} with {words:?} in {findings:#?}");
}

async fn until_it_locks(client: &Client) {
    until(async || client.mutex("job").try_lock().await.is_ok_and(|guard| guard.is_some())).await;
}

#[test]
fn sentinels_that_remember_their_predecessors_are_to_be_reset() {
    run(async {
        let world = World::steady(Topology::Sentinel);
        let client = world.client().await;
        // Sentinels learn of each other from these messages. The predecessors' addresses lead nowhere.
        let primary = world.node(0).address().port();
        for (number, sentinel) in (1..).zip(world.sentinels()) {
            let port = sentinel.address().port();
            let hello = format!("127.0.2.{number},{port},{:040x},0,{SERVICE},127.0.0.1,{primary},0", 0xa0 + number);
            world.sentinels().iter().for_each(|node| node.run(&["PUBLISH", "__sentinel__:hello", &hello]));
        }
        until(async || client.status("job").await.is_err()).await;

        assert_error!(refusal(world.address()).await, Unreachable, "4 of the 6 sentinels", "SENTINEL RESET");
        for findings in [client.diagnose().await, Client::builder(world.address()).diagnose().await] {
            let findings = findings.unwrap();
            assert_found(&findings, "connection", Severity::Serious, "4 of the 6 sentinels");
            assert_found(&findings, "witnesses", Severity::Serious, "SENTINEL RESET");
            assert_found(&findings, "version", Severity::Fine, &primary.to_string());
        }

        world.sentinels().iter().for_each(|node| node.run(&["SENTINEL", "RESET", SERVICE]));
        until_it_locks(&client).await;
    });
}

#[test]
fn a_cluster_of_two_is_told_to_add_a_third_node() {
    run(async {
        let world = World::steady(Topology::Cluster);
        let [primary, replica, third] = [3, 4, 5].map(|index| world.node(index));
        world.nodes()[..3].iter().for_each(Node::kill);
        [primary, replica, third].iter().for_each(|node| node.run(&["CLUSTER", "RESET", "SOFT"]));
        primary.run(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
        let join = async |node: &Node| {
            let bus: Vec<String> = primary.query(&["CONFIG", "GET", "cluster-port"]);
            node.run(&["CLUSTER", "MEET", "127.0.0.1", &primary.address().port().to_string(), &bus[1]]);
            until(async || node.try_query::<()>(&["CLUSTER", "REPLICATE", &primary.id()]).is_ok()).await;
            until(async || primary.query::<String>(&["CLUSTER", "NODES"]).contains(&node.id())).await;
        };
        join(replica).await;
        let address = format!("redis+cluster://{}?grace=1s", primary.address());
        let client = soon(Client::connect(&address)).await.unwrap();
        until_it_locks(&client).await;
        assert_found(&client.diagnose().await.unwrap(), "witnesses", Severity::Warning, "three or more");

        replica.kill();
        until(async || client.status("job").await.is_err()).await;
        assert_error!(client.mutex("job").try_lock().await.unwrap_err(), Unreachable, "2 of the 2", "add a third");
        let findings = Client::builder(&address).diagnose().await.unwrap();
        assert_found(&findings, "witnesses", Severity::Serious, "add a third");

        join(third).await;
        until_it_locks(&client).await;
    });
}

#[test]
fn a_diagnosis_shows_what_is_left_of_a_quorum() {
    run(async {
        let world = World::steady(Topology::Quorum(3));
        world.nodes()[..2].iter().for_each(Node::kill);
        let findings = Client::builder(world.address()).diagnose().await.unwrap();
        assert_found(&findings, "connection", Severity::Serious, "no majority");
        assert_found(&findings, "version", Severity::Fine, &world.node(2).address().to_string());
    });
}
