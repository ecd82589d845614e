package io.leasehold;

/**
 * The lock is no longer held, so stop the work that it protected. It extends what any {@link
 * java.util.concurrent.locks.Lock} throws at a thread that does not hold it.
 */
public final class LockLostException extends IllegalMonitorStateException {
  private static final long serialVersionUID = 1;

  private final Loss loss;

  LockLostException(String message, Loss loss) {
    super(message);
    this.loss = loss;
  }

  /** How it was lost. */
  public Loss getLoss() {
    return loss;
  }
}
