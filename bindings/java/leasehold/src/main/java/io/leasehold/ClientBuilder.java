package io.leasehold;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;

/** The options of a client, which override those in its address. {@link #connect} checks them. */
public final class ClientBuilder {
  private final String address;
  private final Map<String, Object> options = new HashMap<>();
  private boolean waitOutGrace = true;

  ClientBuilder(String address) {
    this.address = Objects.requireNonNull(address, "address");
  }

  /** What comes before each name in its key. */
  public ClientBuilder prefix(String prefix) {
    return set("prefix", prefix);
  }

  /** How long a lock outlives a holder that has died. */
  public ClientBuilder lease(Duration lease) {
    return set("lease_ms", millis(lease));
  }

  /** How long new grants wait after Redis may have lost its data. */
  public ClientBuilder grace(Duration grace) {
    return set("grace_ms", millis(grace));
  }

  /** No grace period, so a restart or a failover can give two holders. */
  public ClientBuilder graceOff() {
    return set("grace_off", true);
  }

  /** Writes no plain key, so other kinds of lock client are not kept out. */
  public ClientBuilder mirrorOff() {
    return set("mirror_off", true);
  }

  /** What operators see beside this client's locks. */
  public ClientBuilder label(String label) {
    return set("label", label);
  }

  /** The password of the user in the address, or of the default user. */
  public ClientBuilder password(String password) {
    return set("password", password);
  }

  /** A file that has the password. */
  public ClientBuilder passwordFile(Path file) {
    return set("password_file", file.toString());
  }

  /** A user and a password, which {@link Leasehold#setCredentials} can replace. */
  public ClientBuilder credentials(String username, String password) {
    return set("username", username).password(password);
  }

  /** The user and the password for sentinels. */
  public ClientBuilder sentinelCredentials(String username, String password) {
    return set("sentinel_username", username).set("sentinel_password", password);
  }

  /** The authorities to trust for TLS, in PEM. Java's trust store is not read. */
  public ClientBuilder caFile(Path file) {
    return set("ca_file", file.toString());
  }

  /** This client's certificate and key for TLS, in PEM. */
  public ClientBuilder clientCertificate(Path certFile, Path keyFile) {
    return set("cert_file", certFile.toString()).set("key_file", keyFile.toString());
  }

  /** The name that every server's certificate must have, in place of its host. */
  public ClientBuilder tlsServerName(String name) {
    return set("tls_server_name", name);
  }

  /** Whether {@link #connect} waits for a grace period in progress to end, as by default. */
  public ClientBuilder waitOutGrace(boolean wait) {
    waitOutGrace = wait;
    return this;
  }

  /**
   * Connects. An interrupt ends that with the code {@code interrupted}, and stays set.
   *
   * @throws IllegalArgumentException for a bad address or option
   * @throws LeaseholdException if Redis is out of reach, refuses, or cannot keep locks
   */
  public Leasehold connect() {
    Leasehold client = build();
    try {
      Operation.run(client.request("connect", waitOutGrace));
      return client;
    } catch (InterruptedException interrupt) {
      client.close();
      Thread.currentThread().interrupt();
      throw new LeaseholdException("interrupted", "interrupted while connecting to Redis");
    } catch (RuntimeException failure) {
      client.close();
      throw failure;
    }
  }

  /** A client that connects when it is first used, so a program can start while Redis is away. */
  public Leasehold build() {
    return new Leasehold(Native.call("newClient", address, options).number());
  }

  private ClientBuilder set(String option, Object value) {
    options.put(option, Objects.requireNonNull(value, option));
    return this;
  }

  private static long millis(Duration time) {
    return Math.max(0, MILLISECONDS.convert(time));
  }
}
