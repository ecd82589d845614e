package io.leasehold.tests;

import static io.leasehold.tests.Support.until;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.leasehold.Leasehold;
import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A process that is driven by lines. */
final class Program implements AutoCloseable {
  private final Process process;
  private final BufferedReader output;
  private final PrintWriter input;

  Program(List<String> command) {
    try {
      process = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    output = process.inputReader(UTF_8);
    input = new PrintWriter(process.outputWriter(UTF_8), true);
  }

  /** One of the Rust programs. */
  static String rust(String name) {
    return Path.of(System.getProperty("programs"), name).toString();
  }

  /** The command for a scene of {@link Child}, with nothing but the jar beside it. */
  static List<String> child(String scene, String url, String name, String... options) {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(List.of("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"));
    command.addAll(List.of(options));
    command.addAll(
        List.of("-cp", placeOf(Child.class) + File.pathSeparator + placeOf(Leasehold.class)));
    command.addAll(List.of(Child.class.getName(), scene, url, name));
    return command;
  }

  static Path placeOf(Class<?> type) {
    return Path.of(URI.create(type.getProtectionDomain().getCodeSource().getLocation().toString()));
  }

  String read() {
    try {
      return output.readLine();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  void tell(String line) {
    input.println(line);
  }

  /** Sends SIGTERM, and leaves its input open. */
  void terminate() {
    process.toHandle().destroy();
  }

  void kill() {
    process.destroyForcibly();
  }

  int exitStatus() {
    until(() -> !process.isAlive());
    return process.exitValue();
  }

  /** Every program here ends with its input. */
  @Override
  public void close() {
    input.close();
    try {
      exitStatus();
    } finally {
      kill();
    }
  }
}
