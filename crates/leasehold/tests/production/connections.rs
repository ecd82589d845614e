//! Every way to address a server: IPv6, host names, Unix sockets and database numbers.

use leasehold::Client;
use leasehold::redis::cmd;
use leasehold_testbed::{Deployment, Topology};

use crate::features::everything_works;
use crate::refusals::{assert_error, refusal};
use crate::support::{DEADLINE, World, run, soon};

mod over_ipv6 {
    use super::*;

    fn ipv6(topology: Topology) -> World {
        World::new(Deployment::builder(topology).failover_timeout(DEADLINE).ipv6().start())
    }

    on_topologies!(all, ipv6: everything_works);
}

mod by_host_name {
    use super::*;

    fn host_names(topology: Topology) -> World {
        World::new(Deployment::builder(topology).failover_timeout(DEADLINE).host_names().start())
    }

    on_topologies!([sentinel, cluster], host_names: everything_works);
}

#[test]
fn a_unix_socket_takes_credentials_and_a_database() {
    run(async {
        let server = Deployment::builder(Topology::Single).user("app", "p@ss/word", "~* &* +@all").start();
        let socket = server.unix_url().replace("://", "://app:p%40ss%2Fword@");
        let local = Client::connect(format!("{socket}?db=2&grace=off")).await.unwrap();
        let remote = Client::connect(server.url_with("db=2&grace=off")).await.unwrap();
        let _guard = local.mutex("job").lock().await.unwrap();
        assert!(remote.mutex("job").try_lock().await.unwrap().is_none());

        assert_error!(refusal(server.unix_url()).await, Denied, "credentials");
        assert_error!(refusal(format!("{socket}.gone")).await, Unreachable, "sock.gone", "check the address");
    });
}

async fn databases_keep_their_locks_apart(world: World) {
    let connect = async |db| soon(Client::connect(world.address().replace('?', &format!("/{db}?")))).await.unwrap();
    let (third, same, other) = tokio::join!(connect(3), connect(3), connect(4));
    let _guard = third.mutex("job").lock().await.unwrap();
    assert!(same.mutex("job").try_lock().await.unwrap().is_none());
    drop(soon(other.mutex("job").lock()).await.unwrap());
    assert_eq!(same.list("*").await.unwrap().len(), 1);

    let mut connection = world.primary("lock:job").connect().unwrap();
    cmd("SELECT").arg(3).exec(&mut connection).unwrap();
    assert!(cmd("EXISTS").arg("lock:job").query::<bool>(&mut connection).unwrap());
    assert_eq!(world.keys(), [""; 0], "database 0 is not used");
    assert_error!(refusal(world.url_with("db=16")).await, Unfit, "database number", "one that it has");
}

on_topologies!([single, sentinel, quorum], World::steady: databases_keep_their_locks_apart);
