//! A process forks while it holds a lock.

use std::panic::{AssertUnwindSafe, catch_unwind};

use leasehold::{Loss, blocking};
use leasehold_testbed::{Topology, eventually_ok};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::isolation::alone;
use crate::support::{DEADLINE, LEASE, World, loss_of, run, soon};

/// Runs `child` with a copy of `inherited` in a forked process, waits for it to succeed, and returns the original.
fn in_forked_child<T>(inherited: T, child: impl FnOnce(T)) -> T {
    // SAFETY: the child runs only `child` and then exits, and its parent is alone in its process.
    let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
        // SAFETY: neither call takes a pointer. The alarm ends a child that hangs.
        unsafe {
            libc::alarm(DEADLINE.as_secs() as u32 / 2);
            libc::_exit(catch_unwind(AssertUnwindSafe(|| child(inherited))).is_err().into())
        }
    };
    let (_, status) = eventually_ok(DEADLINE, || waitpid(Some(pid), WaitOptions::NOHANG).unwrap().ok_or("it runs"));
    assert_eq!(status.exit_status(), Some(0), "the child failed or hung");
    inherited
}

/// Row 29.
#[test]
fn child_loses_its_copy_and_can_lock_while_the_parent_keeps_the_original() {
    alone(async {
        for topology in Topology::ALL {
            let world = World::steady(topology);
            let (client, async_client) = (blocking::Client::connect(world.address()).unwrap(), world.client().await);
            let guards = (client.mutex("job").lock().unwrap(), soon(async_client.mutex("task").lock()).await.unwrap());
            let inherited = (client.mutex("other"), client, async_client, guards);
            let (_, client, _, guards) = in_forked_child(inherited, |(other, client, async_client, (job, task))| {
                assert_eq!((loss_of(job.check()), job.lost()), (Loss::Forked, Loss::Forked));
                assert!(job.trust_left().is_zero() && job.name() == "job");
                assert_eq!(loss_of(job.unlock()), Loss::Forked);
                assert_eq!(loss_of(task.check()), Loss::Forked);
                drop(task);

                assert!(client.mutex("job").try_lock().unwrap().is_none());
                let guard = other.lock().unwrap();
                assert_eq!(client.status("other").unwrap().holders[0].pid, std::process::id());
                let with_own_runtime = || run(async { drop(soon(async_client.mutex("third").lock()).await.unwrap()) });
                std::thread::scope(|threads| threads.spawn(with_own_runtime).join()).unwrap();
                in_forked_child(guard, |guard| {
                    assert_eq!(loss_of(guard.check()), Loss::Forked);
                    other.try_lock().unwrap().ok_or(()).unwrap_err();
                })
                .unlock()
                .unwrap();
                client.close();
            });
            tokio::time::sleep(LEASE).await;
            assert_eq!(client.status("job").unwrap().holders[0].token, guards.0.token());
            guards.0.unlock().unwrap();
            guards.1.unlock().await.unwrap();
        }
    });
}

#[test]
fn a_loss_handle_is_forked_in_the_child_unless_its_hold_had_ended() {
    alone(async {
        let world = World::steady(Topology::Single);
        let client = blocking::Client::connect(world.address()).unwrap();
        let [held, bare, ended] = ["held", "bare", "ended"].map(|name| client.mutex(name).lock().unwrap());
        let handles = [held.loss_handle(), ended.loss_handle()];
        ended.unlock().unwrap();
        let guards = in_forked_child([held, bare], |guards| {
            let late = guards[1].loss_handle();
            assert!(guards.iter().all(|guard| loss_of(guard.release()) == Loss::Forked));
            drop(guards);
            assert_eq!(
                [handles[0].lost(), late.lost(), handles[1].lost()],
                [Loss::Forked, Loss::Forked, Loss::Released]
            );
        });
        handles[0].check().unwrap();
        guards.iter().for_each(|guard| guard.release().unwrap());
    });
}
