package io.leasehold.tests;

import static io.leasehold.tests.Support.assertCode;
import static io.leasehold.tests.Support.assertLost;
import static io.leasehold.tests.Support.failureOf;
import static io.leasehold.tests.Support.inBackground;
import static io.leasehold.tests.Support.lossOf;
import static io.leasehold.tests.Support.newName;
import static io.leasehold.tests.Support.until;
import static io.leasehold.tests.Support.waitersOf;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.ClientBuilder;
import io.leasehold.Guard;
import io.leasehold.Leasehold;
import io.leasehold.LeaseholdException;
import io.leasehold.LeaseholdLock;
import io.leasehold.Loss;
import io.leasehold.Status;
import io.leasehold.UnavailableException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Killed holders, restarts, failovers, outages and TLS. */
class FaultTest {
  private final String name = newName();

  @ParameterizedTest
  @EnumSource
  void aKilledHolderGivesWay(Topology topology) throws Exception {
    try (var client = Leasehold.connect(topology.url());
        var holder = new Program(Program.child("hold", topology.url(), name))) {
      long token = Long.parseLong(holder.read());
      var waiting = client.mutex(name).acquireAsync();
      until(() -> waitersOf(client, name) == 1);
      holder.kill();
      assertTrue(waiting.get().getToken() > token);
      waiting.get().release();
    }
  }

  @ParameterizedTest
  @CsvSource({
    "SINGLE, restart",
    "SENTINEL, restart",
    "CLUSTER, restart",
    "QUORUM, restart",
    "SENTINEL, failover",
    "CLUSTER, failover"
  })
  void aHolderKeepsItsLockThrough(Topology topology, String fault) throws Exception {
    try (var servers = new Servers(topology)) {
      // Long enough to hold through the fault on a busy machine.
      ClientBuilder builder = Leasehold.builder(servers.address).grace(Duration.ofSeconds(12));
      try (var client = builder.connect()) {
        LeaseholdLock lock = client.getLock(name);
        lock.lock();
        long token = lock.getToken();
        servers.cause(fault.equals("failover") ? "failover lock:" + name : fault);

        try (var later = builder.connect()) {
          assertFalse(later.getLock(name).tryLock());
          assertTrue(lock.isHeldByCurrentThread());
          lock.unlock();
          try (Guard successor = later.mutex(name).acquire()) {
            assertTrue(successor.getToken() > token);
          }
        }
      }
    }
  }

  @Test
  void anOutageIsALossOrAnErrorAndNeverBusy() throws Exception {
    try (var servers = new Servers(Topology.SINGLE);
        var client = Leasehold.connect(servers.url())) {
      Guard guard = client.mutex(name).acquire();
      servers.cause("kill");
      assertEquals(Loss.EXPIRED, lossOf(guard).get());
      assertLost(Loss.EXPIRED, guard::close);
      assertCode("unreachable", client.getLock(name + "b")::tryLock);
      assertInstanceOf(
          UnavailableException.class, failureOf(client.mutex(name + "b").tryAcquireAsync()));
      assertCode("unreachable", () -> Leasehold.connect(servers.url()));

      try (var lazy = Leasehold.builder(servers.url()).build()) {
        assertCode("unreachable", lazy.getLock(name)::tryLock);
        servers.cause("recover");
        lazy.mutex(name).acquire().release();
      }
    }
  }

  @Test
  void aSilentServerFailsAReleaseButNotAClose() throws Exception {
    try (var servers = new Servers(Topology.SINGLE);
        var log = new Log(name);
        var client =
            Leasehold.builder(servers.address).graceOff().lease(Support.DEADLINE).connect()) {
      Guard guard = client.mutex(name).acquire();
      servers.cause("pause");
      guard.close();
      until(() -> log.has("is not confirmed"));
      assertCode("unreachable", guard::release);
      servers.cause("recover");
    }
  }

  @Test
  void aGracePeriodIsAnErrorAndAnInterruptEndsConnect() throws Exception {
    try (var servers = new Servers(Topology.SINGLE)) {
      Supplier<ClientBuilder> builder =
          () -> Leasehold.builder(servers.address).grace(Duration.ofHours(1));
      var connecting =
          inBackground(
              () -> {
                assertCode("interrupted", builder.get()::connect);
                return Thread.interrupted();
              });
      try (var client = builder.get().waitOutGrace(false).connect()) {
        assertCode("recovering", client.getLock(name)::tryLock);
        Status status = client.status(name);
        assertTrue(status.graceLeft().isPresent() && status.graceCause().isPresent());
      }
      connecting.thread().interrupt();
      assertTrue(connecting.get());
    }
  }

  @ParameterizedTest
  @EnumSource
  void tlsAndAPassword(Topology topology) throws Exception {
    try (var servers = new Servers(topology, "--tls", "--password", "hunter2")) {
      String[] parts = servers.address.replace(":hunter2@", "").split("\\?ca_file=", -1);
      ClientBuilder builder = Leasehold.builder(parts[0]).graceOff().caFile(Path.of(parts[1]));
      try (var client = builder.credentials("default", "hunter3").build()) {
        var denied = assertThrows(LeaseholdException.class, client.getLock(name)::lock);
        assertEquals("denied", denied.getCode());
        assertFalse(List.of(denied, client, builder).toString().contains("hunter"));
        client.setCredentials("default", "hunter2");
        try (Guard guard = client.mutex(name).acquire();
            var other = builder.password("hunter2").connect()) {
          assertFalse(other.getLock(guard.getName()).tryLock());
        }
      }
    }
  }
}
