package io.leasehold.tests;

import static io.leasehold.tests.Support.inBackground;
import static io.leasehold.tests.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Guard;
import io.leasehold.Leasehold;
import io.leasehold.shedlock.LeaseholdLockProvider;
import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import net.javacrumbs.shedlock.core.LockAssert;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.LockExtender;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.spring.annotation.EnableSchedulerLock;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import org.junit.jupiter.api.Test;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;

class ShedLockTest extends WithClients {
  private static final Duration HOUR = Duration.ofHours(1);

  private final LockProvider provider = new LeaseholdLockProvider(ours);

  @Configuration
  @EnableScheduling
  @EnableSchedulerLock(defaultLockAtMostFor = "2h")
  static class Application {
    @Bean(destroyMethod = "")
    Leasehold leasehold() {
      return Leasehold.connect(Topology.SINGLE.url());
    }

    @Bean
    LockProvider lockProvider(Leasehold client) {
      return new LeaseholdLockProvider(client);
    }

    @Bean
    Tasks tasks() {
      return new Tasks();
    }
  }

  static class Tasks {
    static final AtomicInteger HOURLY_RUNS = new AtomicInteger();
    static final AtomicInteger INSIDE = new AtomicInteger();
    static final AtomicInteger OVERLAPS = new AtomicInteger();
    final AtomicInteger runs = new AtomicInteger();

    int runs() {
      return runs.get();
    }

    @Scheduled(fixedDelay = 10)
    @SchedulerLock(name = "hourly", lockAtLeastFor = "1h")
    public void hourly() {
      HOURLY_RUNS.incrementAndGet();
    }

    @Scheduled(fixedDelay = 10)
    @SchedulerLock(name = "often")
    public void often() throws InterruptedException {
      LockAssert.assertLocked();
      OVERLAPS.addAndGet(INSIDE.getAndIncrement());
      Thread.sleep(20);
      LockExtender.extendActiveLock(HOUR, Duration.ZERO);
      INSIDE.decrementAndGet();
      runs.incrementAndGet();
    }
  }

  @Test
  void scheduledTasksOfTwoApplicationsRunOneAtATime() {
    try (var one = new AnnotationConfigApplicationContext(Application.class);
        var other = new AnnotationConfigApplicationContext(Application.class)) {
      until(() -> Stream.of(one, other).allMatch(each -> each.getBean(Tasks.class).runs() >= 5));
      assertEquals(0, Tasks.OVERLAPS.get());
      assertEquals(1, Tasks.HOURLY_RUNS.get());
    }
  }

  private Optional<SimpleLock> lock(Duration atMost, Duration atLeast) {
    return provider.lock(new LockConfiguration(Instant.now(), name, atMost, atLeast));
  }

  @Test
  void aLockIsNotReentrantAndIsUnlockedOnceByAnyThread() throws Exception {
    SimpleLock lock = lock(HOUR, Duration.ZERO).orElseThrow();
    assertEquals(Optional.empty(), lock(HOUR, Duration.ZERO));
    inBackground(Executors.callable(lock::unlock)).get();
    assertTrue(isFree());
    assertThrows(IllegalStateException.class, lock::unlock);
  }

  @Test
  void lockAtLeastForOutlastsTheClient() {
    lock(HOUR, HOUR).orElseThrow().unlock();
    ours.close();
    assertFalse(isFree());
    assertTrue(theirs.status(name).holders().get(0).timeLeft().toMinutes() > 50);
  }

  @Test
  void aTaskThatHangsGivesWayAndLeavesItsSuccessorAlone() throws Exception {
    SimpleLock hung = lock(Duration.ofMillis(50), Duration.ZERO).orElseThrow();
    try (Guard successor = theirs.mutex(name).acquire()) {
      hung.unlock();
      assertEquals(successor.getToken(), ours.status(name).holders().get(0).token());
    }
  }

  @Test
  void extendSetsBothTimesAnewUnlessTheLockIsLost() throws Exception {
    SimpleLock first = lock(HOUR, Duration.ZERO).orElseThrow();
    SimpleLock brief = first.extend(Duration.ofMillis(50), Duration.ZERO).orElseThrow();
    assertThrows(IllegalStateException.class, first::unlock);
    until(this::isFree);
    assertEquals(Optional.empty(), brief.extend(HOUR, Duration.ZERO));

    lock(HOUR, Duration.ZERO).orElseThrow().extend(HOUR, HOUR).orElseThrow().unlock();
    assertFalse(isFree());
  }
}
