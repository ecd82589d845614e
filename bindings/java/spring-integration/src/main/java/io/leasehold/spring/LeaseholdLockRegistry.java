package io.leasehold.spring;

import io.leasehold.Leasehold;
import io.leasehold.LeaseholdLock;
import java.util.Objects;
import org.springframework.integration.support.locks.LockRegistry;
import org.springframework.util.Assert;

/**
 * Spring Integration's locks as leasehold's reentrant locks. It keeps nothing for a key that is not
 * locked, so there is nothing to expire.
 */
public final class LeaseholdLockRegistry implements LockRegistry<LeaseholdLock> {
  private final Leasehold client;
  private final String prefix;

  /** Each key is the name of its lock. The registry does not close {@code client}. */
  public LeaseholdLockRegistry(Leasehold client) {
    this.client = Objects.requireNonNull(client, "client");
    this.prefix = "";
  }

  /** Each lock's name is {@code registryKey}, a colon and its key, as in Spring's own registry. */
  public LeaseholdLockRegistry(Leasehold client, String registryKey) {
    this.client = Objects.requireNonNull(client, "client");
    this.prefix = Objects.requireNonNull(registryKey, "registryKey") + ":";
  }

  @Override
  public LeaseholdLock obtain(Object lockKey) {
    // Another object's toString may differ from one process to the next.
    Assert.isInstanceOf(String.class, lockKey, "a lock's key must be a String");
    return client.getLock(prefix + lockKey);
  }
}
