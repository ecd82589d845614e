package io.leasehold.tests;

import io.leasehold.Leasehold;
import java.util.concurrent.TimeUnit;

public final class RedisLock {
  private final Leasehold client; // was: JedisPool

  public RedisLock(Leasehold client) {
    this.client = client;
  }

  // Was: SETNX and EXPIRE, in a loop with a sleep.
  public boolean tryLock(String key, long timeout, TimeUnit unit) throws InterruptedException {
    return client.getLock(key).tryLock(timeout, unit);
  }

  public void lock(String key) {
    client.getLock(key).lock();
  }

  // Was: DEL, whoever held the key.
  public void unLock(String key) {
    client.getLock(key).unlock();
  }
}
