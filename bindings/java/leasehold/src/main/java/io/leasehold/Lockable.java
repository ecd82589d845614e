package io.leasehold;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * A lock that gives a {@link Guard}: a mutex, a read lock, permits, several names, or the lead in
 * an election. It is immutable and not reentrant, and bad input is reported when it is acquired.
 *
 * <p>A wait that is interrupted, or whose future is cancelled or times out, leaves the queue and
 * releases a grant that raced it. Only busy is empty: every failure is an exception.
 */
public final class Lockable {
  static final Duration FOR_EVER = ChronoUnit.FOREVER.getDuration();

  private final Leasehold client;
  private final Call target;
  private final Terms terms;

  /** What is null is the client's. */
  private record Terms(Duration lease, String label, Duration longestHold) {}

  Lockable(Leasehold client, Call target) {
    this(client, target, new Terms(null, null, null));
  }

  private Lockable(Leasehold client, Call target, Terms terms) {
    this.client = client;
    this.target = target;
    this.terms = terms;
  }

  /** The same lock with another lease than the client's. */
  public Lockable withLease(Duration lease) {
    return on(new Terms(Objects.requireNonNull(lease), terms.label, terms.longestHold));
  }

  /** The same lock, shown to operators under another label than the client's. */
  public Lockable withLabel(String label) {
    return on(new Terms(terms.lease, Objects.requireNonNull(label), terms.longestHold));
  }

  /** The same lock, each hold of which is lost after {@code limit}, with {@link Loss#OVERTIME}. */
  public Lockable withLongestHold(Duration limit) {
    return on(new Terms(terms.lease, terms.label, Objects.requireNonNull(limit)));
  }

  /** Waits for the lock, also through an outage or a grace period. */
  public Guard acquire() throws InterruptedException {
    return tryAcquire(FOR_EVER).orElseThrow();
  }

  /** Like {@link #acquire}, but an interrupt does not end the wait, and stays set. */
  public Guard acquireUninterruptibly() {
    return guardOf(start(FOR_EVER).join()).orElseThrow();
  }

  /**
   * Makes one attempt, also while interrupted.
   *
   * @throws UnavailableException if Redis is silent for 2.5 s, or in a grace period
   */
  public Optional<Guard> tryAcquire() {
    return guardOf(start(Duration.ZERO).join());
  }

  /**
   * Waits for up to {@code wait}. Zero or less is one attempt.
   *
   * @throws UnavailableException if Redis is out of reach or in a grace period until then
   */
  public Optional<Guard> tryAcquire(Duration wait) throws InterruptedException {
    return guardOf(Operation.run(request(wait), Guard::giveBack));
  }

  /** Like {@link #acquire}. To give up, cancel this future, and not one that depends on it. */
  public CompletableFuture<Guard> acquireAsync() {
    return Operation.future(request(FOR_EVER), Guard::giveBack, it -> guardOf(it).orElseThrow());
  }

  /** Like {@link #tryAcquire()}. */
  public CompletableFuture<Optional<Guard>> tryAcquireAsync() {
    return tryAcquireAsync(Duration.ZERO);
  }

  /** Like {@link #tryAcquire(Duration)}. */
  public CompletableFuture<Optional<Guard>> tryAcquireAsync(Duration wait) {
    return Operation.future(request(wait), Guard::giveBack, this::guardOf);
  }

  private Lockable on(Terms other) {
    return new Lockable(client, target, other);
  }

  private Operation start(Duration wait) {
    return new Operation(request(wait));
  }

  Call request(Duration wait) {
    Object[] fields = {terms.lease, terms.label, terms.longestHold};
    return client.request("acquire", target, fields, Objects.requireNonNull(wait, "wait"));
  }

  Optional<Guard> guardOf(Json grant) {
    return grant.optional(granted -> new Guard(client, granted));
  }
}
