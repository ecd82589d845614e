use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use leasehold::{Error, HolderState, Loss, Once, Run, Turn};

use crate::support::*;
use crate::{Room, joined, spawn};

on_topologies! { all, World::steady:
    many_start_a_job_and_it_runs_until_it_has_succeeded,
    only_a_holder_that_still_holds_records_its_run,
}
on_topologies! { [single], World::steady:
    each_caller_goes_by_its_own_period,
    a_success_that_was_waited_for_counts_however_long_it_took,
    records_are_swept_after_their_period,
    a_finished_run_that_stays_busy_is_no_holder,
}

const HOUR: Duration = Duration::from_secs(3600);
const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);

async fn due(job: &Once) -> Run {
    match soon(job.begin()).await.unwrap() {
        Turn::Due(run) => run,
        Turn::Done => panic!("the job should be due"),
    }
}

async fn is_done(job: &Once) -> bool {
    matches!(soon(job.begin()).await.unwrap(), Turn::Done)
}

async fn many_start_a_job_and_it_runs_until_it_has_succeeded(world: World) {
    let (clients, began) = ([world.client().await, world.client().await], SystemTime::now());
    for round in 0..5 {
        let (name, runs, room) = (format!("job {round}"), Arc::new(AtomicU32::new(0)), Arc::new(Room::default()));
        let start = |client: &leasehold::Client| {
            let (job, runs, room) = (client.once(&name, YEAR), Arc::clone(&runs), Arc::clone(&room));
            let fails_twice = async move |token: leasehold::Token| {
                room.visit(token.get(), 1).await;
                if runs.fetch_add(1, Ordering::SeqCst) < 2 { Err(()) } else { Ok(token) }
            };
            spawn(async move { job.run(fails_twice).await })
        };
        let mut successes = Vec::new();
        for task in Vec::from_iter(clients.iter().cycle().take(8).map(start)) {
            successes.extend(joined(task).await.and_then(Result::ok));
        }
        assert_eq!((runs.load(Ordering::SeqCst), successes.len()), (3, 1));

        until_status(&clients[0], &name, |status| status.holders.is_empty()).await;
        let run = clients[0].status(&name).await.unwrap().last_run.unwrap();
        assert_eq!((run.exit_status, run.token), (0, successes[0]));
        assert!(run.began + Duration::from_secs(1) > began && run.began <= SystemTime::now(), "{run:?}");
    }
    let _other_use = soon(clients[0].mutex("job 0").lock()).await.unwrap();
    assert!(is_done(&clients[1].once("job 0", YEAR)).await, "a job that is done needs no lock");
}

async fn only_a_holder_that_still_holds_records_its_run(world: World) {
    let client = leasehold::Client::connect(world.url_with("grace=off&lease=1h")).await.unwrap();
    let job = client.once("job", HOUR);
    let run = due(&job).await;
    assert!(job.try_begin().await.unwrap().is_none());
    // It is not told of this, so only Redis can refuse it.
    for node in world.primaries_of("lock:job") {
        let tables: Vec<String> = node.query(&["KEYS", "leasehold:*:epoch:*"]);
        let remove = |table: &String| node.query::<bool>(&["HDEL", table, "lock:job"]);
        until(async || tables.iter().any(remove)).await;
    }
    assert_eq!(loss_of(run.finish(0).await), Loss::Taken);
    drop(due(&job).await);
    assert_eq!(client.status("job").await.unwrap().last_run, None);

    due(&job).await.finish(-7).await.unwrap();
    assert_eq!(client.status("job").await.unwrap().last_run.unwrap().exit_status, -7);
}

async fn each_caller_goes_by_its_own_period(world: World) {
    let client = world.client().await;
    let (hourly, often) = (client.once("job", HOUR), client.once("job", Duration::from_millis(20)));
    due(&hourly).await.finish(0).await.unwrap();
    until(async || match often.begin().await.unwrap() {
        Turn::Due(run) => run.finish(1).await.is_ok(),
        Turn::Done => false,
    })
    .await;
    tokio::time::sleep(Duration::from_millis(40)).await;
    assert!(is_done(&hourly).await, "a later failure hides no success");
    for period in [Duration::ZERO, Duration::MAX] {
        assert!(matches!(client.once("job", period).begin().await, Err(Error::Invalid { .. })));
    }
}

async fn a_success_that_was_waited_for_counts_however_long_it_took(world: World) {
    let (client, period) = (world.client().await, Duration::from_secs(1));
    let job = client.once("job", period);
    let run = due(&job).await;
    let waiter = tokio::spawn(async move { is_done(&job).await });
    // Well past it, as a caller's period is longer by the time that its own question takes.
    tokio::time::sleep(period * 2).await;
    run.finish(0).await.unwrap();
    assert!(joined(waiter).await);
    assert!(!is_done(&client.once("job", period)).await, "the period counts from the start");
}

async fn records_are_swept_after_their_period(world: World) {
    let client = world.client().await;
    due(&client.once("kept", YEAR)).await.finish(0).await.unwrap();
    for day in 0..30 {
        due(&client.once(format!("report {day}"), Duration::from_millis(300))).await.finish(0).await.unwrap();
    }
    until(async || {
        for _ in 0..16 {
            client.mutex("other").lock().await.unwrap().unlock().await.unwrap();
        }
        world.name_keys().len() == 1
    })
    .await;
    assert!(is_done(&client.once("kept", YEAR)).await);
}

async fn a_finished_run_that_stays_busy_is_no_holder(world: World) {
    let client = world.client().await;
    let run = Run::new(client.mutex("job").lock().await.unwrap(), HOUR).unwrap();
    run.finish_and_stay_busy(3).await.unwrap();
    assert!(client.mutex("job").try_lock().await.unwrap().is_none());
    let [status] = &client.list("*").await.unwrap()[..] else { panic!("one name is in use") };
    assert_eq!((status.holders.len(), status.finished[0].state), (0, HolderState::Finished));
    assert_eq!(status.last_run.as_ref().unwrap().exit_status, 3);
    let release = client.mutex("job").reservation(run.token()).release().await;
    assert!(matches!(release, Err(Error::NotReserved { .. })), "{release:?}");
    assert_eq!(client.revoke("job").await.unwrap().len(), 1);
    assert!(client.mutex("job").try_lock().await.unwrap().is_some());
}
