package io.leasehold.tests;

import static io.leasehold.tests.Support.assertLost;
import static io.leasehold.tests.Support.holdersOf;
import static io.leasehold.tests.Support.inBackground;
import static io.leasehold.tests.Support.lossOf;
import static io.leasehold.tests.Support.until;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Guard;
import io.leasehold.Leasehold;
import io.leasehold.Loss;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.logging.Level;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Isolated;

/** Logs and the collector, which all tests share. */
@Isolated
class BackgroundTest extends WithClients {
  private static void collectUntil(Callable<Boolean> condition) {
    until(
        () -> {
          System.gc();
          return condition.call();
        });
  }

  @Test
  void aCollectedGuardWarnsAndReleases() throws Exception {
    try (var log = new Log(name)) {
      ours.mutex(name).acquire().onLost(loss -> {});
      collectUntil(() -> log.has("WARNING lock \"" + name + "\" was collected"));
      until(this::isFree);
    }
  }

  @Test
  void aLockIsKeptForAsLongAsItsThreadLives() throws Exception {
    var end = new CountDownLatch(1);
    var holder =
        inBackground(
            () -> {
              Leasehold.connect(url).getLock(name).lock();
              return end.await(Support.DEADLINE.toSeconds(), SECONDS);
            });
    until(() -> holdersOf(theirs, name) == 1);
    try (var log = new Log(name)) {
      ours.mutex(name + " witness").acquire().check();
      collectUntil(() -> log.has("witness"));
    }
    assertFalse(isFree());
    end.countDown();
    assertTrue(holder.get());
    collectUntil(this::isFree);
  }

  @Test
  void aStuckLogHandlerDelaysNoRenewalAndNoCompletion() throws Exception {
    var unstuck = new java.util.concurrent.Semaphore(0);
    try (var log = new Log(name + "lost", unstuck::acquireUninterruptibly);
        Guard kept = ours.mutex(name).acquire()) {
      Guard lost = ours.mutex(name + "lost").acquire();
      var loss = lossOf(lost);
      theirs.revoke(name + "lost");
      assertEquals(Loss.REVOKED, loss.get());
      until(() -> log.has("WARNING lost the lock"));
      assertLost(Loss.REVOKED, lost::close);

      until(() -> theirs.status(name).holders().get(0).age().toSeconds() >= 9);
      kept.check();
      ours.mutex(name + "other").acquireAsync().thenCompose(Guard::releaseAsync).get();
    } finally {
      unstuck.release(1000);
    }
  }

  @Test
  void theLogFollowsAChangeOfLevel() {
    Log.LOGGER.setLevel(Level.ALL);
    try (var log = new Log(name)) {
      until(() -> isFree() && log.has("FINER"));
    } finally {
      Log.LOGGER.setLevel(null);
    }
  }
}
