//! Bad input gets an error that names its cause and its fix, and leaves no key behind.

use std::time::Duration;

use leasehold::Client;
use leasehold_testbed::{Deployment, Topology};

use crate::refusals::{assert_error, refusal};
use crate::support::{World, run};

#[test]
fn a_bad_address_or_option_is_explained() {
    run(async {
        let server = Deployment::start(Topology::Single);
        for (form, cause, fix) in [
            ("", "no scheme", "redis://host:6379"),
            ("HOST", "no scheme", "redis://host:6379"),
            ("http://HOST", "unknown scheme", "redis+sentinel://"),
            ("redis+ring://HOST", "unknown scheme", "redis+cluster://"),
            ("redis://", "host 1", "host:port"),
            ("redis://HOST0000", "malformed", "host:port"),
            ("redis://::1:PORT", "malformed", "brackets"),
            ("redis://HOST,HOST", "one host", "redis+quorum://"),
            ("redis+cluster://HOST,", "host 2", "host:port"),
            ("redis://HOST/locks", "not a number", "/2"),
            ("redis://HOST/-1", "not a number", "/2"),
            ("redis://HOST/1/2", "too many parts", "/2"),
            ("redis://HOST#insecure", "'#'", "%23"),
            ("redis+unix://HOST", "socket", "redis+unix:///run/redis.sock"),
            ("redis+sentinel://HOST", "no service", "/mymaster"),
            ("redis+cluster://HOST/1", "only database 0", "`prefix`"),
            ("redis+quorum://HOST", "three servers", "redis://"),
            ("redis://HOST?leese=5s", "unknown option \"leese\"", "prefix, lease, grace"),
            ("redis://HOST?lease=5", "not a duration", "500ms"),
            ("redis://HOST?lease=-5s", "not a duration", "500ms"),
            ("redis://HOST?lease", "not a duration", "500ms"),
            ("redis://HOST?lease=16s", "longer than the grace period", "raise `grace`"),
            ("redis://HOST?grace=0s", "out of range", "100ms to 24h"),
            ("redis://HOST?grace=never", "not a duration", "15s"),
            ("redis://HOST?eviction=allow", "no longer an option", "leave it out"),
            ("redis://HOST?mirror=no", "only be `on` or `off`", "leave it out"),
            ("redis://HOST?prefix=%ff", "not UTF-8", "%25"),
            ("redis://HOST?prefix=leasehold:{", "leasehold's own data", "another prefix"),
        ] {
            let at = server.node(0).address();
            let address = form.replace("HOST", &at.to_string()).replace("PORT", &at.port().to_string());
            assert_error!(refusal(address).await, Invalid, cause, fix);
        }
        assert_eq!(server.keys(), [""; 0]);

        server.node(0).kill();
        assert_error!(refusal(server.url()).await, Unreachable, &server.node(0).address().to_string(), "is running");
    });
}

#[test]
fn a_bad_name_or_lease_is_explained() {
    run(async {
        let server = Deployment::start(Topology::Single);
        let client = Client::builder(server.url()).wait_out_grace(false).connect().await.unwrap();
        assert_error!(client.mutex("").lock().await.unwrap_err(), Invalid, "1 to 1024 bytes", "name the thing");
        assert_error!(client.multi(["a", ""]).lock().await.unwrap_err(), Invalid, "1 to 1024 bytes");
        assert_error!(client.status("").await.unwrap_err(), Invalid, "1 to 1024 bytes");
        let leased = |lease| client.mutex("job").with_lease(lease);
        assert_error!(leased(Duration::ZERO).lock().await.unwrap_err(), Invalid, "out of range", "100ms to 24h");
        assert_error!(leased(Duration::from_secs(16)).lock().await.unwrap_err(), Invalid, "16s", "raise `grace`");
        client.close().await;
        assert_eq!(server.keys(), [""; 0]);
    });
}

#[test]
fn letter_case_spaces_and_a_trailing_newline_work() {
    run(async {
        let servers = Deployment::start(Topology::Quorum(3));
        let [a, b, c] = [0, 1, 2].map(|index| servers.node(index).address().port());
        for address in [
            format!("  REDIS://LocalHost:{a}/0?Grace=OFF&LEASE=2S&prefix=Jobs:\r\n"),
            format!("redis://127.0.0.1:{a}/?grace=off& lease = 2 s &prefix=Jobs:\n"),
            format!("Redis+Quorum://127.0.0.1:{a}, 127.0.0.1:{b} ,127.0.0.1:{c}?grace=off&lease=2s&prefix=Jobs:&\n"),
        ] {
            let client = Client::connect(&address).await.expect(&address);
            assert_eq!(client.lease(), Duration::from_secs(2));
            let _guard = client.mutex("Job").lock().await.unwrap();
            assert!(servers.keys().contains(&"Jobs:Job".to_owned()), "{address}");
            client.close().await;
        }
    });
}

async fn a_server_of_another_kind_is_explained(world: World) {
    let under = |scheme: &str, node: &leasehold_testbed::Node| match scheme {
        "sentinel" => format!("redis+sentinel://{}/mymaster", node.address()),
        _ => format!("redis+{scheme}://{}", node.address()),
    };
    let (first, last) = (world.node(0), world.nodes().last().unwrap());
    let quorum = format!("{},{},{}", under("quorum", first), world.node(1).address(), world.node(2).address());
    match world.topology() {
        Topology::Sentinel => {
            let sentinel = &world.sentinels()[0];
            assert_error!(refusal(last.url()).await, Unfit, "a replica", "its primary");
            assert_error!(refusal(quorum).await, Unfit, "a replica", "its primary");
            assert_error!(refusal(sentinel.url()).await, Unfit, "is a sentinel", "redis+sentinel://");
            assert_error!(refusal(format!("{}/1", sentinel.url())).await, Unfit, "redis+sentinel://");
            assert_error!(refusal(under("cluster", sentinel)).await, Unfit, "not a Cluster node", "check the port");
            let unknown = world.url().replace("mymaster", "other");
            assert_error!(refusal(unknown).await, Unfit, "no service \"other\"", "SENTINEL masters");
        }
        Topology::Cluster => {
            for address in [first.url(), last.url(), format!("{}/1", first.url()), quorum] {
                assert_error!(refusal(address).await, Unfit, "redis+cluster://");
            }
            assert_error!(refusal(under("sentinel", first)).await, Unfit, "not a sentinel", "check the port");
        }
        _ => {
            assert_error!(refusal(under("sentinel", first)).await, Unfit, "not a sentinel", "redis://");
            assert_error!(refusal(under("cluster", first)).await, Unfit, "not a Cluster node", "redis://");
        }
    }
    assert_eq!(world.keys(), [""; 0]);
}

on_topologies!([sentinel, cluster, quorum], World::steady: a_server_of_another_kind_is_explained);

#[test]
fn a_quorum_node_listed_twice_is_refused() {
    run(async {
        let servers = Deployment::start(Topology::Quorum(4));
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| servers.node(index).address());
        let alias = format!("localhost:{}", a.port());
        assert_error!(refusal(format!("redis+quorum://{a},{b},{a}")).await, Invalid, "vote twice", "list it once");
        for hosts in [format!("{a},{b},{alias}"), format!("{alias},{a},{b},{c},{d}")] {
            assert_error!(refusal(format!("redis+quorum://{hosts}")).await, Invalid, &alias, "one server", "once");
        }
        assert_eq!(servers.keys(), [""; 0]);
    });
}

#[test]
fn an_option_of_another_topology_is_not_ignored() {
    run(async {
        let server = Deployment::start(Topology::Single);
        let error = refusal(server.url_with("grace=off&sentinel_password=secret")).await;
        assert_error!(error, Invalid, "sentinel_password", "redis+sentinel://");
    });
}
