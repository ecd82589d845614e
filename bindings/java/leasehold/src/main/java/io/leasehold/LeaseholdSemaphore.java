package io.leasehold;

import java.util.Objects;

/** A semaphore. All who use it must give the same count. A quorum of servers has none. */
public final class LeaseholdSemaphore {
  private final Leasehold client;
  private final String name;
  private final int count;
  private final Integer formerCount;

  LeaseholdSemaphore(Leasehold client, String name, int count, Integer formerCount) {
    this.client = client;
    this.name = Objects.requireNonNull(name, "name");
    this.count = notNegative(count);
    this.formerCount = formerCount;
  }

  /** The same semaphore, which takes turns with callers that still give {@code formerCount}. */
  public LeaseholdSemaphore changingFrom(int formerCount) {
    return new LeaseholdSemaphore(client, name, count, notNegative(formerCount));
  }

  /** Acquire this to take one permit. */
  public Lockable permit() {
    return permits(1);
  }

  /** Acquire this to take that many permits, all or none. */
  public Lockable permits(int taken) {
    return new Lockable(client, new Call("permits", name, notNegative(taken), count, formerCount));
  }

  private static int notNegative(int permits) {
    if (permits < 0) {
      throw new IllegalArgumentException(permits + " is no number of permits; give 1 or more");
    }
    return permits;
  }
}
