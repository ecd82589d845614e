//! Host names with dead addresses, names that move, and resolvers that are slow or down.

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use leasehold::{Client, Error, Guard};
use leasehold_testbed::{Deployment, Proxy, Topology};

use crate::refusals::{assert_error, refusal};
use crate::resolver::point;
use crate::support::{DEADLINE, World, run, soon, until};

const AT_ONCE: Duration = Duration::ZERO;
/// Longer than a lease, and than any call waits for Redis.
const SLOW: Duration = Duration::from_secs(6);

/// Another loopback address with the same port.
fn beside(address: SocketAddr, number: u8) -> SocketAddr {
    SocketAddr::from(([127, 0, 2, number], address.port()))
}

/// Linux drops the packets of new connections while a listener's queue is full.
fn drop_packets_to(address: SocketAddr) -> impl Sized {
    let listener = TcpListener::bind(address).unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let queued = TcpStream::connect(address).unwrap();
    (listener, queued)
}

fn by_name(world: &World, name: &str) -> String {
    world.address().replace("127.0.0.1", name)
}

/// Only a renewal over a new connection can restore the plain key.
async fn reconnects_and_renews(world: &World, guard: &Guard) {
    world.kill_connections();
    world.run("lock:job", &["DEL", "lock:job"]);
    until(async || guard.check().map(|()| world.query("lock:job", &["EXISTS", "lock:job"])).unwrap()).await;
}

#[test]
fn dead_addresses_of_a_name_are_passed_over() {
    run(async {
        let world = World::steady(Topology::Single);
        let server = world.node(0).address();
        let [dropping, also_dropping, mute, refusing] = [1, 2, 3, 4].map(|number| beside(server, number));
        let _dead = (drop_packets_to(dropping), drop_packets_to(also_dropping), TcpListener::bind(mute).unwrap());
        point("many.test", &[dropping, also_dropping, mute, refusing, server].map(|at| at.ip()), AT_ONCE);

        let client = soon(Client::connect(by_name(&world, "many.test"))).await.unwrap();
        reconnects_and_renews(&world, &client.mutex("job").lock().await.unwrap()).await;
    });
}

#[test]
fn what_a_server_says_is_not_hidden_by_a_dead_address() {
    run(async {
        let world = World::new(Deployment::builder(Topology::Single).password("secret").start());
        let server = world.node(0).address();
        let _dead = drop_packets_to(beside(server, 1));
        point("mixed.test", &[beside(server, 1).ip(), server.ip()], AT_ONCE);
        assert_error!(refusal(by_name(&world, "mixed.test").replace("secret", "wrong")).await, Denied, "credentials");
        assert_error!(refusal(by_name(&world, "unknown.test")).await, Unreachable, "cannot resolve unknown.test");
    });
}

async fn a_slow_or_failing_resolver_costs_no_lock(world: World) {
    let (name, here) = (format!("slow-{}.test", world.topology()), [world.node(0).address().ip()]);
    point(&name, &here, SLOW);
    let client = soon(Client::connect(by_name(&world, &name))).await.unwrap();
    reconnects_and_renews(&world, &client.mutex("job").lock().await.unwrap()).await;

    let name = name.replace("slow", "failing");
    point(&name, &here, AT_ONCE);
    let client = soon(Client::connect(by_name(&world, &name))).await.unwrap();
    point(&name, &[], AT_ONCE);
    reconnects_and_renews(&world, &client.mutex("job").lock().await.unwrap()).await;
}

on_topologies!([single, sentinel], World::steady: a_slow_or_failing_resolver_costs_no_lock);

/// The address may have been given to another Redis, whose locks would exclude nobody.
#[test]
fn an_old_address_is_used_only_while_the_same_server_is_there() {
    run(async {
        let world = World::steady(Topology::Single);
        let here = [world.node(0).address().ip()];
        point("old.test", &here, AT_ONCE);
        let client = soon(Client::connect(by_name(&world, "old.test"))).await.unwrap();
        point("old.test", &[], AT_ONCE);
        until(async || {
            world.node(0).restart();
            let refused = |error: Error| error.to_string().contains("cannot resolve old.test");
            tokio::time::sleep(Duration::from_millis(500)).await;
            client.status("job").await.is_err_and(refused)
        })
        .await;
        assert_eq!(world.keys(), [""; 0]);

        point("old.test", &here, AT_ONCE);
        reconnects_and_renews(&world, &soon(client.mutex("job").lock()).await.unwrap()).await;
    });
}

#[test]
fn no_password_goes_to_an_address_that_redis_has_left() {
    run(async {
        let world = World::new(Deployment::builder(Topology::Single).password("secret").start());
        point("left.test", &[world.node(0).address().ip()], AT_ONCE);
        let address = world.url_with("grace=off").replace("127.0.0.1", "left.test");
        let client = soon(Client::connect(address)).await.unwrap();
        point("left.test", &[], AT_ONCE);
        world.node(0).kill();
        tokio::time::sleep(Duration::from_secs(21)).await;

        world.node(0).restart();
        let error = client.status("job").await.unwrap_err();
        assert!(error.to_string().contains("cannot resolve left.test"), "{error}");
        assert!(!world.node(0).query::<String>(&["INFO", "commandstats"]).contains("cmdstat_hello"));
    });
}

#[test]
fn idle_clients_follow_a_name_that_moves_from_a_demoted_primary() {
    run(async {
        let servers = Deployment::builder(Topology::Quorum(2)).failover_timeout(DEADLINE).start();
        let (old, new) = (servers.node(0), servers.node(1));
        let moved = Proxy::start_at(beside(old.address(), 1), new.address());
        let move_to = |address: IpAddr, delay| point("moving.test", &[address], delay);
        move_to(old.address().ip(), AT_ONCE);
        let connect = async || {
            let client = Client::connect(format!("redis://moving.test:{}?grace=off", old.address().port())).await;
            let client = client.unwrap();
            client.list("*").await.unwrap();
            client
        };
        let (trying, looking, asking, listing, writing) =
            tokio::join!(connect(), connect(), connect(), connect(), connect());
        let (early, late) = tokio::join!(connect(), connect());

        old.run(&["REPLICAOF", "127.0.0.1", &new.address().port().to_string()]);
        until(async || old.replicates(new)).await;
        assert_error!(early.mutex("job").try_lock().await.unwrap_err(), Unreachable, "has become a replica");
        move_to(moved.address().ip(), AT_ONCE);

        let guard = trying.mutex("job").try_lock().await.unwrap().unwrap();
        assert_eq!(looking.status("job").await.unwrap().holders.len(), 1);
        assert!(asking.election("chief").leader().await.unwrap().is_none());
        assert_eq!(listing.list("*").await.unwrap().len(), 1);
        let mut writes = leasehold::redis::pipe();
        assert_eq!(writing.fenced::<(u32,)>("count", guard.token(), writes.incr("count", 1)).await.unwrap(), (1,));
        // It tries the address that it knows first, and finds the replica there.
        move_to(moved.address().ip(), Duration::from_millis(400));
        assert!(late.mutex("job").try_lock().await.unwrap().is_none());
    });
}
