package io.leasehold;

import java.util.concurrent.locks.ReadWriteLock;

/**
 * A {@link ReadWriteLock} on Redis, whose write lock is {@link Leasehold#getLock} of that name.
 *
 * <p>A writer may take the read lock too, and keeps it when it unlocks the write lock. A reader
 * cannot become a writer: its tries fail, and a wait without a limit throws.
 */
public final class LeaseholdReadWriteLock implements ReadWriteLock {
  private final LeaseholdLock read;
  private final LeaseholdLock write;

  LeaseholdReadWriteLock(LeaseholdLock read, LeaseholdLock write) {
    this.read = read;
    this.write = write;
  }

  @Override
  public LeaseholdLock readLock() {
    return read;
  }

  @Override
  public LeaseholdLock writeLock() {
    return write;
  }
}
