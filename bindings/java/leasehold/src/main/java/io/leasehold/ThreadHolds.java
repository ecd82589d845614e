package io.leasehold;

import java.util.HashMap;
import java.util.Map;

/**
 * Which names each thread holds through one client's {@link LeaseholdLock}s. The guards of a thread
 * that has ended are collected, and so released.
 */
final class ThreadHolds {
  /** One guard serves a thread's reads and writes of a name. */
  static final class Hold {
    final Guard guard;
    int reads;
    int writes;

    /** The thread was told that it does not hold the lock, so it may never unlock. */
    boolean isKnownLost;

    Hold(Guard guard) {
      this.guard = guard;
    }
  }

  @SuppressWarnings("ThreadLocalUsage") // Two clients are two holders, even on one thread.
  private final ThreadLocal<Map<String, Hold>> holds = ThreadLocal.withInitial(HashMap::new);

  Map<String, Hold> ofThisThread() {
    return holds.get();
  }
}
