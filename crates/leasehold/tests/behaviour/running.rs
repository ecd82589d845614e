//! `run`, `try_run` and `try_run_for` on every primitive.

use std::future::pending;
use std::time::Duration;

use leasehold::{Error, Loss, Mode, Status, blocking};

use crate::support::*;
use crate::{joined, spawn};

const SHORT: Duration = Duration::from_millis(20);

/// Makes the tests of one primitive, whose work must hold the name `job` in `$mode`.
macro_rules! runs {
    ($($module:ident on $topologies:tt: $make:ident$terms:tt, $run:ident $try:ident $try_for:ident($($first:expr)?), $mode:expr;)*) => {$(
        mod $module {
            use super::*;

            on_topologies! { $topologies, World::steady: work_runs_under_the_lock_and_is_dropped_on_a_loss }
            on_topologies! { [single], World::steady: blocking_work_runs_under_the_lock_and_reports_a_loss }

            async fn work_runs_under_the_lock_and_is_dropped_on_a_loss(world: World) {
                let (client, other) = (world.client().await, world.client().await);
                let lock = client.$make$terms;
                let blocker = soon(other.mutex("job").lock()).await.unwrap();
                assert_eq!(lock.$try($($first,)? async |_| ()).await, Ok(None));
                assert_eq!(answered(async || lock.$try_for($($first,)? SHORT, async |_| ()).await).await, Ok(None));

                let waiting = spawn({
                    let (lock, client) = (lock.clone(), client.clone());
                    async move { lock.$run($($first,)? |tokens| async move { Ok(shown(client.status("job").await?, tokens)) }).await? }
                });
                blocker.unlock().await.unwrap();
                assert_eq!(joined(waiting).await, $mode);
                until(async || world.name_keys().is_empty()).await;
                assert_eq!(lock.$try($($first,)? async |_| 7).await, Ok(Some(7)));

                let endless = async |_| {
                    other.force_release("job").await.unwrap();
                    pending::<()>().await;
                };
                assert_eq!(soon(lock.$try_for($($first,)? DEADLINE, endless)).await, taken());
            }

            async fn blocking_work_runs_under_the_lock_and_reports_a_loss(world: World) {
                let client = blocking::Client::connect(world.address()).unwrap();
                let lock = client.$make$terms;
                let blocker = client.mutex("job").lock().unwrap();
                assert_eq!(lock.$try($($first,)? |_| ()), Ok(None));
                assert_eq!(answered(async || lock.$try_for($($first,)? SHORT, |_| ())).await, Ok(None));
                blocker.unlock().unwrap();
                assert_eq!(lock.$run($($first,)? |tokens| shown(client.status("job").unwrap(), tokens)), Ok($mode));
                assert_eq!(world.name_keys(), [""; 0]);
                assert_eq!(lock.$try($($first,)? |_| drop(client.force_release("job"))), taken());
            }
        }
    )*};
}

runs! {
    mutex on all: mutex("job"), run try_run try_run_for(), Mode::Exclusive;
    read on [single, quorum]: rwlock("job"), run_read try_run_read try_run_read_for(), Mode::Shared;
    write on [single]: rwlock("job"), run_write try_run_write try_run_write_for(), Mode::Exclusive;
    permit on [single]: semaphore("job", 3), run try_run try_run_for(), Mode::Permits { taken: 1, of: 3 };
    permits on [single]: semaphore("job", 3), run_many try_run_many try_run_many_for(2), Mode::Permits { taken: 2, of: 3 };
    multi on [single, cluster]: multi(["job", "other"]), run try_run try_run_for(), Mode::Exclusive;
    election on [single]: election("job"), run try_run try_run_for("here"), Mode::Exclusive;
}

on_topologies! { [single], World::steady: cancelled_work_is_dropped_before_its_lock_is_released }

async fn cancelled_work_is_dropped_before_its_lock_is_released(world: World) {
    struct Cleanup(blocking::Mutex);
    impl Drop for Cleanup {
        fn drop(&mut self) {
            assert!(self.0.try_lock().unwrap().is_none(), "the lock was released under the work");
        }
    }
    let rival = blocking::Client::connect(world.address()).unwrap().mutex("job");
    let (mutex, (started, has_started)) = (world.client().await.mutex("job"), tokio::sync::oneshot::channel());
    let running = mutex.run(async |_| {
        let _cleanup = Cleanup(rival);
        started.send(()).unwrap();
        pending::<()>().await;
    });
    tokio::select! {
        ended = running => panic!("{ended:?}"),
        started = soon(has_started) => started.unwrap(),
    }
    soon(mutex.lock()).await.unwrap().unlock().await.unwrap();
}

/// The mode of the one holder, whose token must be among those that the work was given.
fn shown(status: Status, tokens: impl std::fmt::Debug) -> Mode {
    let [holder] = &status.holders[..] else { panic!("{status:?}") };
    assert!(format!("{tokens:?}").contains(&holder.token.to_string()), "{tokens:?} {status:?}");
    holder.mode
}

fn taken() -> Result<Option<()>, Error> {
    Err(Error::Lost { name: "job".into(), reason: Loss::Taken })
}
