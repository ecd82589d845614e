//! Addresses as they are pasted from other clients' settings.

use leasehold::Client;
use leasehold_testbed::{Deployment, Topology};

use crate::refusals::{assert_error, refusal};
use crate::support::run;

#[test]
fn what_the_redis_crate_reads_works() {
    run(async {
        let server = Deployment::builder(Topology::Single).user("app", "p@ss word", "~* &* +@all").start();
        let (host, socket) = (server.node(0).address(), server.node(0).socket_path().display().to_string());
        let first = Client::connect(server.url_with("db=2&grace=off")).await.unwrap();
        let _guard = first.mutex("job").lock().await.unwrap();
        for address in [
            format!("valkey://app:p%40ss%20word@{host}/2"),
            format!("redis://app:p%40ss%20word@{host}/2/?protocol=resp3"),
            format!("Valkey://app:p%40ss%20word@{host}/2?protocol=2"),
            format!("unix://{socket}?db=2&user=app&pass=p%40ss%20word"),
            format!("unix:{socket}?db=2&user=app&pass=p@ss+word&protocol=3"),
            format!("valkey+unix://localhost{socket}?db=2&user=app&pass=p%40ss+word"),
            format!("redis+unix://app@{socket}?db=2&pass=p%40ss+word"),
        ] {
            let client = Client::builder(&address).grace_off().connect().await.expect(&address);
            assert!(client.mutex("job").try_lock().await.unwrap().is_none(), "{address}");
        }
    });
}

#[test]
fn a_password_may_look_like_a_connection_string() {
    run(async {
        let server = Deployment::builder(Topology::Single).password("1,ssl=true").start();
        Client::connect(format!("redis://:1,ssl=true@{}?grace=off", server.node(0).address())).await.unwrap();
    });
}

#[cfg(feature = "tls")]
#[test]
fn valkeys_turns_on_tls_on_any_topology() {
    run(async {
        for topology in [Topology::Single, Topology::Quorum(3)] {
            let servers = Deployment::builder(topology).tls().start();
            let client = Client::connect(servers.url_with("grace=off").replace("rediss", "valkeys")).await.unwrap();
            assert!(client.mutex("job").try_lock().await.unwrap().is_some());
        }
    });
}

#[test]
fn another_clients_form_is_shown_ours_without_the_password() {
    run(async {
        for (form, ours) in [
            ("localhost:6380,password=PW,ssl=True,abortConnect=False", "rediss://:PASSWORD@localhost:6380"),
            ("localhost, Password = a:1,PW, SSL = false", "redis://:PASSWORD@localhost"),
            ("localhost:6380,user=app,password=a://PW", "redis://USER:PASSWORD@localhost:6380"),
            ("redis://localhost:6380,ssl=true,password=a@PW", "rediss://:PASSWORD@localhost:6380"),
            ("password=PW,localhost:6380", "redis://:PASSWORD@HOST:PORT"),
            ("app:PW@localhost,ssl=true", "rediss://HOST:PORT"),
            (
                "localhost:1,localhost:2,serviceName=main,password=PW",
                "redis+sentinel://:PASSWORD@localhost:1,localhost:2/",
            ),
            ("localhost:1,localhost:2,password=PW", "redis+cluster://:PASSWORD@localhost:1,localhost:2"),
            ("host=localhost;password=PW", "redis://"),
            ("sentinel://:PW@localhost:1;sentinel://localhost:2", "write it as redis+sentinel://"),
            ("redis-sentinel://PW@localhost:1,localhost:2/0#main", "write it as redis+sentinel://"),
            ("redis-cluster://:PW@localhost:1", "write it as redis+cluster://"),
            ("redis-socket://:PW@/run/redis.sock", "write it as redis+unix://"),
            ("tls://:PW@localhost:1", "rediss"),
            ("\"redis://:PW@localhost:1\"", "without the quotes"),
            ("'localhost:1,password=PW'\n", "without the quotes"),
            ("“redis://:PW@localhost:1”", "without the quotes"),
            ("REDIS_URL=redis://:PW@localhost:1", "before its scheme"),
            ("redis-cli --tls -a PW -u redis://localhost:1", "before its scheme"),
            ("redis://localhost:1?password=PW", "user:password@"),
            ("redis://:PW@localhost:1?ssl=true", "rediss"),
            ("rediss://:PW@localhost:1?ssl_cert_reqs=none", "always verified"),
            ("rediss://:PW@localhost:1/#insecure", "always verified"),
            ("redis://:PW@localhost:1?protocol=4", "resp3"),
        ] {
            let address = form.replace("PW", "hunter2");
            // Looked at before connecting, as a password that was taken for a host must not be looked up.
            let builder = format!("{:?}", Client::builder(&address));
            assert!(builder.contains("Invalid") && !builder.contains("hunter2"), "{form}: {builder}");
            assert_error!(refusal(address).await, Invalid, ours);
        }
    });
}
