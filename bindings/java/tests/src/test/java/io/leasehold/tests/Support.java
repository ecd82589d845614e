package io.leasehold.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.leasehold.Guard;
import io.leasehold.Leasehold;
import io.leasehold.LeaseholdException;
import io.leasehold.LockLostException;
import io.leasehold.Loss;
import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.function.Executable;

/** Waiting for conditions, and assertions that many tests make. */
final class Support {
  /** How long anything that should happen is waited for. */
  static final Duration DEADLINE = Duration.ofSeconds(60);

  private Support() {}

  static String newName() {
    return UUID.randomUUID().toString();
  }

  static void until(Callable<Boolean> condition) {
    Awaitility.await()
        .dontCatchUncaughtExceptions()
        .pollInSameThread()
        .pollInterval(Duration.ofMillis(10))
        .atMost(DEADLINE)
        .until(condition);
  }

  /** Runs work on a new thread. */
  static <T> Background<T> inBackground(Callable<T> work) {
    var task = new FutureTask<>(work);
    var thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return new Background<>(thread, task);
  }

  record Background<T>(Thread thread, Future<T> result) {
    T get() throws Exception {
      return result.get();
    }

    Throwable failure() {
      return failureOf(result);
    }
  }

  static Throwable failureOf(Future<?> future) {
    return assertThrows(ExecutionException.class, future::get).getCause();
  }

  static CompletableFuture<Loss> lossOf(Guard guard) {
    var loss = new CompletableFuture<Loss>();
    guard.onLost(loss::complete);
    return loss;
  }

  static void assertLost(Loss loss, Executable call) {
    assertEquals(loss, assertThrows(LockLostException.class, call).getLoss());
  }

  static void assertCode(String code, Executable call) {
    assertEquals(code, assertThrows(LeaseholdException.class, call).getCode());
  }

  static int waitersOf(Leasehold client, String name) {
    return client.status(name).waiters().size();
  }

  static int holdersOf(Leasehold client, String name) {
    return client.status(name).holders().size();
  }
}
