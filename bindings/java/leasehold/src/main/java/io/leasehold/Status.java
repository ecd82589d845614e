package io.leasehold;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Optional;

/**
 * Who holds a name, and who waits for it.
 *
 * @param holders processes and reservations, in the order of their tokens
 * @param waiters in queue order. Callers of one client that wait for a mutex show as one
 * @param finished runs that have ended, and keep the name busy
 * @param isForeign whether another kind of client holds the key
 * @param graceLeft how long a grace period in progress still lasts
 * @param graceCause why that began, such as {@code restart}
 */
public record Status(
    String name,
    List<Holder> holders,
    List<Waiter> waiters,
    List<Holder> finished,
    Optional<LastRun> lastRun,
    boolean isForeign,
    Optional<Duration> graceLeft,
    Optional<String> graceCause) {

  /**
   * One holder of a name.
   *
   * @param state {@code running}, {@code reserved} or {@code finished}
   * @param mode {@code exclusive}, {@code shared} or {@code permits}
   * @param permits how many it takes of a semaphore, or else 0
   * @param timeLeft how long it lasts unless it is renewed
   */
  public record Holder(
      long token,
      String state,
      String mode,
      long permits,
      String host,
      long pid,
      String label,
      Duration age,
      Duration timeLeft,
      boolean isRevoked) {

    static Holder of(Json json) {
      return new Holder(
          json.get("token").number(),
          json.get("state").text(),
          json.get("mode").text(),
          permitsOf(json),
          json.get("host").text(),
          json.get("pid").number(),
          json.get("label").text(),
          json.get("age_ms").millis(),
          json.get("time_left_ms").millis(),
          json.get("revoked").flag());
    }
  }

  /** One waiter for a name. Its fields are as a {@link Holder}'s. */
  public record Waiter(
      String mode, long permits, String host, long pid, String label, Duration waited) {

    static Waiter of(Json json) {
      return new Waiter(
          json.get("mode").text(),
          permitsOf(json),
          json.get("host").text(),
          json.get("pid").number(),
          json.get("label").text(),
          json.get("waited_ms").millis());
    }
  }

  /** The last run of a {@link Once} that was finished. An exit status of 0 is a success. */
  public record LastRun(long token, String host, Instant began, Duration duration, int exitStatus) {
    static LastRun of(Json json) {
      return new LastRun(
          json.get("token").number(),
          json.get("host").text(),
          Instant.parse(json.get("began").text()),
          json.get("duration_ms").millis(),
          (int) json.get("exit_status").number());
    }
  }

  static Status of(Json json) {
    return new Status(
        json.get("name").text(),
        json.get("holders").list(Holder::of),
        json.get("waiters").list(Waiter::of),
        json.get("finished").list(Holder::of),
        json.get("last_run").optional(LastRun::of),
        !json.get("foreign").isNull(),
        json.get("grace_left_ms").optional(Json::millis),
        json.get("grace_cause").optional(Json::text));
  }

  private static long permitsOf(Json json) {
    return json.get("permits").optional(permits -> permits.get("taken").number()).orElse(0L);
  }
}
