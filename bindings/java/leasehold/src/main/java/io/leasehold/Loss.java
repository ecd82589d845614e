package io.leasehold;

import java.util.Arrays;

/** Why a lock is no longer held. A loss is final. */
public enum Loss {
  /** Redis confirmed no renewal in time, after an outage or a pause of this process. */
  EXPIRED,
  /** Its record was removed, or another kind of client took its key. */
  TAKEN,
  /** An operator revoked it. */
  REVOKED,
  /** Its longest hold ended. */
  OVERTIME,
  /** Its client was closed. */
  CLOSED,
  /** Its holder released it. No listener is told of this. */
  RELEASED,
  /** A reason that only the exception's message names. */
  OTHER;

  static Loss of(String code) {
    return Arrays.stream(values())
        .filter(loss -> loss.name().equalsIgnoreCase(code))
        .findAny()
        .orElse(OTHER);
  }
}
