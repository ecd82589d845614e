import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongFunction;
import java.util.stream.LongStream;
import org.redisson.client.RedisTimeoutException;

/** The worker for the JVM. It speaks the protocol that bench/README.md describes. */
final class Worker {
  /** The last part of a pause is spun, because the kernel wakes a sleeper late. */
  private static final long SPIN_NS = 200_000;

  /** Redisson counts a wait in whole milliseconds, and must not give up before the end. */
  private static final long SLACK_MS = 10;

  private Worker() {}

  public static void main(String[] args) {
    // Redisson's threads would keep the process alive, so both ways out are explicit.
    try {
      serve();
      System.exit(0);
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private static void serve() throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    ExecutorService threads = Executors.newCachedThreadPool();
    Locks locks = new Locks();
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      Job job = Job.parse(line);
      CompletableFuture<Long> start = new CompletableFuture<>();
      List<Future<long[]>> tasks = new ArrayList<>();
      for (String name : job.names()) {
        if (job.library().endsWith("-futures")) {
          Locks.Cycle cycle = locks.openAsync(job);
          tasks.add(start.thenCompose(end -> new Chain(cycle, name, end).start()));
          continue;
        }
        Locks.Lock first = locks.open(job, name, false);
        LongFunction<Locks.Lock> exclusive =
            job.primitive().equals("fresh")
                ? turn -> locks.open(job, name + ":" + turn, false)
                : turn -> first;
        Locks.Lock shared = job.primitive().equals("rwlock") ? locks.open(job, name, true) : null;
        int firstTurn = tasks.size();
        tasks.add(threads.submit(() -> task(job, exclusive, shared, firstTurn, start.get())));
      }
      System.out.println("ready");
      start.complete(Long.parseLong(input.readLine()));

      List<long[]> logs = new ArrayList<>();
      for (Future<long[]> task : tasks) {
        logs.add(task.get());
      }
      int size = Long.BYTES * logs.stream().mapToInt(log -> log.length).sum();
      ByteBuffer bytes = ByteBuffer.allocate(size).order(ByteOrder.LITTLE_ENDIAN);
      logs.forEach(bytes.asLongBuffer()::put);
      System.out.println(size);
      System.out.write(bytes.array());
      System.out.flush();
    }
  }

  private static long[] task(
      Job job, LongFunction<Locks.Lock> exclusive, Locks.Lock shared, long turn, long end)
      throws InterruptedException {
    LongStream.Builder log = LongStream.builder();
    for (long asked = System.nanoTime(); asked < end; asked = System.nanoTime()) {
      boolean reads = job.reads(turn++);
      Locks.Lock lock = reads ? shared : exclusive.apply(turn);
      if (!acquire(lock, end)) {
        log.add(asked).add(0).add(0).add(0);
        break;
      }
      long granted = System.nanoTime();
      if (job.holdNs() > 0) {
        pauseUntil(granted + job.holdNs());
      }
      log.add(asked).add(granted).add(System.nanoTime()).add(reads ? 1 : 0);
      lock.release().run();
      if (job.pauseNs() > 0) {
        pauseUntil(System.nanoTime() + job.pauseNs());
      }
    }
    return log.build().toArray();
  }

  private static boolean acquire(Locks.Lock lock, long end) throws InterruptedException {
    try {
      return lock.acquire().within(Math.max(0, end - System.nanoTime()) / 1_000_000 + SLACK_MS);
    } catch (RedisTimeoutException timeout) {
      // A wait that runs out while it subscribes throws, where any other returns false.
      if (System.nanoTime() < end) {
        throw timeout;
      }
      return false;
    }
  }

  private static void pauseUntil(long deadline) {
    for (long left = deadline - System.nanoTime(); left > 0; left = deadline - System.nanoTime()) {
      if (left > SPIN_NS) {
        LockSupport.parkNanos(left - SPIN_NS);
      }
    }
  }
}
