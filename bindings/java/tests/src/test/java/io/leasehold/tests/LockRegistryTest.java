package io.leasehold.tests;

import static io.leasehold.tests.Support.newName;
import static io.leasehold.tests.Support.until;
import static io.leasehold.tests.Support.waitersOf;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Leasehold;
import io.leasehold.spring.LeaseholdLockRegistry;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeoutException;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.integration.channel.QueueChannel;
import org.springframework.integration.config.EnableIntegration;
import org.springframework.integration.dsl.IntegrationFlow;
import org.springframework.integration.leader.DefaultCandidate;
import org.springframework.integration.leader.event.OnRevokedEvent;
import org.springframework.integration.support.MessageBuilder;
import org.springframework.integration.support.leader.LockRegistryLeaderInitiator;
import org.springframework.messaging.MessageChannel;

class LockRegistryTest extends WithClients {
  @Configuration
  @EnableIntegration
  static class Application {
    @Bean
    Leasehold leasehold() {
      return Leasehold.connect(Topology.SINGLE.url());
    }

    @Bean
    LeaseholdLockRegistry registry(Leasehold client) {
      return new LeaseholdLockRegistry(client, "spring");
    }

    @Bean
    LockRegistryLeaderInitiator initiator(LeaseholdLockRegistry registry) {
      return new LockRegistryLeaderInitiator(registry, new DefaultCandidate(newName(), "leader"));
    }

    @Bean
    QueueChannel wholes() {
      return new QueueChannel();
    }

    @Bean
    IntegrationFlow flow(LeaseholdLockRegistry registry) {
      return IntegrationFlow.from("parts")
          .aggregate(aggregator -> aggregator.lockRegistry(registry))
          .channel("wholes")
          .get();
    }
  }

  private static boolean leads(AnnotationConfigApplicationContext application) {
    return application.getBean(LockRegistryLeaderInitiator.class).getContext().isLeader();
  }

  @Test
  void springsAggregatorAndLeaderElectionRunOnIt() throws Exception {
    try (var first = new AnnotationConfigApplicationContext(Application.class)) {
      var parts = first.getBean("parts", MessageChannel.class);
      IntStream.rangeClosed(1, 20)
          .parallel()
          .mapToObj(
              part -> MessageBuilder.withPayload(part).pushSequenceDetails(name, part, 20).build())
          .forEach(parts::send);
      assertEquals(
          20, ((List<?>) first.getBean(QueueChannel.class).receive(0).getPayload()).size());

      until(() -> leads(first));
      try (var second = new AnnotationConfigApplicationContext(Application.class)) {
        until(() -> waitersOf(ours, "spring:leader") == 1);
        assertFalse(leads(second));
        var deposed = new CountDownLatch(1);
        first.addApplicationListener(
            event -> {
              if (event instanceof OnRevokedEvent) {
                deposed.countDown();
              }
            });
        ours.revoke("spring:leader");
        deposed.await();
        first.getBean(LockRegistryLeaderInitiator.class).stop();
        until(() -> leads(second));
      }
    }
  }

  @Test
  void eachLockOfAKeyIsTheSameLock() throws Exception {
    var registry = new LeaseholdLockRegistry(ours);
    var rival = new LeaseholdLockRegistry(theirs);
    registry.executeLocked(
        name,
        () -> {
          assertEquals(2, registry.executeLocked(name, () -> registry.obtain(name).getHoldCount()));
          assertThrows(
              TimeoutException.class, () -> rival.executeLocked(name, Duration.ZERO, () -> {}));
        });
    assertTrue(isFree());
    assertThrows(IllegalArgumentException.class, () -> registry.obtain(new Object()));
  }
}
