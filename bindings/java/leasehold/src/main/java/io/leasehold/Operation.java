package io.leasehold;

import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinTask;
import java.util.function.Consumer;
import java.util.function.Function;

/** Work that has been started, and the ways to wait for it. All of them park in Java. */
final class Operation {
  private final CompletableFuture<Reply> reply = new CompletableFuture<>();
  private final Consumer<Json> giveBack;
  private final long id;

  /** {@code giveBack} gets a value that came too late for a wait that was given up. */
  private Operation(Call work, Consumer<Json> giveBack) {
    this.giveBack = giveBack;
    this.id = Dispatcher.start(work, reply::complete);
  }

  Operation(Call work) {
    this(work, value -> {});
  }

  static void throwIfInterrupted() throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
  }

  /** Starts work and waits for it, unless this thread is interrupted. */
  static Json run(Call work, Consumer<Json> giveBack) throws InterruptedException {
    throwIfInterrupted();
    var operation = new Operation(work, giveBack);
    try {
      operation.park();
    } catch (InterruptedException interrupt) {
      operation.cancel();
      throw interrupt;
    }
    return operation.reply.join().get();
  }

  static Json run(Call work) throws InterruptedException {
    return run(work, value -> {});
  }

  /** Starts work, and reports every failure through the future. */
  static <T> CompletableFuture<T> future(
      Call work, Consumer<Json> giveBack, Function<Json, T> read) {
    try {
      return new Operation(work, giveBack).toFuture(read);
    } catch (RuntimeException failure) {
      return CompletableFuture.failedFuture(failure);
    }
  }

  static <T> CompletableFuture<T> future(Call work, Function<Json, T> read) {
    return future(work, value -> {}, read);
  }

  /** Waits through interrupts, and leaves the thread interrupted if it was. */
  Json join() {
    boolean interrupted = false;
    while (!reply.isDone()) {
      try {
        park();
      } catch (InterruptedException interrupt) {
        interrupted = true;
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
    return reply.join().get();
  }

  /** A future that has no effect on the work. */
  CompletableFuture<Void> toDetachedFuture() {
    return follow(done -> null);
  }

  /** A future that cancels the work if anything else completes it, such as a timeout. */
  private <T> CompletableFuture<T> toFuture(Function<Json, T> read) {
    CompletableFuture<T> future = follow(read);
    var unused =
        future.whenComplete(
            (value, failure) -> {
              if (!reply.isDone()) {
                Dispatcher.cancel(id);
              }
            });
    return future;
  }

  Optional<Reply> peek() {
    return Optional.ofNullable(reply.getNow(null));
  }

  /** The action may run on the dispatcher, so it must not block. */
  void onReply(Consumer<Reply> action) {
    var unused = reply.thenAccept(action);
  }

  private <T> CompletableFuture<T> follow(Function<Json, T> read) {
    var future = new CompletableFuture<T>();
    onReply(answer -> Threads.FUTURES.execute(() -> complete(future, answer, read)));
    return future;
  }

  private <T> void complete(CompletableFuture<T> future, Reply answer, Function<Json, T> read) {
    try {
      Json value = answer.get();
      T result = read.apply(value);
      if (!future.complete(result)) {
        giveBack.accept(value);
      }
    } catch (RuntimeException failure) {
      future.completeExceptionally(failure);
    }
  }

  private void cancel() {
    Dispatcher.cancel(id);
    onReply(
        late -> {
          if (!late.isFailure()) {
            giveBack.accept(late.get());
          }
        });
  }

  /**
   * In a fork-join pool, a future's own {@code get} runs other tasks on the waiting thread, and
   * they would pass for the holder of its locks.
   */
  private void park() throws InterruptedException {
    var done = new CountDownLatch(1);
    onReply(answer -> done.countDown());
    if (ForkJoinTask.getPool() != Threads.FUTURES) {
      done.await();
      return;
    }
    // The future that this stage waits for may be next in the pool, which needs another thread.
    ForkJoinPool.managedBlock(
        new ForkJoinPool.ManagedBlocker() {
          @Override
          public boolean block() throws InterruptedException {
            done.await();
            return true;
          }

          @Override
          public boolean isReleasable() {
            return reply.isDone();
          }
        });
  }
}
