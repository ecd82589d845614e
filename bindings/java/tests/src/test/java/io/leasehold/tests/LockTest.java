package io.leasehold.tests;

import static io.leasehold.tests.Support.assertLost;
import static io.leasehold.tests.Support.inBackground;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Guard;
import io.leasehold.Leasehold;
import io.leasehold.LeaseholdLock;
import io.leasehold.Loss;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The contracts of {@code Lock} and {@code ReadWriteLock}. */
@SuppressWarnings("LockNotBeforeTry") // Closing the clients releases what a failed test leaves.
class LockTest extends WithClients {
  private final LeaseholdLock lock = ours.getLock(name);
  private final LeaseholdLock read = ours.getReadWriteLock(name).readLock();

  private long count;

  @Test
  void itIsReentrantForItsThreadAlone() throws Exception {
    lock.lock();
    long token = lock.getToken();
    lock.lockInterruptibly();
    assertTrue(ours.getLock(name).tryLock());
    assertTrue(ours.getReadWriteLock(name).writeLock().tryLock(1, SECONDS));
    assertEquals(List.of(4, token), List.of(lock.getHoldCount(), lock.getToken()));

    assertFalse(inBackground(() -> lock.tryLock() || lock.isHeldByCurrentThread()).get());
    assertInstanceOf(
        IllegalMonitorStateException.class,
        inBackground(Executors.callable(lock::unlock)).failure());
    for (int left = 4; left > 0; left--) {
      assertTrue(lock.isHeldByCurrentThread());
      assertFalse(isFree());
      lock.unlock();
    }
    assertFalse(lock.isHeldByCurrentThread());
    assertTrue(isFree());
    assertThrows(IllegalMonitorStateException.class, lock::unlock);
    assertThrows(IllegalMonitorStateException.class, lock::getToken);
    assertThrows(UnsupportedOperationException.class, lock::newCondition);
  }

  @ParameterizedTest
  @EnumSource
  void threadsOfTwoClientsTakeTurns(Topology topology) throws Exception {
    try (var one = Leasehold.connect(topology.url());
        var other = Leasehold.connect(topology.url())) {
      var threads =
          Stream.of(one, one, one, other, other, other)
              .map(client -> inBackground(() -> countTo(20, client.getLock(name))))
              .toList();
      for (var thread : threads) {
        thread.get();
      }
    }
    assertEquals(120, count);
  }

  private Void countTo(int times, Lock shared) {
    for (int time = 0; time < times; time++) {
      shared.lock();
      try {
        long seen = count;
        LockSupport.parkNanos(100_000);
        count = seen + 1;
      } finally {
        shared.unlock();
      }
    }
    return null;
  }

  /** The carriers are fewer than the waiters, so one that waited in JNI would stop them all. */
  @Test
  @EnabledForJreRange(minVersion = 21)
  void virtualThreadsTakeTurns() throws Exception {
    var threads =
        (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
    List<Callable<Void>> tasks = new ArrayList<>();
    for (int task = 0; task < 1000; task++) {
      tasks.add(() -> countTo(2, lock));
    }
    for (Future<Void> task : threads.invokeAll(tasks)) {
      task.get();
    }
    assertEquals(2000, count);
  }

  @Test
  void anInterruptEndsOnlyTheWaitsThatSaySo() throws Exception {
    Guard blocker = theirs.mutex(name).acquire();
    List<Callable<?>> interruptible =
        List.of(
            () -> lock.tryLock(Long.MAX_VALUE, TimeUnit.DAYS),
            () -> {
              lock.lockInterruptibly();
              return null;
            });
    for (Callable<?> wait : interruptible) {
      var waiting = inBackground(wait);
      untilWaiters(1);
      waiting.thread().interrupt();
      assertInstanceOf(InterruptedException.class, waiting.failure());
      untilWaiters(0);
    }

    var waiting =
        inBackground(
            () -> {
              lock.lock();
              lock.unlock();
              return Thread.interrupted();
            });
    untilWaiters(1);
    waiting.thread().interrupt();
    blocker.release();
    assertTrue(waiting.get());
  }

  @Test
  void tryLockAndUnlockWorkWhileInterrupted() {
    Thread.currentThread().interrupt();
    assertTrue(lock.tryLock());
    assertThrows(InterruptedException.class, lock::lockInterruptibly);
    Thread.currentThread().interrupt();
    lock.unlock();
    assertTrue(Thread.interrupted());
    assertTrue(isFree());
  }

  @Test
  void aWriterThatAlsoReadsIsLeftWithTheReadLock() throws Exception {
    lock.lock();
    read.lock();
    assertFalse(theirs.getReadWriteLock(name).readLock().tryLock());
    lock.unlock();
    assertTrue(read.isHeldByCurrentThread() && !lock.isHeldByCurrentThread());
    theirs.shared(name).acquire().release();
    assertFalse(isFree());
    read.unlock();
    assertTrue(isFree());
  }

  @Test
  void aReaderReadsAgainPastAWaitingWriterAndCannotWrite() throws Exception {
    read.lock();
    assertFalse(lock.tryLock());
    assertThrows(IllegalMonitorStateException.class, lock::lock);
    var writer = theirs.mutex(name).acquireAsync();
    untilWaiters(1);
    assertTrue(read.tryLock());
    read.unlock();
    assertFalse(writer.isDone());
    read.unlock();
    writer.get().release();
  }

  private void lockAndLose() throws Exception {
    lock.lock();
    var loss = new CompletableFuture<Loss>();
    lock.onLost(loss::complete);
    theirs.revoke(name);
    assertEquals(Loss.REVOKED, loss.get());
  }

  @Test
  void aLostLockCannotBeEnteredUntilItIsUnlocked() throws Exception {
    lockAndLose();
    assertLost(Loss.REVOKED, lock::check);
    assertLost(Loss.REVOKED, lock::lock);
    assertLost(Loss.REVOKED, lock::tryLock);
    assertLost(Loss.REVOKED, lock::unlock);
    lock.lock();
    lock.unlock();
  }

  @Test
  void aThreadThatUnlocksOnlyIfItHoldsCanLockAfterALoss() throws Exception {
    lockAndLose();
    assertFalse(lock.isHeldByCurrentThread());
    lock.lock();
    assertEquals(1, lock.getHoldCount());
    assertFalse(isFree());
    lock.unlock();
  }
}
