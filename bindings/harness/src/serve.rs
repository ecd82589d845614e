//! Faults on request.

use leasehold_testbed::{Deployment, Node};
use redis::Value;

pub fn run(deployment: &Deployment) {
    println!("{}", deployment.url());
    for line in std::io::stdin().lines().map_while(Result::ok) {
        println!("{}", answer(deployment, &line.split_whitespace().collect::<Vec<_>>()));
    }
}

fn answer(deployment: &Deployment, request: &[&str]) -> String {
    let on_all = |fault: fn(&Node)| deployment.nodes().iter().for_each(fault);
    match request {
        ["kill"] => on_all(Node::kill),
        ["pause"] => on_all(Node::pause),
        ["recover"] => deployment.recover(),
        ["restart"] => {
            on_all(Node::kill);
            deployment.recover();
        }
        ["flush"] => deployment.flush(),
        ["failover", key] => drop(deployment.fail_over(key)),
        ["query", key, command @ ..] => {
            let reply: Value = deployment.query(key, command);
            let text = redis::from_redis_value_ref::<String>(&reply).unwrap_or_else(|_| format!("{reply:?}"));
            return text.replace(['\r', '\n'], " ");
        }
        _ => panic!("{request:?} is not a request; see `serve --help`"),
    }
    "ok".into()
}
