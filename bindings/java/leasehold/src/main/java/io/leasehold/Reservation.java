package io.leasehold;

import java.time.Duration;
import java.util.Objects;

/**
 * A name that stays held until a set time, with no process behind it. This is only its name and
 * token. It is only as durable as Redis's data. Once it has ended, its calls change nothing, and
 * throw a {@link LeaseholdException} with the code {@code not_reserved}.
 */
public final class Reservation {
  private final Leasehold client;
  private final String name;
  private final long token;

  Reservation(Leasehold client, String name, long token) {
    if (token < 0) {
      throw new IllegalArgumentException(
          token + " is not a token; give the one that came with the reservation");
    }
    this.client = client;
    this.name = Objects.requireNonNull(name, "name");
    this.token = token;
  }

  /** The fencing token, by which {@link Leasehold#reservation} finds it in any process. */
  public long getToken() {
    return token;
  }

  /** Makes it end {@code time} from now. It waits out a grace period. */
  public void extend(Duration time) throws InterruptedException {
    Operation.run(client.request("extendReservation", name, token, Objects.requireNonNull(time)));
  }

  /** Ends it, and hands the name to the next waiter. */
  public void release() {
    new Operation(client.request("releaseReservation", name, token)).join();
  }

  /** Acquire this to end the reservation and hold its name, with no gap and a new token. */
  public Lockable resumption() {
    return new Lockable(client, new Call("reserved", name, token));
  }

  @Override
  public String toString() {
    return "Reservation{" + name + "=" + token + "}";
  }
}
