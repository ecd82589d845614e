//! TLS on every topology. A certificate that cannot be verified is never accepted.

use leasehold::Client;
use leasehold_testbed::{Deployment, Topology};

use crate::features::everything_works;
use crate::refusals::{assert_error, refusal};
use crate::support::{DEADLINE, World, run};

fn mutual(topology: Topology) -> World {
    World::new(Deployment::builder(topology).failover_timeout(DEADLINE).mutual_tls().start())
}

fn by_name(topology: Topology) -> World {
    World::new(Deployment::builder(topology).failover_timeout(DEADLINE).tls().host_names().start())
}

on_topologies!(all, mutual: only_the_right_certificates_work);
on_topologies!([sentinel, cluster], by_name: everything_works);

fn without_query(world: &Deployment) -> String {
    world.url().split('?').next().unwrap().to_owned()
}

async fn only_the_right_certificates_work(world: World) {
    let (address, file) = (without_query(&world), |name| world.directory().join(name));
    let with_ca = || Client::builder(&address).ca_file(file("ca.crt"));
    let stranger = Deployment::builder(Topology::Single).tls().start();
    let foreign = |name| stranger.directory().join(name);

    assert_error!(refusal(&address).await, Unreachable, "UnknownIssuer", "ca_file");
    let unknown_ca = Client::builder(world.address()).ca_file(foreign("ca.crt"));
    assert_error!(unknown_ca.connect().await.unwrap_err(), Unreachable, "invalid peer certificate", "ca_file");

    // The same servers, under a name that their certificates do not have.
    let alias = world.address().replace("127.0.0.1", "[::ffff:127.0.0.1]");
    assert_error!(refusal(alias).await, Unreachable, "not valid for name", "under this name");

    assert_error!(with_ca().connect().await.unwrap_err(), Unreachable, "client certificate", "cert_file");
    let unknown_client = with_ca().client_certificate(foreign("client.crt"), foreign("client.key"));
    assert_error!(unknown_client.connect().await.unwrap_err(), Unreachable, "client certificate", "cert_file");

    assert_error!(refusal(address.replace("rediss", "redis")).await, Unreachable, "TLS", "rediss");
    assert_eq!(world.keys(), [""; 0]);
    everything_works(world).await;
}

async fn tls_to_a_plain_port_is_named(world: World) {
    assert_error!(
        refusal(world.url().replace("redis", "rediss")).await,
        Unreachable,
        "rediss only if the port speaks TLS"
    );
}

on_topologies!(all, World::steady: tls_to_a_plain_port_is_named);

#[test]
fn unusable_files_are_named_and_never_quoted() {
    run(async {
        let world = mutual(Topology::Single);
        let (builder, file) = (|| Client::builder(world.address()), |name| world.directory().join(name));
        let key = std::fs::read_to_string(file("client.key")).unwrap();
        std::fs::write(file("torn.key"), &key[..key.len() / 2]).unwrap();
        for (builder, words) in [
            (builder().ca_file(file("missing.crt")), "missing.crt"),
            (builder().ca_file(file("client.key")), "ca_file"),
            (builder().ca_file(world.directory()), "ca_file"),
            (builder().client_certificate(file("client.key"), file("client.crt")), "cert_file"),
            (builder().client_certificate(file("client.crt"), file("torn.key")), "key_file"),
            (builder().client_certificate(file("client.crt"), file("server.key")), "key_file"),
            (Client::builder(format!("{}?cert_file=client.crt", without_query(&world))), "both"),
            (Client::builder(world.node(0).url()).ca_file(file("ca.crt")), "rediss"),
        ] {
            let error = builder.connect().await.unwrap_err();
            assert!(key.lines().skip(1).take(2).all(|line| !error.to_string().contains(line)), "{error}");
            assert_error!(error, Invalid, words);
        }
    });
}
