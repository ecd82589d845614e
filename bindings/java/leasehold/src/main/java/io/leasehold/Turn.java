package io.leasehold;

import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/** Whether a {@link Once} is to be run here. Closing it unfinished releases it with no record. */
public final class Turn implements AutoCloseable {
  private final Optional<Guard> guard;

  Turn(Optional<Guard> guard) {
    this.guard = guard;
  }

  /** If so, do the work and then {@link #finish}. If not, a run has succeeded within the period. */
  public boolean isDue() {
    return guard.isPresent();
  }

  /** The lock of a run that is due. */
  public Guard getGuard() {
    return guard.orElseThrow(
        () -> new IllegalStateException("the job is done, so nothing is held; ask isDue() first"));
  }

  /**
   * Records the run and releases its lock, in one step. An {@code exitStatus} of 0 is a success.
   *
   * @throws LockLostException if the lock was lost, and nothing is recorded
   * @throws UnavailableException if Redis or its replicas do not confirm the record
   */
  public void finish(int exitStatus) {
    getGuard().end("finish", exitStatus).join();
  }

  /** Like {@link #finish}. Cancelling the future does not stop it. */
  public CompletableFuture<Void> finishAsync(int exitStatus) {
    try {
      return getGuard().end("finish", exitStatus).toDetachedFuture();
    } catch (RuntimeException failure) {
      return CompletableFuture.failedFuture(failure);
    }
  }

  @Override
  public void close() {
    guard.ifPresent(Guard::close);
  }
}
