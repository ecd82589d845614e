package io.leasehold;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * A job that many machines start, and that one runs unless a run that succeeded began less than a
 * period ago. The others wait, and the next takes over if that run fails or dies. Its lock is the
 * mutex of its name. The record of a run is only as durable as Redis's data.
 */
public final class Once {
  /** The work of a run. An exception makes it a failure. */
  @FunctionalInterface
  public interface Job<X extends Exception> {
    /** Does the work under {@code guard}, which it must not release. */
    void run(Guard guard) throws X;
  }

  private final Lockable lockable;

  Once(Lockable lockable) {
    this.lockable = lockable;
  }

  /** See {@link Lockable#withLease}. */
  public Once withLease(Duration lease) {
    return new Once(lockable.withLease(lease));
  }

  /** See {@link Lockable#withLabel}. */
  public Once withLabel(String label) {
    return new Once(lockable.withLabel(label));
  }

  /** See {@link Lockable#withLongestHold}. */
  public Once withLongestHold(Duration limit) {
    return new Once(lockable.withLongestHold(limit));
  }

  /**
   * Runs {@code job} if it is due, and records exit status 0, or 1 if it throws.
   *
   * @return whether it ran here. Otherwise a run has succeeded within the period
   * @throws LockLostException if the lock was lost, and so nothing was recorded
   */
  public <X extends Exception> boolean run(Job<X> job) throws X, InterruptedException {
    try (Turn turn = begin()) {
      if (!turn.isDue()) {
        return false;
      }
      try {
        job.run(turn.getGuard());
      } catch (Throwable failure) {
        recordFailure(turn, failure);
        throw failure;
      }
      try {
        turn.finish(0);
      } catch (UnavailableException unconfirmed) {
        Logs.warn("the record of a run is not confirmed, so it may run again", unconfirmed);
      }
      return true;
    }
  }

  /** Waits until the job is done, or it is this caller's turn to run it. */
  public Turn begin() throws InterruptedException {
    return tryBegin(Lockable.FOR_EVER).orElseThrow();
  }

  /** Like {@link #begin}, for up to {@code wait}. Empty means that another is running it. */
  public Optional<Turn> tryBegin(Duration wait) throws InterruptedException {
    return Operation.run(lockable.request(wait), Guard::giveBack).optional(this::turnOf);
  }

  /** Like {@link #begin}. */
  public CompletableFuture<Turn> beginAsync() {
    return Operation.future(lockable.request(Lockable.FOR_EVER), Guard::giveBack, this::turnOf);
  }

  private Turn turnOf(Json answer) {
    return new Turn(answer.isList() ? lockable.guardOf(answer) : Optional.empty());
  }

  private static void recordFailure(Turn turn, Throwable failure) {
    try {
      turn.finish(1);
    } catch (RuntimeException unrecorded) {
      failure.addSuppressed(unrecorded);
    }
  }
}
