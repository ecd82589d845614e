package io.leasehold;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;

/**
 * Starts work in the native library, and hands each reply to whoever started it. Its thread runs no
 * code of the program's, not even a log handler, so nothing can hold it up.
 */
final class Dispatcher {
  private static final AtomicLong IDS = new AtomicLong();
  private static final Map<Long, Consumer<Reply>> PENDING = new ConcurrentHashMap<>();
  private static final Background THREAD =
      new Background("leasehold-dispatcher", () -> deliver(Native.call("awaitEnded")));

  private Dispatcher() {}

  /** Returns the id of the work. Unless that is cancelled, {@code receiver} is called once. */
  static long start(Call work, Consumer<Reply> receiver) {
    long id = IDS.getAndIncrement();
    PENDING.put(id, receiver);
    retain();
    Json ended;
    try {
      ended = Native.call("start", id, work);
    } catch (RuntimeException | Error failure) {
      forget(id);
      throw failure;
    }
    if (!ended.isNull()) {
      deliver(ended);
    }
    return id;
  }

  /** It does nothing if the work has ended, though its reply may still be on its way. */
  static void cancel(long id) {
    if (Native.call("cancel", id).flag()) {
      forget(id);
    }
  }

  /** Keeps the thread between one piece of work and the next, until {@link #release}. */
  static void retain() {
    THREAD.retain();
  }

  static void release() {
    if (THREAD.release()) {
      Native.call("stopAwaiting");
    }
  }

  private static void deliver(Json ended) {
    for (Json each : ended.list(item -> item)) {
      forget(each.get(0).number()).accept(new Reply(each.get(1)));
    }
  }

  private static Consumer<Reply> forget(long id) {
    Consumer<Reply> receiver = PENDING.remove(id);
    release();
    return receiver;
  }
}
