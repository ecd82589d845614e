package io.leasehold.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.leasehold.Guard;
import io.leasehold.Leasehold;
import io.leasehold.LeaseholdLock;
import io.leasehold.Lockable;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.Lock;

/** What the tests run in a JVM of its own: a scene, an address and a name. */
public final class Child {
  private static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, UTF_8));

  private Child() {}

  public static void main(String[] arguments) throws Exception {
    String url = arguments[1];
    String name = arguments[2];
    switch (arguments[0]) {
      case "hold" -> hold(Leasehold.connect(url).getLock(name));
      case "slowHook" -> slowHook(Leasehold.connect(url).getLock(name));
      case "busy" -> exitWhileBusy(Leasehold.connect(url), name);
      case "loaders" -> loadTwice(url, name);
      case "explain" -> explain(url);
      case "contend" -> contend(Leasehold.connect(System.getenv("LEASEHOLD_URL")).getLock(name));
      default -> throw new IllegalArgumentException(arguments[0]);
    }
  }

  /** Never unlocks, and ends as it is told to. */
  private static void hold(LeaseholdLock lock) throws IOException {
    lock.lock();
    System.out.println(lock.getToken());
    switch (String.valueOf(INPUT.readLine())) {
      case "exit" -> System.exit(7);
      case "halt" -> Runtime.getRuntime().halt(7);
      default -> {}
    }
  }

  /** A hook that waits for work under the lock, as a framework's graceful shutdown does. */
  private static void slowHook(LeaseholdLock lock) throws Exception {
    var workIsDone = new CompletableFuture<Void>();
    Runtime.getRuntime()
        .addShutdownHook(
            new Thread(
                () -> {
                  System.out.println("stopping");
                  workIsDone.join();
                }));
    lock.lock();
    System.out.println("held");
    INPUT.readLine();
    System.out.println(lock.isHeldByCurrentThread());
    workIsDone.complete(null);
  }

  private static void exitWhileBusy(Leasehold client, String name) throws InterruptedException {
    var cycles = new CountDownLatch(200);
    for (int task = 0; task < 8; task++) {
      Lockable lock = client.mutex(name + task % 4);
      Runnable cycle =
          task < 4
              ? () -> lock.acquireUninterruptibly().close()
              : () -> lock.acquireAsync().thenCompose(Guard::releaseAsync).join();
      new Thread(
              () -> {
                while (true) {
                  cycle.run();
                  cycles.countDown();
                }
              })
          .start();
    }
    cycles.await();
    System.exit(7);
  }

  /** As two applications in one server, which are then undeployed. */
  private static void loadTwice(String url, String name) throws Exception {
    List<WeakReference<ClassLoader>> loaders = contendInTwoLoaders(url, name);
    for (int tries = 0; loaders.stream().anyMatch(loader -> loader.get() != null); tries++) {
      if (tries == 600) {
        throw new AssertionError("a closed client keeps its class loader");
      }
      System.gc();
      Thread.sleep(100);
    }
    System.out.println("unloaded");
    contendInTwoLoaders(url, name);
  }

  private static List<WeakReference<ClassLoader>> contendInTwoLoaders(String url, String name)
      throws Exception {
    URL[] jar = {Leasehold.class.getProtectionDomain().getCodeSource().getLocation()};
    List<WeakReference<ClassLoader>> loaders = new ArrayList<>();
    List<AutoCloseable> clients = new ArrayList<>();
    List<Lock> locks = new ArrayList<>();
    for (int application = 0; application < 2; application++) {
      var loader = new URLClassLoader(jar, ClassLoader.getPlatformClassLoader());
      Class<?> type = loader.loadClass("io.leasehold.Leasehold");
      var client = (AutoCloseable) type.getMethod("connect", String.class).invoke(null, url);
      loaders.add(new WeakReference<>(loader));
      clients.add(client);
      locks.add((Lock) type.getMethod("getLock", String.class).invoke(client, name));
    }
    System.out.println(locks.get(0).tryLock() + " " + locks.get(1).tryLock());
    locks.get(0).unlock();
    for (AutoCloseable client : clients) {
      client.close();
    }
    return loaders;
  }

  private static void explain(String url) {
    try {
      Leasehold.connect(url).close();
    } catch (UnsatisfiedLinkError error) {
      System.out.println(error.getMessage());
    }
  }

  /** What {@code leasehold-harness single contend --help} describes. */
  private static void contend(LeaseholdLock lock) throws IOException {
    for (boolean goesOn = true; goesOn; ) {
      lock.lock();
      try {
        System.out.println(lock.getToken());
        goesOn = INPUT.readLine() != null;
      } finally {
        lock.unlock();
      }
    }
  }
}
