package io.leasehold;

/** A call failed. The message names the cause and the fix, and never a password. */
public class LeaseholdException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final String code;

  LeaseholdException(String code, String message) {
    super(message);
    this.code = code;
  }

  /** The kind of failure, such as {@code denied} or {@code permit_mismatch}. It never changes. */
  public String getCode() {
    return code;
  }
}
