use crate::{DEADLINE, KEY, connect, get, on};
use leasehold_testbed::{Builder, Deployment, Node, Topology, eventually};
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};

fn patient(topology: Topology) -> Builder {
    Deployment::builder(topology).failover_timeout(DEADLINE)
}

fn seeds(nodes: &[Node]) -> String {
    nodes.iter().map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
}

on!(serves_at_its_url_until_dropped: single = Single, sentinel = Sentinel, cluster = Cluster, quorum = Quorum(5));
fn serves_at_its_url_until_dropped(topology: Topology) {
    let deployment = patient(topology).config("maxmemory 77mb").start();
    let (nodes, sentinels) = (deployment.nodes().to_vec(), deployment.sentinels());
    let expected = match topology {
        Topology::Single => format!("redis://{}", seeds(&nodes)),
        Topology::Sentinel => format!("redis+sentinel://{}/mymaster", seeds(sentinels)),
        Topology::Cluster => format!("redis+cluster://{}", seeds(&nodes)),
        Topology::Quorum(_) => format!("redis+quorum://{}", seeds(&nodes)),
    };
    assert_eq!(deployment.url_with("lease=1s"), format!("{expected}?lease=1s"));
    assert_eq!(topology.to_string().parse(), Ok(topology));
    assert!(nodes.iter().all(|node| node.info("maxmemory") == Some(77 << 20)));

    for key in ["a", "b", "c"] {
        deployment.run(key, &["SET", key, "1"]);
        assert!(deployment.primaries_of(key).iter().all(|node| get(node, key).is_some()));
    }
    assert_eq!(deployment.keys(), ["a", "b", "c"]);
    deployment.flush();
    assert!(deployment.keys().is_empty());

    let directory = deployment.directory().to_owned();
    drop(deployment);
    assert!(!directory.exists());
    assert!(nodes.iter().all(|node| node.pid().is_none()));
}

#[test]
fn a_restart_keeps_the_port_and_only_the_data_asked_for() {
    let deployment = Deployment::start(Topology::Single);
    let node = deployment.node(0);
    node.run(&["SET", KEY, "old"]);
    let snapshot = node.snapshot();
    node.run(&["SET", KEY, "new"]);
    node.kill();
    assert!(TcpStream::connect(node.address()).is_err());
    node.restart_from(&snapshot);
    assert_eq!(get(node, KEY).as_deref(), Some("old"));
    node.restart();
    for url in [deployment.url(), deployment.unix_url()] {
        assert_eq!(redis::cmd("DBSIZE").query(&mut connect(&url).unwrap()), Ok(0));
    }
}

#[test]
fn a_paused_server_answers_only_once_resumed() {
    let deployment = Deployment::start(Topology::Single);
    let mut client = connect(&deployment.url()).unwrap();
    deployment.node(0).pause();
    client.set_read_timeout(Some(DEADLINE / 300)).unwrap();
    assert!(redis::cmd("INCR").arg(KEY).exec(&mut client).unwrap_err().is_timeout());
    deployment.recover();
    eventually(DEADLINE, || get(deployment.node(0), KEY).is_some());
    client = connect(&deployment.url()).unwrap();
    deployment.kill_connections();
    assert!(redis::cmd("PING").exec(&mut client).unwrap_err().is_connection_dropped());
}

on!(credentials_are_required_and_survive_quoting: all);
fn credentials_are_required_and_survive_quoting(topology: Topology) {
    let (secret, encoded) = ("p@ss \"w\"\n'é\\", "p%40ss%20%22w%22%0A%27%C3%A9%5C");
    let by_password = patient(topology).password(secret).sentinel_password("watch");
    let by_user = patient(topology).user("app", secret, "~* +@all").sentinel_user("eye", "watch");
    for (builder, user, watcher) in [(by_password, "", ""), (by_user, "app", "eye")] {
        let deployment = builder.start();
        assert!(deployment.url().contains(&format!("://{user}:{encoded}@")));
        assert_eq!(deployment.url().ends_with("sentinel_password=watch"), topology == Topology::Sentinel);
        let logins = [(deployment.nodes(), user, encoded), (deployment.sentinels(), watcher, "watch")];
        for (nodes, user, password) in logins {
            for node in nodes {
                let ping = |url: &str| redis::cmd("PING").exec(&mut connect(url)?);
                assert!(ping(&node.url()).is_err());
                ping(&format!("redis://{user}:{password}@{}", node.address())).unwrap();
            }
        }
    }
}

on!(listens_on_ipv6: all);
fn listens_on_ipv6(topology: Topology) {
    let deployment = patient(topology).ipv6().start();
    assert!(deployment.url().contains("://[::1]:"));
    let mut client = connect(&deployment.primary(KEY).url()).unwrap();
    assert_eq!(redis::cmd("INCR").arg(KEY).query(&mut client), Ok(1));
}

on!(announces_host_names: replicated);
fn announces_host_names(topology: Topology) {
    let deployment = patient(topology).host_names().start();
    let primary = deployment.fail_over(KEY);
    let named = match deployment.sentinels().first() {
        Some(sentinel) => sentinel.query::<Vec<String>>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "mymaster"]).join(":"),
        None => {
            let moved = deployment.replicas(&primary)[0].try_query::<()>(&["GET", KEY]).unwrap_err();
            moved.redirect_node().unwrap().0.to_owned()
        }
    };
    assert_eq!(named, format!("localhost:{}", primary.address().port()));
}

#[cfg(feature = "tls")]
on!(speaks_only_tls: all);
#[cfg(feature = "tls")]
fn speaks_only_tls(topology: Topology) {
    // Replicas, sentinels and the bus verify each other's certificates, or it is never healthy.
    let deployment = patient(topology).mutual_tls().proxied().start();
    let url = deployment.url();
    assert!(url.starts_with("rediss") && url.contains("ca_file=") && url.contains("key_file="));
    let primary = deployment.primary(KEY);
    assert!(connect(&primary.url()).and_then(|mut plain| redis::cmd("PING").exec(&mut plain)).is_err());

    let ping = |options: &[&str]| {
        let mut cli = Command::new("redis-cli");
        cli.current_dir(deployment.directory()).args(["--tls", "--cacert", "ca.crt"]).args(options);
        cli.args(["-p", &primary.address().port().to_string(), "PING"]).output().unwrap().stdout
    };
    assert_eq!(ping(&["--cert", "client.crt", "--key", "client.key"]), b"PONG\n");
    assert_ne!(ping(&[]), b"PONG\n");
}

#[test]
#[should_panic(expected = "no-such-directive")]
fn a_refused_configuration_shows_the_servers_complaint() {
    Deployment::builder(Topology::Single).config("no-such-directive 1").start();
}

/// The calling test again, as a child process. There this call serves a deployment instead.
fn child_with_a_server() -> Command {
    if std::env::var_os("TESTBED_CHILD").is_some() {
        let deployment = Deployment::start(Topology::Single);
        eprintln!("{}", deployment.node(0).address());
        std::thread::sleep(DEADLINE);
        panic!("the parent did not kill this process");
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env("TESTBED_CHILD", "1");
    command
}

#[test]
fn a_missing_binary_names_the_fix() {
    let output = child_with_a_server().env("LEASEHOLD_TEST_SERVER", "/no/such/server").output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(complaint.contains("/no/such/server") && complaint.contains("install Redis"), "{complaint}");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux's parent-death signal")]
fn servers_die_with_a_killed_test_process() {
    let mut command = child_with_a_server();
    let leftovers = tempfile::tempdir().unwrap();
    let mut child =
        command.env("TMPDIR", leftovers.path()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let socket = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let mut client = connect(&format!("redis://{socket}")).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    eventually(DEADLINE, || redis::cmd("PING").exec(&mut client).is_err());
}
