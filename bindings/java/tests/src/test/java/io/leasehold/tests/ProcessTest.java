package io.leasehold.tests;

import static io.leasehold.tests.Support.holdersOf;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Leasehold;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Loading, exit, and other languages. */
class ProcessTest extends WithClients {
  /** The lease outlasts the test, so only a release can free the name. */
  private Program childWithLongLease(String scene, Servers servers) {
    return new Program(Program.child(scene, patient(servers), name));
  }

  private static String patient(Servers servers) {
    return servers.address + "?grace=off&lease=1h";
  }

  private static boolean isHeld(Servers servers, String name) {
    try (var client = Leasehold.connect(patient(servers))) {
      return holdersOf(client, name) > 0;
    }
  }

  @ParameterizedTest
  @CsvSource({"return, 0", "exit, 7", "halt, 7", "signal, 143"})
  void exitReleasesWhatIsHeld(String end, int status) {
    try (var servers = new Servers(Topology.SINGLE);
        var child = childWithLongLease("hold", servers)) {
      child.read();
      assertTrue(isHeld(servers, name));
      if (end.equals("signal")) {
        child.terminate();
      } else {
        child.tell(end);
      }
      assertEquals(status, child.exitStatus());
      assertFalse(isHeld(servers, name));
    }
  }

  @Test
  void locksAreKeptUntilTheShutdownHooksHaveEnded() {
    try (var servers = new Servers(Topology.SINGLE);
        var child = childWithLongLease("slowHook", servers)) {
      assertEquals("held", child.read());
      child.terminate();
      assertEquals("stopping", child.read());
      assertTrue(isHeld(servers, name));
      child.tell("finish");
      assertEquals("true", child.read());
      child.exitStatus();
      assertFalse(isHeld(servers, name));
    }
  }

  @Test
  void exitWaitsOnlySoLongForASilentServer() {
    try (var servers = new Servers(Topology.SINGLE);
        var child = childWithLongLease("hold", servers)) {
      child.read();
      servers.cause("pause");
      child.tell("exit");
      assertEquals(7, child.exitStatus());
      servers.cause("recover");
    }
  }

  @Test
  void exitNeverCrashesUnderBusyThreadsAndFutures() {
    for (int run = 0; run < 5; run++) {
      try (var child = new Program(Program.child("busy", url, name))) {
        assertEquals(7, child.exitStatus());
      }
    }
  }

  private void assertLoadsTwiceAndUnloads(String... options) {
    try (var child = new Program(Program.child("loaders", url, name, options))) {
      assertEquals("true false", child.read());
      assertEquals("unloaded", child.read());
      assertEquals("true false", child.read());
      assertEquals(0, child.exitStatus());
    }
  }

  @Test
  void twoClassLoadersEachLoadTheLibraryAndLeaveNoFile(@TempDir Path folder) throws Exception {
    assertLoadsTwiceAndUnloads("-Dleasehold.native.tmpdir=" + folder);
    assertEquals(List.of(), List.of(folder.toFile().list()));
  }

  @Test
  void theLibraryLoadsFromAGivenPath() {
    String path = "-Dleasehold.native.path=" + Program.rust(System.mapLibraryName("leasehold_jni"));
    // The jar has no library for this platform, so the path must be what is used.
    assertLoadsTwiceAndUnloads(path, "-Dos.arch=other");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "-Dos.arch=other",
        "-Dleasehold.native.path=missing",
        "-Dleasehold.native.tmpdir=missing"
      })
  void aLibraryThatCannotBeLoadedIsExplained(String option) {
    try (var child = new Program(Program.child("explain", url, name, option))) {
      String message = child.read();
      assertTrue(message.contains(option.split("=", -1)[1]), message);
      assertTrue(message.contains("set -Dleasehold.native.path"), message);
    }
  }

  @Test
  void rustJavaAndTheCommandNeverOverlap() {
    String java = "'" + String.join("' '", Program.child("contend", "", "contended")) + "'";
    List<String> command =
        List.of(
            Program.rust("leasehold-harness"),
            "single",
            "contend",
            Program.rust("leasehold"),
            java);
    try (var contest = new Program(command)) {
      assertTrue(contest.read().endsWith("to 3 contenders, and no overlap"));
      assertEquals(0, contest.exitStatus());
    }
  }
}
