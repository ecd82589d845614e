import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import org.redisson.Redisson;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RReadWriteLock;
import org.redisson.api.RSemaphore;
import org.redisson.api.RedissonClient;
import org.redisson.config.BaseConfig;
import org.redisson.config.Config;

/** Redisson's locks. Only the latest client stays open, so old ones put no load on Redis. */
final class Locks {
  /** The default of 64 would make threads queue for a connection. */
  private static final int POOL_SIZE = 256;

  private static final int KEEP_IDLE_MS = 600_000;

  interface Acquire {
    boolean within(long waitMs) throws InterruptedException;
  }

  record Lock(Acquire acquire, Runnable release) {}

  /** Takes a lock, runs something, and releases it, with no thread waiting. */
  interface Cycle {
    CompletionStage<Void> run(String name, Runnable whileHeld);
  }

  private RedissonClient client;
  private String servers;

  Lock open(Job job, String name, boolean shared) {
    if (job.library().equals("leasehold-jvm")) {
      return Ours.open(job, name);
    }
    connect(job);
    if (job.primitive().equals("rwlock")) {
      RReadWriteLock lock = client.getReadWriteLock(name);
      return plain(shared ? lock.readLock() : lock.writeLock());
    }
    if (job.primitive().equals("semaphore")) {
      RSemaphore semaphore = client.getSemaphore(name);
      semaphore.trySetPermits(job.permits());
      return new Lock(wait -> semaphore.tryAcquire(Duration.ofMillis(wait)), semaphore::release);
    }
    return switch (job.library()) {
      case "redisson" -> plain(client.getLock(name));
      case "redisson-fair" -> plain(client.getFairLock(name));
      case "redisson-fenced" -> fenced(client.getFencedLock(name));
      case "redisson-async-unlock" -> unawaited(client.getLock(name));
      default -> throw new IllegalArgumentException("unknown library " + job.library());
    };
  }

  Cycle openAsync(Job job) {
    if (job.library().equals("leasehold-jvm-futures")) {
      return Ours.openAsync(job);
    }
    connect(job);
    // Redisson's owner is a thread's id, and any will do as no name is used twice.
    long owner = 1;
    return (name, whileHeld) -> {
      RLock lock = client.getLock(name);
      return lock.lockAsync(owner).thenRun(whileHeld).thenCompose(held -> lock.unlockAsync(owner));
    };
  }

  private static Lock plain(RLock lock) {
    return new Lock(wait -> lock.tryLock(wait, MILLISECONDS), lock::unlock);
  }

  private static Lock fenced(RFencedLock lock) {
    return new Lock(wait -> lock.tryLockAndGetToken(wait, MILLISECONDS) != null, lock::unlock);
  }

  /** Lets a release travel beside the next acquire, and collects its result a cycle later. */
  private static Lock unawaited(RLock lock) {
    Runnable release =
        new Runnable() {
          private CompletableFuture<Void> last = CompletableFuture.completedFuture(null);

          @Override
          public void run() {
            last.join();
            last = lock.unlockAsync().toCompletableFuture();
          }
        };
    return new Lock(plain(lock).acquire(), release);
  }

  private void connect(Job job) {
    if (job.servers().equals(servers)) {
      return;
    }
    if (client != null) {
      client.shutdown(0, 1000, MILLISECONDS);
    }
    servers = job.servers();
    String[] urls =
        Arrays.stream(servers.split(",")).map(server -> "redis://" + server).toArray(String[]::new);
    Config config = new Config();
    BaseConfig<?> deployment =
        switch (job.topology()) {
          case "sentinel" ->
              config
                  .useSentinelServers()
                  .setMasterName(job.service())
                  .addSentinelAddress(urls)
                  .setMasterConnectionPoolSize(POOL_SIZE);
          case "cluster" ->
              config.useClusterServers().addNodeAddress(urls).setMasterConnectionPoolSize(POOL_SIZE);
          default -> config.useSingleServer().setAddress(urls[0]).setConnectionPoolSize(POOL_SIZE);
        };
    // By default its pool would shrink while the other contenders take their turns.
    deployment.setIdleConnectionTimeout(KEEP_IDLE_MS);
    client = Redisson.create(config);
  }
}
