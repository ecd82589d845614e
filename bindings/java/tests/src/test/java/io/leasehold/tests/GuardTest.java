package io.leasehold.tests;

import static io.leasehold.tests.Support.assertLost;
import static io.leasehold.tests.Support.failureOf;
import static io.leasehold.tests.Support.inBackground;
import static io.leasehold.tests.Support.lossOf;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Guard;
import io.leasehold.Loss;
import io.leasehold.Once;
import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Guards and futures: across threads, and in races. */
class GuardTest extends WithClients {
  @Test
  void anyThreadMayReleaseAndAllGetTheSameResult() throws Exception {
    Guard guard = ours.mutex(name).acquire();
    var loss = lossOf(guard);
    var releases =
        Stream.generate(() -> inBackground(Executors.callable(guard::release))).limit(8).toList();
    for (var release : releases) {
      release.get();
    }
    guard.close();
    assertTrue(isFree());
    assertFalse(loss.isDone());
    assertEquals(Duration.ZERO, guard.getTrustLeft());
    assertLost(Loss.RELEASED, () -> guard.releaseAfter(Duration.ofHours(1)));
  }

  /** No collection may hide a leak here, so each grant must have been given back on purpose. */
  @Test
  void aGrantThatRacesACancelOrAnInterruptIsReleased() throws Exception {
    try (var log = new Log(name)) {
      for (int round = 0; round < 300; round++) {
        var future = ours.mutex(name).acquireAsync();
        pauseAtRandom();
        if (!future.cancel(false)) {
          future.get().release();
        }
        var thread = inBackground(ours.mutex(name)::acquire);
        pauseAtRandom();
        thread.thread().interrupt();
        try {
          thread.get().release();
        } catch (ExecutionException failure) {
          assertInstanceOf(InterruptedException.class, failure.getCause());
        }
      }
      theirs.mutex(name).tryAcquire(Support.DEADLINE).orElseThrow().release();
      assertFalse(log.has("collected"));
    }
  }

  private static void pauseAtRandom() {
    LockSupport.parkNanos(ThreadLocalRandom.current().nextLong(1_500_000));
  }

  @Test
  void aFutureThatTimesOutLeavesTheQueue() throws Exception {
    Guard blocker = theirs.mutex(name).acquire();
    var waiting = ours.mutex(name).acquireAsync();
    untilWaiters(1);
    assertInstanceOf(TimeoutException.class, failureOf(waiting.orTimeout(1, MILLISECONDS)));
    untilWaiters(0);
    blocker.release();
  }

  @Test
  void cancellingAReleaseDoesNotStopIt() throws Exception {
    Guard guard = ours.mutex(name).acquire();
    guard.releaseAsync().cancel(true);
    guard.release();
    assertTrue(isFree());
  }

  @Test
  void stagesMayWaitForLocksThatOtherStagesRelease() throws Exception {
    Guard blocker = theirs.mutex(name).acquire();
    var releasing = ours.mutex(name).acquireAsync().thenAccept(Guard::close);
    untilWaiters(1);
    Guard gate = theirs.mutex(name + "gate").acquire();
    var waiting = new CountDownLatch(Runtime.getRuntime().availableProcessors() + 8);
    var stages =
        Stream.generate(
                () ->
                    ours.shared(name + "gate")
                        .acquireAsync()
                        .thenAccept(
                            passed -> {
                              passed.close();
                              waiting.countDown();
                              ours.mutex(name).acquireUninterruptibly().close();
                            }))
            .limit(waiting.getCount())
            .toList();
    gate.release();
    waiting.await();
    blocker.release();
    releasing.get();
    stages.forEach(CompletableFuture::join);
    assertTrue(isFree());
  }

  @Test
  void aJobThatThrowsIsRecordedAsAFailure() throws Exception {
    Once job = ours.once(name, Duration.ofHours(1));
    var failure = new IOException("disk full");
    assertSame(
        failure,
        assertThrows(
            IOException.class,
            () ->
                job.run(
                    run -> {
                      throw failure;
                    })));
    assertEquals(1, theirs.status(name).lastRun().orElseThrow().exitStatus());
    assertTrue(job.run(Guard::check));
  }
}
