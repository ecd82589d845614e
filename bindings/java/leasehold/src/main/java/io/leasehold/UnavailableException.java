package io.leasehold;

/**
 * Redis grants nothing just now: it is out of reach (code {@code unreachable}), or in a grace
 * period ({@code recovering}). A wait without a limit waits for that to end instead.
 */
public final class UnavailableException extends LeaseholdException {
  private static final long serialVersionUID = 1;

  UnavailableException(String code, String message) {
    super(code, message);
  }
}
