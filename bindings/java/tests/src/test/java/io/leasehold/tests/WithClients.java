package io.leasehold.tests;

import static io.leasehold.tests.Support.newName;
import static io.leasehold.tests.Support.until;
import static io.leasehold.tests.Support.waitersOf;

import io.leasehold.Guard;
import io.leasehold.Leasehold;
import java.util.Optional;
import org.junit.jupiter.api.AutoClose;

/** Two clients of the shared servers, and a name that no other test uses. */
abstract class WithClients {
  final String url;
  final String name = newName();
  @AutoClose final Leasehold ours;
  @AutoClose final Leasehold theirs;

  WithClients() {
    this(Topology.SINGLE);
  }

  WithClients(Topology topology) {
    url = topology.url();
    ours = Leasehold.builder(url).label("ours").connect();
    theirs = Leasehold.connect(url);
  }

  /** Whether the other client can take the name now. */
  final boolean isFree() {
    Optional<Guard> guard = theirs.mutex(name).tryAcquire();
    guard.ifPresent(Guard::release);
    return guard.isPresent();
  }

  final void untilWaiters(int count) {
    until(() -> waitersOf(theirs, name) == count);
  }
}
