package io.leasehold;

import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/** An election, which one candidate at a time leads. */
public final class Election {
  private final Leasehold client;
  private final String name;

  Election(Leasehold client, String name) {
    this.client = client;
    this.name = name;
  }

  /**
   * Acquire this to lead with {@code value}, which is its label. The guard's token is the term, and
   * its release resigns.
   */
  public Lockable candidate(String value) {
    return new Lockable(client, new Call("lead", name)).withLabel(value);
  }

  /** The present leader, if there is one. */
  public Optional<Leader> leader() {
    return new Operation(client.request("leader", name)).join().optional(Leader::of);
  }

  /** Like {@link #leader}. */
  public CompletableFuture<Optional<Leader>> leaderAsync() {
    return Operation.future(client.request("leader", name), json -> json.optional(Leader::of));
  }

  /** Follows the leaders, also through failovers. */
  public LeaderObserver observe() {
    return new LeaderObserver(Native.call(client.request("observe", name)).number());
  }
}
