package io.leasehold;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.lang.ref.Cleaner;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;

/** This package's threads. All are daemons that end when idle, so its class loader can go. */
final class Threads {
  private static final int IDLE_SECONDS = 1;
  private static final int LEAST_FUTURE_THREADS = 4;
  private static final int MOST_FUTURE_THREADS = 10_000;

  /** Completes the program's futures, whose stages must not run on the dispatcher. */
  static final ForkJoinPool FUTURES = futures();

  /** Has a thread for each task, so a listener that blocks keeps no other from hearing. */
  static final Executor LISTENERS =
      pool("leasehold-listener", Integer.MAX_VALUE, new SynchronousQueue<>());

  static final Cleaner CLEANER = Cleaner.create();

  private Threads() {}

  static Executor single(String name) {
    return pool(name, 1, new LinkedBlockingQueue<>());
  }

  private static Executor pool(String name, int most, BlockingQueue<Runnable> tasks) {
    return new ThreadPoolExecutor(
        0, most, IDLE_SECONDS, SECONDS, tasks, task -> own(new Thread(null, task, name, 0, false)));
  }

  private static ForkJoinPool futures() {
    return new ForkJoinPool(
        Math.max(LEAST_FUTURE_THREADS, Runtime.getRuntime().availableProcessors()),
        pool -> {
          var thread = own(ForkJoinPool.defaultForkJoinWorkerThreadFactory.newThread(pool));
          thread.setName("leasehold-future");
          return thread;
        },
        /* handler= */ null,
        /* asyncMode= */ true,
        /* corePoolSize= */ 0,
        MOST_FUTURE_THREADS,
        /* minimumRunnable= */ 1,
        /* saturate= */ full -> true,
        IDLE_SECONDS,
        SECONDS);
  }

  private static <T extends Thread> T own(T thread) {
    thread.setDaemon(true);
    thread.setContextClassLoader(Threads.class.getClassLoader());
    return thread;
  }
}
