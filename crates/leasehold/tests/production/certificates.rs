//! Certificates as people make them with `openssl`, and files that are replaced while a client runs.

use std::fs;
use std::process::Command;

use leasehold::{Client, Error};
use leasehold_testbed::{Deployment, Topology};

use crate::refusals::{assert_error, refusal};
use crate::support::{DEADLINE, World, run, soon, until};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";

fn openssl(world: &World, arguments: &str) {
    let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(world.directory()).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

/// Writes `name.crt` and `name.key`.
fn self_signed(world: &World, name: &str, options: &str) {
    openssl(world, &format!("req -x509 {NEW_KEY} -subj /CN=localhost -keyout {name}.key -out {name}.crt {options}"));
}

/// The same, but signed by `issuer`.
fn issued(world: &World, name: &str, issuer: &str, extension: &str) {
    openssl(world, &format!("req {NEW_KEY} -subj /CN={name} -keyout {name}.key -out request"));
    fs::write(world.directory().join("extension"), extension).unwrap();
    let extension = if extension.is_empty() { "" } else { "-extfile extension" };
    let issuer = format!("-CA {issuer}.crt -CAkey {issuer}.key");
    openssl(world, &format!("x509 -req -in request {issuer} -set_serial 1 -out {name}.crt {extension}"));
}

fn version_1(world: &World) {
    issued(world, "old", "authority", "");
    // From 3.2 on OpenSSL makes version 1 only with this option, which earlier ones refuse.
    let arguments = "req -x509v1 -key old.key -subj /CN=old -CA authority.crt -CAkey authority.key -out old.crt";
    Command::new("openssl").args(arguments.split(' ')).current_dir(world.directory()).output().unwrap();
}

fn expired(world: &World) {
    let mut subject = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    subject.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    fs::write(file(world, "expired.crt"), subject.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(file(world, "expired.key"), key.serialize_pem()).unwrap();
}

fn file(world: &World, name: &str) -> String {
    world.directory().join(name).display().to_string()
}

fn serve(world: &World, name: &str) {
    let (cert, key) = (file(world, &format!("{name}.crt")), file(world, &format!("{name}.key")));
    for node in world.nodes() {
        node.run(&["CONFIG", "SET", "tls-cert-file", &cert, "tls-key-file", &key]);
    }
}

fn with_tls(topology: Topology) -> World {
    World::new(Deployment::builder(topology).failover_timeout(DEADLINE).tls().start())
}

async fn lock_trusting(world: &World, ca_file: &str) -> Result<(), Error> {
    let client = Client::builder(world.url()).grace_off().ca_file(file(world, ca_file)).connect().await?;
    client.mutex("job").lock().await?.unlock().await
}

#[test]
fn the_very_certificate_in_ca_file_is_trusted_and_no_other() {
    run(async {
        let world = with_tls(Topology::Single);
        self_signed(&world, "bare", "");
        self_signed(&world, "named", "-addext subjectAltName=IP:127.0.0.1");
        issued(&world, "leaf", "bare", "subjectAltName=IP:127.0.0.1");
        for name in ["bare", "named", "leaf"] {
            serve(&world, name);
            lock_trusting(&world, &format!("{name}.crt")).await.expect(name);
            assert_error!(lock_trusting(&world, "ca.crt").await.unwrap_err(), Unreachable, "ca_file");
        }
        // It has the same subject, but another key.
        serve(&world, "named");
        assert_error!(lock_trusting(&world, "bare.crt").await.unwrap_err(), Unreachable, "signed by itself");

        issued(&world, "server", "bare", "subjectAltName=DNS:other.test\nbasicConstraints=CA:FALSE");
        issued(&world, "offspring", "server", "subjectAltName=IP:127.0.0.1");
        serve(&world, "offspring");
        assert_error!(lock_trusting(&world, "server.crt").await.unwrap_err(), Unreachable, "UnknownIssuer");

        self_signed(&world, "elsewhere", "-addext subjectAltName=DNS:elsewhere.test");
        serve(&world, "elsewhere");
        let error = lock_trusting(&world, "elsewhere.crt").await.unwrap_err();
        assert_error!(error, Unreachable, "elsewhere.test", "tls_server_name");

        expired(&world);
        serve(&world, "expired");
        assert_error!(lock_trusting(&world, "expired.crt").await.unwrap_err(), Unreachable, "expired", "renew");
    });
}

#[test]
fn what_is_wrong_with_a_certificate_is_named() {
    run(async {
        let world = with_tls(Topology::Single);
        self_signed(&world, "authority", "");
        issued(&world, "nameless", "authority", "basicConstraints=CA:FALSE");
        issued(&world, "for-clients", "authority", "subjectAltName=IP:127.0.0.1\nextendedKeyUsage=clientAuth");
        version_1(&world);
        expired(&world);
        for (name, cause, fix) in [
            ("nameless", "no subject alternative name", "subjectAltName=DNS:"),
            ("old", "version 1", "subjectAltName=DNS:"),
            ("expired", "expired", "renew"),
            ("for-clients", "server authentication", "serverAuth"),
        ] {
            serve(&world, name);
            assert_error!(lock_trusting(&world, "authority.crt").await.unwrap_err(), Unreachable, cause, fix);
        }
        let old = Client::builder(world.url()).client_certificate(file(&world, "old.crt"), file(&world, "old.key"));
        assert_error!(old.connect().await.unwrap_err(), Invalid, "cert_file", "version 1");
    });
}

#[test]
fn cluster_nodes_that_announce_addresses_are_verified_under_the_given_name() {
    run(async {
        let world = with_tls(Topology::Cluster);
        self_signed(&world, "authority", "");
        issued(&world, "named", "authority", "subjectAltName=DNS:localhost");
        serve(&world, "named");
        let (seed, ca_file) = (world.node(0).address().port(), file(&world, "authority.crt"));
        let address = format!("rediss+cluster://localhost:{seed}?grace=1s&ca_file={ca_file}");
        assert_error!(refusal(&address).await, Unreachable, "not valid for name", "tls_server_name");
        assert_error!(refusal(format!("{address}&tls_server_name=other.test")).await, Unreachable, "other.test");
        assert_error!(refusal(format!("{address}&tls_server_name=localhost:1")).await, Invalid, "without a port");
        let client = soon(Client::connect(format!("{address}&tls_server_name= LocalHost"))).await.unwrap();
        soon(client.multi(["a", "b", "c"]).lock()).await.unwrap().unlock().await.unwrap();
    });
}

#[test]
fn a_holder_reconnects_with_certificates_that_were_replaced_or_removed() {
    run(async {
        let world = World::new(Deployment::builder(Topology::Single).mutual_tls().start());
        let client = Client::connect(world.url_with("grace=off")).await.unwrap();
        let guard = client.mutex("job").lock().await.unwrap();
        let reconnect = async || {
            world.kill_connections();
            until(async || guard.check().map(|()| !world.subscribers().is_empty()).unwrap()).await;
        };
        fs::remove_file(file(&world, "client.key")).unwrap();
        reconnect().await;

        self_signed(&world, "ca", "");
        issued(&world, "next", "ca", "subjectAltName=IP:127.0.0.1");
        issued(&world, "client", "ca", "extendedKeyUsage=clientAuth");
        serve(&world, "next");
        reconnect().await;
        guard.unlock().await.unwrap();
    });
}
