package io.leasehold.tests;

import static io.leasehold.tests.Support.failureOf;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Guard;
import io.leasehold.Leasehold;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;

class InputTest extends WithClients {
  private static void assertRefused(String hint, Executable mistake) {
    String message = assertThrows(IllegalArgumentException.class, mistake).getMessage();
    assertTrue(message.contains(hint) && !message.contains("hunter2"), message);
  }

  @Test
  void badInputIsExplained() {
    Duration negative = Duration.ofSeconds(-1);
    assertRefused("redis://", () -> Leasehold.connect("http://:hunter2@127.0.0.1"));
    assertRefused(
        "lease", () -> Leasehold.builder(url).password("hunter2").lease(negative).connect());
    assertRefused("name", ours.getLock("")::lock);
    assertRefused("name", ours.getLock("x".repeat(1025))::tryLock);
    assertRefused("surrogate", ours.getLock("a\ud800")::tryLock);
    assertRefused("lease", ours.getLock(name).withLease(negative)::lock);
    assertRefused("grace", ours.mutex(name).withLease(Duration.ofHours(1))::acquire);
    assertRefused("longest hold", ours.mutex(name).withLongestHold(negative)::acquire);
    assertRefused("permits", () -> ours.semaphore(name, -1));
    assertRefused("permits", ours.semaphore(name, 2).permits(3)::acquire);
    assertRefused("name", ours.multi()::acquire);
    assertRefused("period", ours.once(name, Duration.ZERO)::begin);
    assertRefused("token", () -> ours.reservation(name, -1));
    assertRefused("token", ours.reservation(name, 0)::release);
    assertRefused("credentials", () -> ours.setCredentials("default", "hunter2"));
    assertThrows(NullPointerException.class, () -> ours.getLock(null));
    assertInstanceOf(IllegalArgumentException.class, failureOf(ours.mutex("").acquireAsync()));
    assertInstanceOf(
        IllegalArgumentException.class, failureOf(ours.mutex("\ud800").acquireAsync()));
  }

  @Test
  void aRefusedReservationLeavesTheLockHeld() throws Exception {
    try (Guard guard = ours.mutex(name).acquire()) {
      assertRefused("reservation", () -> guard.reserve(Duration.ZERO));
      assertTrue(guard.isHeld());
    }
    assertTrue(isFree());
  }

  @Test
  void anyTextComesBackAsItWasGiven() throws Exception {
    String odd = name + "\"\\/\0\b\f\n\r\t\u001f\u007f é 锁 🔒 {a},[b]";
    try (Guard guard = ours.mutex(odd).withLabel(odd).acquire()) {
      assertEquals(odd, guard.getName());
      assertEquals(odd, theirs.status(odd).holders().get(0).label());
    }
  }

  @Test
  void aNegativeWaitIsOneAttempt() throws Exception {
    try (Guard guard =
        ours.mutex(name).tryAcquire(Duration.ofSeconds(Long.MIN_VALUE)).orElseThrow()) {
      assertFalse(theirs.getLock(guard.getName()).tryLock(-1, SECONDS));
    }
  }
}
