import java.util.concurrent.CompletableFuture;
import java.util.stream.LongStream;

/** A task on futures. It has only what its workload needs: a new name for each turn, no hold. */
final class Chain {
  private final Locks.Cycle cycle;
  private final String name;
  private final long end;
  private final LongStream.Builder log = LongStream.builder();
  private final CompletableFuture<long[]> result = new CompletableFuture<>();

  Chain(Locks.Cycle cycle, String name, long end) {
    this.cycle = cycle;
    this.name = name;
    this.end = end;
  }

  CompletableFuture<long[]> start() {
    take(0);
    return result;
  }

  private void take(long turn) {
    long asked = System.nanoTime();
    if (asked >= end) {
      result.complete(log.build().toArray());
      return;
    }
    Runnable note = () -> log.add(asked).add(System.nanoTime()).add(System.nanoTime()).add(0);
    cycle
        .run(name + ":" + turn, note)
        .thenRun(() -> take(turn + 1))
        .whenComplete(
            (done, failure) -> {
              if (failure != null) {
                result.completeExceptionally(failure);
              }
            });
  }
}
