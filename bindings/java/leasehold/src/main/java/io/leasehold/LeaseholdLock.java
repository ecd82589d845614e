package io.leasehold;

import io.leasehold.ThreadHolds.Hold;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.function.Consumer;

/**
 * A {@link Lock} on Redis that is reentrant per thread. All locks of one client and name share
 * their counts, and the terms of the outermost apply.
 *
 * <p>Only busy is {@code false}: every failure is an exception. Entering a lock again after it was
 * lost throws {@link LockLostException}.
 */
public final class LeaseholdLock implements Lock {
  private final ThreadHolds holds;
  private final String name;
  private final boolean isShared;
  private final Lockable lockable;

  LeaseholdLock(ThreadHolds holds, String name, boolean isShared, Lockable lockable) {
    this.holds = holds;
    this.name = name;
    this.isShared = isShared;
    this.lockable = lockable;
  }

  /** See {@link Lockable#withLease}. */
  public LeaseholdLock withLease(Duration lease) {
    return new LeaseholdLock(holds, name, isShared, lockable.withLease(lease));
  }

  /** See {@link Lockable#withLabel}. */
  public LeaseholdLock withLabel(String label) {
    return new LeaseholdLock(holds, name, isShared, lockable.withLabel(label));
  }

  /** See {@link Lockable#withLongestHold}. */
  public LeaseholdLock withLongestHold(Duration limit) {
    return new LeaseholdLock(holds, name, isShared, lockable.withLongestHold(limit));
  }

  /** Waits for the lock, also through an interrupt, an outage or a grace period. */
  @Override
  public void lock() {
    if (!reenter()) {
      refuseUpgrade();
      enter(lockable.acquireUninterruptibly());
    }
  }

  @Override
  public void lockInterruptibly() throws InterruptedException {
    Operation.throwIfInterrupted();
    if (!reenter()) {
      refuseUpgrade();
      enter(lockable.acquire());
    }
  }

  /** See {@link Lockable#tryAcquire()}. */
  @Override
  public boolean tryLock() {
    return reenter() || enterIfGranted(lockable.tryAcquire());
  }

  /** See {@link Lockable#tryAcquire(Duration)}. */
  @Override
  public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
    Operation.throwIfInterrupted();
    return reenter() || enterIfGranted(lockable.tryAcquire(Duration.ofNanos(unit.toNanos(time))));
  }

  /**
   * Leaves the lock once. The last time is {@link Guard#close}, which works while interrupted.
   *
   * @throws LockLostException the last time, if the lock was lost. The thread may then lock anew
   * @throws IllegalMonitorStateException if this thread has not locked it
   */
  @Override
  public void unlock() {
    Hold hold = ownHold();
    count(hold, -1);
    if (hold.writes == 0 && hold.reads == 0) {
      holds.ofThisThread().remove(name);
      hold.guard.close();
    } else if (hold.writes == 0 && !isShared) {
      hold.guard.downgrade();
    }
  }

  /** Not supported. */
  @Override
  public Condition newCondition() {
    throw new UnsupportedOperationException("a lock on Redis has no conditions");
  }

  /** The lock's name. */
  public String getName() {
    return name;
  }

  /**
   * Whether this thread has locked it, and it is not lost. It does no I/O. After {@code false} the
   * thread need not unlock, and its next lock begins anew.
   */
  public boolean isHeldByCurrentThread() {
    if (getHoldCount() == 0) {
      return false;
    }
    Hold hold = ownHold();
    hold.isKnownLost = !hold.guard.isHeld();
    return !hold.isKnownLost;
  }

  /** How many times this thread has locked it and not yet unlocked it. */
  public int getHoldCount() {
    Hold hold = holds.ofThisThread().get(name);
    return hold == null ? 0 : isShared ? hold.reads : hold.writes;
  }

  /** The fencing token of this thread's hold. */
  public long getToken() {
    return ownHold().guard.getToken();
  }

  /** {@link Guard#check} for this thread's hold. */
  public void check() {
    ownHold().guard.check();
  }

  /** {@link Guard#onLost} for this thread's hold. */
  public void onLost(Consumer<? super Loss> listener) {
    ownHold().guard.onLost(listener);
  }

  @Override
  public String toString() {
    return (isShared ? "ReadLock[" : "Lock[") + name + "]";
  }

  /** Counts one more, if this thread's hold of the name covers this lock. */
  private boolean reenter() {
    Hold hold = holds.ofThisThread().get(name);
    if (hold == null) {
      return false;
    }
    if (hold.isKnownLost) {
      holds.ofThisThread().remove(name);
      var unused = hold.guard.releaseAsync();
      return false;
    }
    hold.guard.check();
    boolean isCovered = isShared || hold.writes > 0;
    if (isCovered) {
      count(hold, 1);
    }
    return isCovered;
  }

  private void refuseUpgrade() {
    if (holds.ofThisThread().containsKey(name)) {
      throw new IllegalMonitorStateException(
          "this thread reads \"" + name + "\", and would wait for itself; unlock the read first");
    }
  }

  private boolean enterIfGranted(Optional<Guard> grant) {
    grant.ifPresent(this::enter);
    return grant.isPresent();
  }

  private void enter(Guard guard) {
    var hold = new Hold(guard);
    Hold read = holds.ofThisThread().putIfAbsent(name, hold);
    if (read != null) {
      // A try for the write lock was granted, so this thread's read was lost while it waited.
      var unused = guard.releaseAsync();
      read.guard.check();
      throw new LockLostException("the read lock \"" + name + "\" was taken", Loss.TAKEN);
    }
    count(hold, 1);
  }

  private void count(Hold hold, int change) {
    if (isShared) {
      hold.reads = Math.addExact(hold.reads, change);
    } else {
      hold.writes = Math.addExact(hold.writes, change);
    }
  }

  private Hold ownHold() {
    if (getHoldCount() == 0) {
      throw new IllegalMonitorStateException(
          "this thread has not locked \""
              + name
              + "\"; to pass a lock between threads, use a Guard");
    }
    return holds.ofThisThread().get(name);
  }
}
