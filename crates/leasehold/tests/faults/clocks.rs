//! Wall clocks that jump or differ, by way of libfaketime. Each test first sees that the clock really is wrong.

use std::io::Write;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use leasehold_testbed::Node;

use crate::child::Child;
use crate::crew::KEY;
use crate::scene::Scene;

on_topologies!(all, Scene::brief: jumps_of_the_clients_clock_have_no_effect);
on_topologies!([sentinel, cluster], Scene::patient: tokens_rise_on_a_replica_whose_clock_is_behind);

const ONLY_THE_WALL_CLOCK: [(&str, &str); 2] = [("FAKETIME_DONT_FAKE_MONOTONIC", "1"), ("FAKETIME_DISABLE_SHM", "1")];

/// The library to preload. Without it the test is skipped, except in CI.
fn libfaketime() -> Option<String> {
    let output = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let library = output.ok().and_then(|output| String::from_utf8(output.stdout).ok());
    let library = library.map(|path| path.trim().to_owned()).filter(|path| !path.is_empty());
    if library.is_none() {
        let lack = "this test needs Linux and libfaketime (`apt install faketime`)";
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{lack}");
        // Not `eprintln`, which the test harness would hide.
        std::io::stderr().write_all(format!("skipped: {lack}\n").as_bytes()).unwrap();
    }
    library
}

fn seconds_ahead(reading: f64) -> f64 {
    reading - SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// Row 19.
async fn jumps_of_the_clients_clock_have_no_effect(scene: Scene) {
    let Some(library) = libfaketime() else { return };
    let [file, draft] = ["clock", "clock.new"].map(|name| scene.directory().join(name));
    let set_clock = |days: i32| {
        std::fs::write(&draft, format!("{days:+}d")).unwrap();
        std::fs::rename(&draft, &file).unwrap();
    };
    set_clock(0);
    let own =
        [("LD_PRELOAD", &*library), ("FAKETIME_TIMESTAMP_FILE", file.to_str().unwrap()), ("FAKETIME_NO_CACHE", "1")];
    let mut holder = Child::start(&scene, &[&own[..], &ONLY_THE_WALL_CLOCK].concat());

    // The second hold is granted while the clock is a day ahead, and the third while it is a day behind.
    for days in [1, -1] {
        holder.ask("hold");
        let rivals = scene.rivals("rival").await;
        set_clock(days);
        assert_eq!((seconds_ahead(holder.ask("clock").parse().unwrap()) / 86_400.0).round(), f64::from(days));
        scene.outlast_lease().await;
        rivals.assert_waiting();
        holder.ask("leave");
        scene.finish_with(rivals).await;
    }
    holder.ask("hold");
    holder.ask("leave");
    scene.judge();
}

/// Row 19. The replica has none of the last tokens, and its clock is a third of the grace period behind.
async fn tokens_rise_on_a_replica_whose_clock_is_behind(scene: Scene) {
    let Some(library) = libfaketime() else { return };
    let primary = scene.primary(KEY);
    for replica in scene.replicas(&primary) {
        // A shared jemalloc reads the clock while libfaketime is still starting, so libc's allocator goes first.
        replica.set_env("LD_PRELOAD", &format!("{library} libc.so.6"));
        replica.set_env("FAKETIME", &format!("-{}s", scene.lease.as_secs() / 3));
        ONLY_THE_WALL_CLOCK.iter().for_each(|(name, value)| replica.set_env(name, value));
        replica.restart();
    }
    scene.wait_until_healthy();
    scene.cut_replication(&primary);
    let is_behind = |node: Node| {
        let (seconds, microseconds): (f64, f64) = node.query(&["TIME"]);
        seconds_ahead(seconds + microseconds / 1e6) < -1.9
    };
    scene
        .holders_survive(async || {
            primary.kill();
            assert!(is_behind(scene.force_failover(KEY)));
        })
        .await;
}
