package io.leasehold;

import java.util.Optional;

/** A value or a failure, as {@code reply.rs} writes it. */
record Reply(Json json) {
  /** The value. An exception is made here, so that its stack trace is that of whoever asks. */
  Json get() {
    if (isFailure()) {
      throw exception();
    }
    return json.get(0);
  }

  boolean isFailure() {
    return !json.get(1).isNull();
  }

  Optional<LockLostException> loss() {
    return isFailure() && exception() instanceof LockLostException lost
        ? Optional.of(lost)
        : Optional.empty();
  }

  private RuntimeException exception() {
    Json failure = json.get(1);
    String code = failure.get("code").text();
    String message = failure.get("message").text();
    return switch (code) {
      case "invalid" -> new IllegalArgumentException(message);
      case "unsupported" -> new UnsupportedOperationException(message);
      case "closed" -> new IllegalStateException(message);
      case "lost" -> new LockLostException(message, Loss.of(failure.get("loss").text()));
      case "unreachable", "recovering" -> new UnavailableException(code, message);
      default -> new LeaseholdException(code, message);
    };
  }
}
