package io.leasehold;

import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;

/** A step that one thread repeats for as long as anything needs it. */
final class Background {
  private final AtomicInteger users = new AtomicInteger();
  private final Executor thread;
  private final Runnable step;

  Background(String name, Runnable step) {
    this.thread = Threads.single(name);
    this.step = step;
  }

  void retain() {
    if (users.getAndIncrement() == 0) {
      try {
        thread.execute(this::run);
      } catch (OutOfMemoryError noThread) {
        // The next user must try again.
        users.decrementAndGet();
        throw noThread;
      }
    }
  }

  /** Returns whether that was the last user. The thread then ends after the step that it is in. */
  boolean release() {
    return users.decrementAndGet() == 0;
  }

  private void run() {
    while (users.get() > 0) {
      try {
        step.run();
      } catch (RuntimeException | Error failure) {
        // Every wait depends on this thread, so it goes on, even after the heap was full.
        Thread self = Thread.currentThread();
        self.getUncaughtExceptionHandler().uncaughtException(self, failure);
      }
    }
  }
}
