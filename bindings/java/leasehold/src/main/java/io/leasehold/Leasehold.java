package io.leasehold;

import java.lang.ref.Cleaner;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/**
 * A client for locks on Redis. Make one for a program: any number of threads may share it. Getting
 * a lock from it does no I/O.
 *
 * <pre>{@code
 * try (var client = Leasehold.connect("redis://127.0.0.1");
 *     var guard = client.mutex("orders:42").acquire()) {
 *   ship(guard.getToken());
 * }
 * }</pre>
 */
public final class Leasehold implements AutoCloseable {
  private final long handle;
  private final ThreadHolds holds = new ThreadHolds();
  private final Cleaner.Cleanable cleanup;

  Leasehold(long handle) {
    this.handle = handle;
    Dispatcher.retain();
    Logs.retain();
    this.cleanup = Threads.CLEANER.register(this, () -> dispose(handle));
  }

  /** {@link ClientBuilder#connect} with the options in {@code address}. */
  public static Leasehold connect(String address) {
    return builder(address).connect();
  }

  /** Begins a client with more options. */
  public static ClientBuilder builder(String address) {
    return new ClientBuilder(address);
  }

  /** The mutex of that name, as a lock that belongs to a thread and is reentrant. */
  public LeaseholdLock getLock(String name) {
    return new LeaseholdLock(holds, name, /* isShared= */ false, mutex(name));
  }

  /** The read and write locks of that name, which belong to a thread and are reentrant. */
  public LeaseholdReadWriteLock getReadWriteLock(String name) {
    var read = new LeaseholdLock(holds, name, /* isShared= */ true, shared(name));
    return new LeaseholdReadWriteLock(read, getLock(name));
  }

  /** The mutex of that name, which is also its write lock. */
  public Lockable mutex(String name) {
    return new Lockable(this, new Call("mutex", named(name)));
  }

  /** The read lock of that name. Readers queue behind a waiting writer. */
  public Lockable shared(String name) {
    return new Lockable(this, new Call("read", named(name)));
  }

  /** The mutexes of those names, all or none, in any order. */
  public Lockable multi(Collection<String> names) {
    return new Lockable(this, new Call("multi", (Object) List.copyOf(names).toArray()));
  }

  /** See {@link #multi(Collection)}. */
  public Lockable multi(String... names) {
    return multi(List.of(names));
  }

  /** A semaphore with {@code count} permits. */
  public LeaseholdSemaphore semaphore(String name, int count) {
    return new LeaseholdSemaphore(this, name, count, null);
  }

  /** An election. */
  public Election election(String name) {
    return new Election(this, named(name));
  }

  /** A job that is to succeed once in each {@code period}. */
  public Once once(String name, Duration period) {
    Objects.requireNonNull(period, "period");
    return new Once(new Lockable(this, new Call("once", named(name), period)));
  }

  /** A reservation that {@link Guard#reserve} has made, in any process. */
  public Reservation reservation(String name, long token) {
    return new Reservation(this, name, token);
  }

  /** Who holds {@code name}, and who waits for it. */
  public Status status(String name) {
    return Status.of(new Operation(request("status", named(name))).join());
  }

  /** Like {@link #status}. */
  public CompletableFuture<Status> statusAsync(String name) {
    return Operation.future(request("status", named(name)), Status::of);
  }

  /** Tells the holders of {@code name} to stop, waits until they are gone, and lists them. */
  public List<Status.Holder> revoke(String name) throws InterruptedException {
    return Operation.run(request("revoke", named(name))).list(Status.Holder::of);
  }

  /** Replaces the {@link ClientBuilder#credentials} for connections that are opened from now on. */
  public void setCredentials(String username, String password) {
    Objects.requireNonNull(username, "username");
    Native.call(request("setCredentials", username, Objects.requireNonNull(password, "password")));
  }

  /** Ends every wait and releases every lock. It waits for Redis, for up to 2.5 s of silence. */
  @Override
  public void close() {
    try {
      new Operation(request("close")).join();
    } catch (IllegalStateException closedBefore) {
      // Closing twice is allowed.
    } finally {
      cleanup.clean();
    }
  }

  /** A request about this client. */
  Call request(String name, Object... arguments) {
    return Call.about(this, handle, name, arguments);
  }

  private static String named(String name) {
    return Objects.requireNonNull(name, "name");
  }

  private static void dispose(long handle) {
    Native.call("dropClient", handle);
    Logs.release();
    Dispatcher.release();
  }
}
