import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.leasehold.Leasehold;

/** leasehold's mutex on one server. The jar is there only in runs that it takes part in. */
final class Ours {
  private static Leasehold client;

  private Ours() {}

  /** The first call comes before any task starts. */
  private static Leasehold client(Job job) {
    if (client == null) {
      client = Leasehold.connect("redis://" + job.servers());
    }
    return client;
  }

  static Locks.Lock open(Job job, String name) {
    var lock = client(job).getLock(name);
    return new Locks.Lock(wait -> lock.tryLock(wait, MILLISECONDS), lock::unlock);
  }

  static Locks.Cycle openAsync(Job job) {
    Leasehold connected = client(job);
    return (name, whileHeld) ->
        connected
            .mutex(name)
            .acquireAsync()
            .thenCompose(
                guard -> {
                  whileHeld.run();
                  return guard.releaseAsync();
                });
  }
}
