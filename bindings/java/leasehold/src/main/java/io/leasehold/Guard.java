package io.leasehold;

import java.lang.ref.Cleaner;
import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * A held lock, which is renewed until it is released. It belongs to no thread: any may check or
 * release it. One that is collected while it is held is released, with a warning.
 */
public final class Guard implements AutoCloseable {
  private final Leasehold client;
  private final long hold;
  private final List<Json> tokens;
  private final Disposal disposal;
  private final Cleaner.Cleanable cleanup;

  /** Guards {@link #ending}, and is never held while waiting. */
  private final Object state = new Object();

  /** The work that ends the hold, once that has begun. */
  private Operation ending;

  Guard(Leasehold client, Json grant) {
    this.client = client;
    this.hold = grant.get(0).number();
    this.tokens = grant.get(1).list(item -> item);
    this.disposal = new Disposal(hold, getName());
    this.cleanup = Threads.CLEANER.register(this, disposal);
  }

  /** Releases a grant that nobody will get, without waiting for Redis. */
  static void giveBack(Json grant) {
    if (grant.isList()) {
      Native.call("dropHold", grant.get(0).number());
    }
  }

  /** The lock's name. Of a multi-lock, the one that sorts first. */
  public String getName() {
    return tokens.get(0).get(0).text();
  }

  /** The fencing token of {@link #getName}, or a leader's term. */
  public long getToken() {
    return tokens.get(0).get(1).number();
  }

  /** Each name with its fencing token, sorted by name. */
  public Map<String, Long> getTokens() {
    Map<String, Long> byName = new LinkedHashMap<>();
    tokens.forEach(pair -> byName.put(pair.get(0).text(), pair.get(1).number()));
    return Collections.unmodifiableMap(byName);
  }

  /**
   * Returns if the lock is still held. It does no I/O.
   *
   * @throws LockLostException once it is lost or released
   */
  public void check() {
    whileHeld(Native::call, "check");
  }

  /** Whether {@link #check} passes. */
  public boolean isHeld() {
    try {
      check();
      return true;
    } catch (LockLostException lost) {
      return false;
    }
  }

  /** How long nobody else can be granted, even if Redis is never heard from again. */
  public Duration getTrustLeft() {
    try {
      return Duration.ofNanos(whileHeld(Native::call, "trustLeft").number());
    } catch (LockLostException lost) {
      return Duration.ZERO;
    }
  }

  /**
   * Calls {@code listener} once, on a thread of its own, if the lock is or has been lost. A release
   * is no loss. A listener that refers to this guard keeps it from being collected.
   */
  public void onLost(Consumer<? super Loss> listener) {
    Objects.requireNonNull(listener, "listener");
    Operation end;
    synchronized (state) {
      end = ending != null ? ending : new Operation(request("lost"));
    }
    end.onReply(reply -> tell(listener, reply));
  }

  /** Makes its longest hold end {@code time} from now, whether or not it had one. */
  public void setHoldLeft(Duration time) {
    whileHeld(Native::call, "setHoldLeft", Objects.requireNonNull(time, "time"));
  }

  /** Turns a mutex or a write lock into a read lock, with no writer in between. */
  public void downgrade() {
    whileHeld(Native::call, "downgrade");
  }

  /**
   * Releases the lock and waits for Redis, also while interrupted. Every call gets the same result.
   *
   * @throws LockLostException if it was lost
   * @throws UnavailableException if Redis is silent for 2.5 s. The lock was held to the end, and
   *     the release goes on in the background
   */
  public void release() {
    beginRelease().join();
  }

  /** Like {@link #release}. Cancelling the future does not stop the release. */
  public CompletableFuture<Void> releaseAsync() {
    return beginRelease().toDetachedFuture();
  }

  /** Like {@link #release}, but a single lock's name stays busy for {@code linger} more. */
  public void releaseAfter(Duration linger) {
    end("releaseAfter", Objects.requireNonNull(linger, "linger")).join();
  }

  /**
   * Turns an exclusive hold into a reservation with the same token, which ends {@code time} from
   * now. The name is never free in between, and this guard then counts as released.
   *
   * @throws IllegalArgumentException for another kind of hold or a bad time, and the lock is kept
   */
  public Reservation reserve(Duration time) {
    try {
      whileHeld(Operation::new, "reserve", Objects.requireNonNull(time, "time")).join();
    } finally {
      if (!isHeld()) {
        beginRelease();
      }
    }
    return client.reservation(getName(), getToken());
  }

  /**
   * Releases the lock, unless that has begun. If Redis is silent, that is logged and not thrown, as
   * the work was protected to its end.
   *
   * @throws LockLostException if it was lost
   */
  @Override
  public void close() {
    Operation release;
    synchronized (state) {
      if (ending != null) {
        return;
      }
      release = beginRelease();
    }
    try {
      release.join();
    } catch (UnavailableException unconfirmed) {
      Logs.warn("the release of lock \"" + getName() + "\" is not confirmed", unconfirmed);
    }
  }

  @Override
  public String toString() {
    return "Guard" + getTokens();
  }

  /** Starts work that ends the hold, which must be the first such. */
  Operation end(String work, Object... arguments) {
    synchronized (state) {
      ending = whileHeld(Operation::new, work, arguments);
      disposal.hasEnded = true;
      cleanup.clean();
      return ending;
    }
  }

  private Operation beginRelease() {
    synchronized (state) {
      return ending != null ? ending : end("release");
    }
  }

  private <T> T whileHeld(Function<Call, T> send, String name, Object... arguments) {
    synchronized (state) {
      if (ending != null) {
        throw whyEnded();
      }
      return send.apply(request(name, arguments));
    }
  }

  private Call request(String name, Object... arguments) {
    return Call.about(this, hold, name, arguments);
  }

  private LockLostException whyEnded() {
    return ending
        .peek()
        .flatMap(Reply::loss)
        .orElseGet(
            () -> new LockLostException("lock \"" + getName() + "\" was released", Loss.RELEASED));
  }

  private static void tell(Consumer<? super Loss> listener, Reply reply) {
    reply
        .loss()
        .map(LockLostException::getLoss)
        .filter(loss -> loss != Loss.RELEASED)
        .ifPresent(loss -> Threads.LISTENERS.execute(() -> listener.accept(loss)));
  }

  /** What is done once a guard is collected. It must not refer to the guard. */
  private static final class Disposal implements Runnable {
    private final long hold;
    private final String name;

    /** Spares each release a second call into the native library. */
    volatile boolean hasEnded;

    Disposal(long hold, String name) {
      this.hold = hold;
      this.name = name;
    }

    @Override
    public void run() {
      if (!hasEnded && Native.call("dropHold", hold).flag()) {
        String advice = "use try-with-resources, or unlock in a finally block";
        Logs.warn("lock \"%s\" was collected unreleased; %s".formatted(name, advice), null);
      }
    }
  }
}
