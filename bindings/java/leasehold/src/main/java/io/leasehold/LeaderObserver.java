package io.leasehold;

import java.lang.ref.Cleaner;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/** The leaders of one election. It may skip one that lasts less than a round trip. */
public final class LeaderObserver implements AutoCloseable {
  private final long observer;
  private final Cleaner.Cleanable cleanup;
  private CompletableFuture<Optional<Leader>> latest;

  LeaderObserver(long observer) {
    this.observer = observer;
    this.cleanup = Threads.CLEANER.register(this, () -> Native.call("dropObserver", observer));
  }

  /**
   * The present leader at first, and then each change. Ask again once the future is complete. If it
   * fails or is cancelled a change may be missed, so every later call gives that same future.
   */
  public synchronized CompletableFuture<Optional<Leader>> next() {
    if (latest == null || (latest.isDone() && !latest.isCompletedExceptionally())) {
      latest = Operation.future(new Call("nextLeader", observer), it -> it.optional(Leader::of));
    }
    return latest;
  }

  /** Stops observing, and cancels a future that is not complete. */
  @Override
  public void close() {
    CompletableFuture<?> pending;
    synchronized (this) {
      cleanup.clean();
      pending = latest;
    }
    if (pending != null) {
      pending.cancel(false);
    }
  }
}
