package io.leasehold.shedlock;

import io.leasehold.Guard;
import io.leasehold.Leasehold;
import io.leasehold.LockLostException;
import io.leasehold.Loss;
import io.leasehold.UnavailableException;
import java.lang.System.Logger;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import net.javacrumbs.shedlock.core.AbstractSimpleLock;
import net.javacrumbs.shedlock.core.ClockProvider;
import net.javacrumbs.shedlock.core.ExtensibleLockProvider;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.SimpleLock;

/**
 * ShedLock's locks as leasehold's mutexes of the same names.
 *
 * <p>{@code lockAtMostFor} is the longest hold, and the lock of a process that dies is free within
 * a lease. {@code lockAtLeastFor} keeps the name busy after the task. Only busy skips a task in
 * silence: if Redis cannot grant, {@link #lock} throws.
 */
public final class LeaseholdLockProvider implements ExtensibleLockProvider {
  private static final Logger LOGGER = System.getLogger(LeaseholdLockProvider.class.getName());

  private final Leasehold client;

  /** Takes locks through {@code client}, and does not close it. */
  public LeaseholdLockProvider(Leasehold client) {
    this.client = Objects.requireNonNull(client, "client");
  }

  @Override
  public Optional<SimpleLock> lock(LockConfiguration terms) {
    return client
        .mutex(terms.getName())
        .withLongestHold(terms.getLockAtMostFor())
        .tryAcquire()
        .map(guard -> new Held(releaseAtOvertime(guard), terms));
  }

  /** ShedLock promises that a task which hangs keeps no other out beyond {@code lockAtMostFor}. */
  private static Guard releaseAtOvertime(Guard guard) {
    guard.onLost(
        loss -> {
          if (loss == Loss.OVERTIME) {
            var unused = guard.releaseAsync();
          }
        });
    return guard;
  }

  private static final class Held extends AbstractSimpleLock {
    private final Guard guard;

    Held(Guard guard, LockConfiguration terms) {
      super(terms);
      this.guard = guard;
    }

    @Override
    protected void doUnlock() {
      try {
        guard.releaseAfter(
            Duration.between(ClockProvider.now(), lockConfiguration.getLockAtLeastUntil()));
      } catch (LockLostException | UnavailableException failure) {
        // ShedLock unlocks in a finally block, where this would replace the task's own outcome.
        LOGGER.log(Logger.Level.WARNING, "unlocking after a task: " + failure.getMessage());
      }
    }

    @Override
    protected Optional<SimpleLock> doExtend(LockConfiguration terms) {
      try {
        guard.setHoldLeft(terms.getLockAtMostFor());
        return Optional.of(new Held(guard, terms));
      } catch (LockLostException lost) {
        // This lock cannot be unlocked any more.
        var unused = guard.releaseAsync();
        return Optional.empty();
      }
    }
  }
}
