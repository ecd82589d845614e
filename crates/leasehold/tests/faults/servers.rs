//! Redis keeps its data, but cannot serve for a while, or has someone else's key under a lock's name.

use std::time::Duration;

use leasehold::redis::pipe;
use leasehold::{Client, Error, Severity};
use leasehold_testbed::{Node, Proxy, Topology, now};

use crate::crew::{Crew, KEY, NAME};
use crate::scene::{Scene, connect};
use crate::support::{answered, soon, until, until_waiters};

on_topologies!(all, Scene::brief:
    holders_survive_killed_connections_and_flushed_scripts,
    holders_survive_a_server_that_is_out_of_memory,
    foreign_keys_are_busy_until_they_go,
    observer_catches_up_after_a_reconnect,
    operators_can_look_at_a_server_that_refuses_writes,
    locks_are_released_and_shown_on_a_server_that_is_out_of_memory,
);
on_topologies!(all, Scene::roomy: holders_survive_loading_busy_and_paused_servers);
on_topologies!([single, sentinel, cluster], Scene::brief: fenced_write_that_runs_out_of_memory_disturbs_no_lock);
on_topologies!([single], managed_pair: holders_follow_a_managed_endpoint_that_turns_read_only);

/// One attempt at a name that nobody holds, which an outage must not make look busy.
async fn attempt_free_name(client: &Client) -> Result<(), Error> {
    // The guard is dropped, as an unlock would wait for the outage to end.
    client.mutex("{job}free").try_lock().await.map(|guard| assert!(guard.is_some(), "a free name was reported as busy"))
}

/// Attempts a free name until the error has Redis's own code in it.
async fn until_refused_with(client: &Client, code: &str) {
    let has_code = |error: Error| matches!(error, Error::Unreachable { message, .. } if message.contains(code));
    until(async || attempt_free_name(client).await.is_err_and(has_code)).await;
}

async fn until_served(client: &Client) {
    until(async || attempt_free_name(client).await.is_ok()).await;
}

/// Row 11.
async fn holders_survive_killed_connections_and_flushed_scripts(scene: Scene) {
    let client = scene.client("client").await;
    scene
        .holders_survive(async || {
            for _ in 0..3 {
                scene.kill_connections();
                attempt_free_name(&client).await.unwrap();
                scene.run(KEY, &["SCRIPT", "FLUSH"]);
                attempt_free_name(&client).await.unwrap();
            }
        })
        .await;
}

/// Runs a command that occupies each keeper, while `meanwhile` runs.
async fn occupy(scene: &Scene, command: &'static [&str], meanwhile: impl AsyncFnOnce(&[Node])) {
    let keepers = scene.keepers();
    let start = |node: Node| tokio::task::spawn_blocking(move || drop(node.try_query::<()>(command)));
    let running: Vec<_> = keepers.iter().cloned().map(start).collect();
    meanwhile(&keepers).await;
    for command in running {
        soon(command).await.unwrap();
    }
}

/// Row 11. Holders get a renewal in between, so that the outages do not add up.
async fn holders_survive_loading_busy_and_paused_servers(scene: Scene) {
    let client = scene.client("client").await;
    let recuperate = async || {
        until_served(&client).await;
        tokio::time::sleep(scene.lease / 4).await;
    };
    let outages = async || {
        // Forty keys of 1 KiB take most of a second to load, and Redis answers between them. The tables of Cluster's
        // other slots would add minutes.
        const DROP_UNUSED_TABLES: &str = "for _, key in ipairs(redis.call('KEYS', 'leasehold:*:epoch:*')) do
            if redis.call('HLEN', key) < 6 then redis.call('DEL', key) end end";
        if scene.topology() == Topology::Cluster {
            scene.run(KEY, &["EVAL", DROP_UNUSED_TABLES, "0"]);
        }
        scene.run(KEY, &["CONFIG", "SET", "rdbcompression", "no", "key-load-delay", "20000"]);
        scene.run(KEY, &["CONFIG", "SET", "loading-process-events-interval-bytes", "1024"]);
        scene.run(KEY, &["DEBUG", "POPULATE", "40", "{job}filler", "1024"]);
        occupy(&scene, &["DEBUG", "RELOAD"], async |_| until_refused_with(&client, "LOADING").await).await;
        recuperate().await;

        scene.run(KEY, &["CONFIG", "SET", "busy-reply-threshold", "100"]);
        occupy(&scene, &["EVAL", "while true do end", "0"], async |keepers| {
            until_refused_with(&client, "BUSY").await;
            for node in keepers {
                until(async || node.try_query::<()>(&["SCRIPT", "KILL"]).is_ok()).await;
            }
        })
        .await;
        scene.run(KEY, &["CONFIG", "SET", "busy-reply-threshold", "5000"]);
        recuperate().await;

        for what in ["WRITE", "ALL"] {
            scene.run(KEY, &["CLIENT", "PAUSE", "1000", what]);
            recuperate().await;
        }
    };
    scene.holders_survive(outages).await;
}

/// Row 11. It lasts longer than a lease.
async fn holders_survive_a_server_that_is_out_of_memory(scene: Scene) {
    let client = scene.client("client").await;
    scene
        .holders_survive(async || {
            scene.run(KEY, &["CONFIG", "SET", "maxmemory", "1"]);
            let refused = scene.primary(KEY).try_query::<()>(&["SET", "{job}data", "more"]).unwrap_err();
            assert_eq!(refused.code(), Some("OOM"));
            // Whether it is granted or refused, it is not busy.
            let _ = attempt_free_name(&client).await;
            scene.outlast_lease().await;
            scene.run(KEY, &["CONFIG", "SET", "maxmemory", "0"]);
        })
        .await;
}

/// Row 11. The writes share their connection with the renewals.
async fn fenced_write_that_runs_out_of_memory_disturbs_no_lock(scene: Scene) {
    let client = scene.client("client").await;
    let guard = soon(client.mutex(NAME).lock()).await.unwrap();
    scene.run(KEY, &["CONFIG", "SET", "maxmemory", "1"]);
    let began = now();
    while now() < began + scene.lease * 3 / 2 {
        let error = client.fenced::<()>("{job}data", guard.token(), pipe().set("{job}data", 1)).await.unwrap_err();
        assert!(error.to_string().contains("out of memory"), "{error}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    guard.unlock().await.unwrap();
}

/// Two plain servers, of which the second replicates the first.
fn managed_pair(_: Topology) -> Scene {
    let scene = Scene::roomy(Topology::Quorum(2));
    let primary = scene.node(0).direct_address();
    scene.node(1).run(&["REPLICAOF", &primary.ip().to_string(), &primary.port().to_string()]);
    scene
}

/// Row 11. The old primary closes no connection, so only `READONLY` says that the endpoint leads elsewhere now.
async fn holders_follow_a_managed_endpoint_that_turns_read_only(scene: Scene) {
    let (old, new) = (scene.node(0), scene.node(1));
    until(async || new.info::<String>("master_link_status").as_deref() == Some("up")).await;
    let endpoint = Proxy::start(old.direct_address());
    let address = format!("{}?{}", endpoint.url(), scene.options());
    let holders = Crew::holders(connect(&address, "holder").await, &scene.history, "holder", scene.parts()).await;
    let rivals = Crew::rivals(connect(&address, "rival").await, &scene.history, "rival", scene.parts()).await;

    old.run(&["FAILOVER"]);
    until(async || new.is_primary() && !old.is_primary()).await;
    assert!(attempt_free_name(&rivals.client).await.is_err());
    endpoint.retarget(new.direct_address());
    scene.assert_survival(holders, rivals).await;
    assert!(old.info::<String>("errorstat_READONLY").is_some());
}

/// Row 20.
async fn foreign_keys_are_busy_until_they_go(scene: Scene) {
    let client = scene.client("client").await;
    let foreigners: [(&str, &[&str]); 3] = [
        ("{job}string", &["SET", "lock:{job}string", "theirs", "EX", "600"]),
        ("{job}eternal", &["SET", "lock:{job}eternal", "theirs"]),
        ("{job}hash", &["HSET", "lock:{job}hash", "owner", "them"]),
    ];
    let state = |key| (scene.query::<Vec<u8>>(key, &["DUMP", key]), scene.query::<i64>(key, &["PEXPIRETIME", key]));
    let mut waiters = Vec::new();
    for (name, write) in foreigners {
        scene.run(KEY, write);
        let (before, mutex) = (state(write[1]), client.mutex(name));
        assert!(mutex.try_lock().await.unwrap().is_none());
        assert!(
            answered(async || client.rwlock(name).try_read_for(Duration::from_millis(50)).await)
                .await
                .unwrap()
                .is_none()
        );
        waiters.push((write[1], before, tokio::spawn(async move { mutex.lock().await })));
    }
    scene.outlast_lease().await;
    for (key, before, waiter) in waiters {
        assert!(!waiter.is_finished() && state(key) == before, "{key}");
        scene.run(KEY, &["DEL", key]);
        drop(scene.promptly(waiter).await.unwrap().unwrap());
    }
}

/// The leader changes while the observer is away, and again once it is back.
async fn observer_catches_up_after_a_reconnect(scene: Scene) {
    let election = scene.client("candidate").await.election(NAME);
    let watcher = scene.client("observer").await;
    let mut leadership = soon(election.campaign("first")).await.unwrap();
    let mut observer = watcher.election(NAME).observe();
    let mut until_leader = async |value: &str| {
        while soon(observer.next()).await.unwrap().unwrap().is_none_or(|leader| leader.value != value) {}
    };
    until_leader("first").await;

    let link = scene.host("observer");
    for (value, away) in [("second", true), ("third", false)] {
        let candidate = election.clone();
        let campaign = tokio::spawn(async move { candidate.campaign(value).await });
        until_waiters(&watcher, NAME, 1).await;
        if away {
            link.black_hole();
        }
        let change = async {
            leadership.resign().await.unwrap();
            let next = soon(campaign).await.unwrap().unwrap();
            if away {
                scene.outlast_lease().await;
                link.lose_held();
            }
            next
        };
        (leadership, ()) = tokio::join!(change, until_leader(value));
    }
}

/// Makes each primary's next save fail, after which it answers writes with `MISCONF`.
async fn fail_to_save(scene: &Scene) {
    for node in scene.primaries() {
        let directory = node.socket_path().with_file_name("dump.rdb");
        let _ = std::fs::remove_file(&directory);
        std::fs::create_dir(&directory).unwrap();
        node.run(&["CONFIG", "SET", "save", "3600 1"]);
        until(async || node.try_query::<()>(&["BGSAVE"]).is_ok()).await;
        until(async || node.info::<String>("rdb_last_bgsave_status").as_deref() == Some("err")).await;
    }
}

/// Also from a new client, and for a prefix that has no table yet.
async fn operators_can_look_at_a_server_that_refuses_writes(scene: Scene) {
    let guard = soon(scene.client("holder").await.mutex(NAME).lock()).await.unwrap();
    let token = guard.token();
    guard.unlock_after(Duration::from_secs(600)).await.unwrap();
    for code in ["NOREPLICAS", "MISCONF"] {
        let replicas = if code == "NOREPLICAS" { "5" } else { "0" };
        scene.run_on_primaries(&["CONFIG", "SET", "min-replicas-to-write", replicas]);
        if code == "MISCONF" {
            fail_to_save(&scene).await;
        }
        let builder = Client::builder(scene.address("operator")).wait_out_grace(false);
        let operator = soon(builder.clone().connect()).await.unwrap();
        assert_eq!(operator.status(NAME).await.unwrap().holders[0].token, token);
        assert_eq!(operator.list("*").await.unwrap().len(), 1);
        let findings = operator.diagnose().await.unwrap();
        assert!(findings.iter().any(|found| found.check == "writes" && found.severity == Severity::Serious));
        until_refused_with(&operator, code).await;

        let unused = soon(builder.prefix("unused:").connect()).await.unwrap();
        assert_eq!(unused.status(NAME).await.unwrap().holders, []);
        assert_eq!(unused.list("*").await.unwrap(), []);
    }
}

/// Row 11. `watch` and `force_release` write, from a script that declares no flags.
async fn locks_are_released_and_shown_on_a_server_that_is_out_of_memory(scene: Scene) {
    let client = scene.client("client").await;
    let [first, _second] = [NAME, "{job}other"].map(|name| client.mutex(name)).map(async |mutex| mutex.lock().await);
    let (first, _second) = (soon(first).await.unwrap(), soon(_second).await.unwrap());
    scene.run(KEY, &["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(soon(client.watch(NAME).next()).await.unwrap().holders.len(), 1);
    first.unlock().await.unwrap();
    assert_eq!(soon(client.force_release("{job}other")).await.unwrap().len(), 1);
    assert_eq!(client.list("*").await.unwrap(), []);
}
