package io.leasehold.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Real servers on loopback. */
final class Servers implements AutoCloseable {
  private static final Map<Topology, Servers> SHARED = new ConcurrentHashMap<>();

  static {
    Runtime.getRuntime().addShutdownHook(new Thread(() -> SHARED.values().forEach(Servers::close)));
  }

  private final Program harness;
  final String address;

  Servers(Topology topology, String... options) {
    List<String> command = new ArrayList<>(List.of(Program.rust("leasehold-harness")));
    command.addAll(List.of(options));
    command.addAll(List.of(topology.name().toLowerCase(Locale.ROOT), "serve"));
    harness = new Program(command);
    address = harness.read();
    assertNotEquals(null, address, "the servers did not start");
  }

  static Servers shared(Topology topology) {
    return SHARED.computeIfAbsent(topology, Servers::new);
  }

  /** With a lease and a grace period that are short, yet outlast the stalls of a busy machine. */
  String url() {
    return address + "?grace=4s";
  }

  /** Takes the requests that {@code leasehold-harness single serve --help} lists. */
  synchronized void cause(String fault) {
    harness.tell(fault);
    assertEquals("ok", harness.read());
  }

  @Override
  public void close() {
    harness.close();
  }
}
