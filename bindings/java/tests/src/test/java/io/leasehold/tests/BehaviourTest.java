package io.leasehold.tests;

import static io.leasehold.tests.Support.assertCode;
import static io.leasehold.tests.Support.assertLost;
import static io.leasehold.tests.Support.failureOf;
import static io.leasehold.tests.Support.holdersOf;
import static io.leasehold.tests.Support.inBackground;
import static io.leasehold.tests.Support.lossOf;
import static io.leasehold.tests.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Guard;
import io.leasehold.Leader;
import io.leasehold.Lockable;
import io.leasehold.Loss;
import io.leasehold.Once;
import io.leasehold.Reservation;
import io.leasehold.Status;
import io.leasehold.Turn;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/** The cases that every language's package passes: on every topology, blocking and with futures. */
@ParameterizedClass
@MethodSource("everyWay")
class BehaviourTest extends WithClients {
  private static final Duration HOUR = Duration.ofHours(1);

  private final Topology topology;
  private final boolean withFutures;

  BehaviourTest(Topology topology, boolean withFutures) {
    super(topology);
    this.topology = topology;
    this.withFutures = withFutures;
  }

  static Stream<Arguments> everyWay() {
    return Stream.of(Topology.values())
        .flatMap(each -> Stream.of(Arguments.of(each, false), Arguments.of(each, true)));
  }

  private Guard acquire(Lockable lock) throws Exception {
    return withFutures ? lock.acquireAsync().get() : lock.acquire();
  }

  private boolean isBusy(Lockable lock) throws Exception {
    return (withFutures ? lock.tryAcquireAsync().get() : lock.tryAcquire()).isEmpty();
  }

  private void release(Guard guard) throws Exception {
    if (withFutures) {
      guard.releaseAsync().get();
    } else {
      guard.release();
    }
  }

  @Test
  void aMutexGoesToItsWaiterWithAHigherToken() throws Exception {
    Guard first = acquire(ours.mutex(name));
    assertTrue(isBusy(theirs.mutex(name)));
    assertEquals(Optional.empty(), theirs.mutex(name).tryAcquire(Duration.ofMillis(500)));
    assertTrue(first.isHeld() && !first.getTrustLeft().isZero());

    var waiting = inBackground(() -> acquire(theirs.mutex(name)));
    untilWaiters(1);
    release(first);
    assertLost(Loss.RELEASED, first::check);
    assertTrue(waiting.get().getToken() > first.getToken());
    release(waiting.get());
    until(() -> holdersOf(ours, name) == 0);
  }

  @Test
  void readersShareAndAWriterCanJoinThem() throws Exception {
    Guard writer = acquire(ours.mutex(name));
    assertTrue(isBusy(theirs.shared(name)));
    writer.downgrade();
    Guard reader = acquire(theirs.shared(name));
    release(writer);
    assertTrue(isBusy(ours.mutex(name)));
    release(reader);
  }

  @Test
  void aSemaphoreCountsPermits() throws Exception {
    Lockable one = theirs.semaphore(name, 3).permit();
    if (topology == Topology.QUORUM) {
      assertThrows(UnsupportedOperationException.class, one::acquire);
      return;
    }
    List<Guard> guards = List.of(acquire(ours.semaphore(name, 3).permits(2)), acquire(one));
    assertTrue(isBusy(one));
    assertEquals(
        List.of(2L, 1L), ours.status(name).holders().stream().map(Status.Holder::permits).toList());
    assertCode("permit_mismatch", theirs.semaphore(name, 4).permit()::acquire);
    assertTrue(isBusy(theirs.semaphore(name, 4).changingFrom(3).permit()));
    guards.forEach(Guard::release);
  }

  @Test
  void aMultiLockTakesAllOrNone() throws Exception {
    String a = name + "a";
    String b = name + "b";
    Guard onlyB = acquire(theirs.mutex(b));
    assertTrue(isBusy(ours.multi(b, a)));
    until(() -> holdersOf(theirs, a) == 0);
    release(onlyB);
    Guard both = acquire(ours.multi(b, a));
    assertEquals(List.of(a, b), List.copyOf(both.getTokens().keySet()));
    assertTrue(isBusy(theirs.mutex(b)));
    release(both);
  }

  @Test
  void anObserverFollowsTheLead() throws Exception {
    var leaders = theirs.election(name).observe();
    assertEquals(Optional.empty(), leaders.next().get());
    Guard lead = acquire(ours.election(name).candidate("10.1.2.3:80"));
    assertEquals("10.1.2.3:80", leaders.next().get().orElseThrow().value());
    var leader = Optional.of(new Leader("10.1.2.3:80", lead.getToken()));
    var election = theirs.election(name);
    until(() -> leader.equals(withFutures ? election.leaderAsync().get() : election.leader()));
    release(lead);
    assertEquals(Optional.empty(), leaders.next().get());

    var never = leaders.next();
    leaders.close();
    assertTrue(never.isCancelled());
  }

  @Test
  void statusShowsTheHolderAndTheWaiter() throws Exception {
    Guard guard = acquire(ours.mutex(name));
    var reader = theirs.shared(name).withLabel("next").acquireAsync();
    untilWaiters(1);
    Status status = withFutures ? theirs.statusAsync(name).get() : theirs.status(name);
    Status.Holder holder = status.holders().get(0);
    assertEquals(
        List.of(ProcessHandle.current().pid(), "ours", "exclusive", "running"),
        List.of(holder.pid(), holder.label(), holder.mode(), holder.state()));
    Status.Waiter waiter = status.waiters().get(0);
    assertEquals(List.of("next", "shared"), List.of(waiter.label(), waiter.mode()));
    release(guard);
    release(reader.get());
  }

  @Test
  void aRevokedHolderIsTold() throws Exception {
    Guard guard = acquire(ours.mutex(name));
    var revoking = inBackground(() -> theirs.revoke(name));
    assertEquals(Loss.REVOKED, lossOf(guard).get());
    assertFalse(guard.isHeld());
    assertLost(Loss.REVOKED, guard::check);
    assertLost(Loss.REVOKED, guard::release);
    assertLost(Loss.REVOKED, guard::check);
    assertEquals("ours", revoking.get().get(0).label());
  }

  @Test
  void theLongestHoldEndsAHold() throws Exception {
    Guard guard = acquire(ours.mutex(name).withLongestHold(Duration.ofMillis(50)));
    assertEquals(Loss.OVERTIME, lossOf(guard).get());
    assertLost(Loss.OVERTIME, guard::close);
    release(acquire(theirs.mutex(name)));
  }

  @Test
  void aReservationOutlivesItsClientAndIsResumed() throws Exception {
    long token;
    try (Guard guard = acquire(ours.mutex(name))) {
      token = guard.reserve(HOUR).getToken();
      assertLost(Loss.RELEASED, guard::check);
    }
    ours.close();
    assertTrue(isBusy(theirs.mutex(name)));
    Reservation reservation = theirs.reservation(name, token);
    reservation.extend(HOUR.plus(HOUR));
    assertTrue(theirs.status(name).holders().get(0).timeLeft().compareTo(HOUR) > 0);

    Guard resumed = acquire(reservation.resumption());
    assertCode("not_reserved", reservation::release);
    resumed.reserve(HOUR).release();
    until(() -> holdersOf(theirs, name) == 0);
  }

  @Test
  void aFailedRunIsTakenOverAndASuccessIsNot() throws Exception {
    Once job = ours.once(name, HOUR);
    var token = new AtomicLong();
    try (Turn turn = withFutures ? job.beginAsync().get() : job.begin()) {
      assertTrue(turn.isDue());
      assertEquals(Optional.empty(), theirs.once(name, HOUR).tryBegin(Duration.ZERO));
      var next = inBackground(() -> theirs.once(name, HOUR).run(run -> token.set(run.getToken())));
      untilWaiters(1);
      if (withFutures) {
        turn.finishAsync(3).get();
      } else {
        turn.finish(3);
      }
      assertTrue(next.get());
    }
    assertFalse(job.run(run -> token.set(0)));
    Status.LastRun last = ours.status(name).lastRun().orElseThrow();
    assertEquals(List.of(token.get(), 0), List.of(last.token(), last.exitStatus()));
  }

  @Test
  void aWaitThatIsGivenUpLeavesTheQueue() throws Exception {
    Guard guard = acquire(theirs.mutex(name));
    if (withFutures) {
      var waiting = ours.mutex(name).acquireAsync();
      untilWaiters(1);
      assertTrue(waiting.cancel(false));
    } else {
      var waiting = inBackground(ours.mutex(name)::acquire);
      untilWaiters(1);
      waiting.thread().interrupt();
      assertInstanceOf(InterruptedException.class, waiting.failure());
    }
    untilWaiters(0);
    release(guard);
  }

  @Test
  void closingEndsWaitsAndReleases() throws Exception {
    Guard held = acquire(ours.mutex(name + "b"));
    Guard blocker = acquire(theirs.mutex(name));
    Future<Guard> waiting =
        withFutures
            ? ours.mutex(name).acquireAsync()
            : inBackground(ours.mutex(name)::acquire).result();
    untilWaiters(1);
    ours.close();
    assertInstanceOf(IllegalStateException.class, failureOf(waiting));
    assertEquals(Loss.CLOSED, lossOf(held).get());
    assertLost(Loss.CLOSED, held::close);
    assertEquals(0, holdersOf(theirs, name + "b"));
    assertThrows(IllegalStateException.class, ours.mutex(name)::tryAcquire);
    assertInstanceOf(IllegalStateException.class, failureOf(ours.mutex(name).acquireAsync()));
    release(blocker);
  }
}
