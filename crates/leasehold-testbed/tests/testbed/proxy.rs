use crate::{DEADLINE, KEY, connect, get};
use leasehold_testbed::{Deployment, Node, Proxy, Topology, eventually};
use redis::{Commands, Connection, Value};
use std::time::{Duration, Instant};

struct Scene {
    client: Connection,
    proxy: Proxy,
    server: Node,
    _deployment: Deployment,
}

fn scene() -> Scene {
    let deployment = Deployment::start(Topology::Single);
    let server = deployment.node(0).clone();
    let proxy = Proxy::start(server.address());
    Scene { client: connect(&proxy.url()).unwrap(), proxy, server, _deployment: deployment }
}

fn send_increment(client: &mut Connection) {
    client.send_packed_command(&redis::cmd("INCR").arg(KEY).get_packed_command()).unwrap();
}

#[test]
fn a_delay_is_paid_once_for_requests_sent_back_to_back() {
    let mut scene = scene();
    let delay = Duration::from_millis(200);
    scene.proxy.set_delay(delay);
    let began = Instant::now();
    for _ in 0..500 {
        send_increment(&mut scene.client);
    }
    for count in 1..=500 {
        assert_eq!(scene.client.recv_response(), Ok(Value::Int(count)));
        assert!((delay..DEADLINE).contains(&began.elapsed()));
    }
}

#[test]
fn large_values_pass_intact() {
    let mut scene = scene();
    scene.proxy.set_delay(Duration::from_millis(1));
    let value: Vec<u8> = (0..3_000_000u32).map(|place| (place % 251) as u8).collect();
    let () = scene.client.set(KEY, &value).unwrap();
    assert!(scene.client.get::<_, Vec<u8>>(KEY).unwrap() == value);
}

#[test]
fn a_black_hole_delivers_on_healing_even_after_the_client_hung_up() {
    let Scene { mut client, proxy, server, _deployment } = scene();
    proxy.black_hole();
    send_increment(&mut client);
    drop(client);
    eventually(DEADLINE, || proxy.held_requests() > 0);
    assert_eq!(get(&server, KEY), None);
    proxy.heal();
    eventually(DEADLINE, || get(&server, KEY).is_some() && proxy.connections() == 0);
}

#[test]
fn a_lost_request_never_runs() {
    let mut scene = scene();
    scene.proxy.hold_requests();
    send_increment(&mut scene.client);
    eventually(DEADLINE, || scene.proxy.held_requests() > 0);
    scene.proxy.lose_held();
    assert!(scene.client.recv_response().unwrap_err().is_connection_dropped());
    eventually(DEADLINE, || scene.proxy.connections() == 0);
    assert_eq!(connect(&scene.proxy.url()).unwrap().incr(KEY, 1), Ok(1));
}

#[test]
fn a_request_whose_reply_is_lost_has_run() {
    let mut scene = scene();
    scene.proxy.hold_replies();
    send_increment(&mut scene.client);
    eventually(DEADLINE, || scene.proxy.held_replies() > 0);
    scene.proxy.lose_held();
    assert!(scene.client.recv_response().unwrap_err().is_connection_dropped());
    assert_eq!(get(&scene.server, KEY).as_deref(), Some("1"));
}

#[test]
fn a_stranded_request_is_overtaken() {
    let mut scene = scene();
    scene.proxy.strand();
    send_increment(&mut scene.client);
    assert_eq!(connect(&scene.proxy.url()).unwrap().incr(KEY, 10), Ok(10));
    scene.proxy.heal();
    assert_eq!(scene.client.recv_response(), Ok(Value::Int(11)));
}

#[test]
fn a_replay_repeats_the_login_and_only_the_recorded_requests() {
    let deployment = Deployment::builder(Topology::Single).password("secret").proxied().start();
    let mut client = connect(&format!("{}/3?protocol=resp3", deployment.url())).unwrap();
    assert_eq!(client.incr(KEY, 100), Ok(100));
    let recorder = deployment.clients().record();
    assert_eq!(client.incr(KEY, 10), Ok(110));
    assert!(recorder.saw(KEY) && !recorder.saw("other"));
    let recording = recorder.stop();
    assert_eq!(client.incr(KEY, 1), Ok(111));
    recording.replay();
    assert_eq!(client.get(KEY), Ok(121));
}

#[test]
fn retargeting_moves_only_new_connections() {
    let (mut scene, other) = (scene(), Deployment::start(Topology::Single));
    other.run(KEY, &["SET", KEY, "10"]);
    scene.proxy.retarget(other.node(0).address());
    assert_eq!(scene.client.incr(KEY, 1), Ok(1));
    assert_eq!(connect(&scene.proxy.url()).unwrap().incr(KEY, 1), Ok(11));
}

#[test]
fn hosts_are_told_apart_in_either_protocol() {
    let deployment = Deployment::builder(Topology::Single).proxied().start();
    let (near, far) = (deployment.host("near"), deployment.host("far: away"));
    for protocol in ["protocol=resp2", "protocol=resp3"] {
        deployment.flush();
        let [mut inside, mut outside] = [&near, &far].map(|host| connect(&host.url_with(protocol)).unwrap());
        deployment.partition(&[deployment.node(0).into(), (&near).into()]);
        send_increment(&mut outside);
        eventually(DEADLINE, || far.link_to(deployment.node(0)).held_requests() > 0);
        assert_eq!(inside.incr(KEY, 10), Ok(10));
        deployment.heal();
        assert_eq!(outside.recv_response(), Ok(Value::Int(11)));
    }
}
