package io.leasehold.tests;

import static io.leasehold.tests.Support.newName;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.leasehold.Leasehold;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import redis.clients.jedis.Jedis;

class MigrationTest {
  private final String key = newName();

  @Test
  void thePageShowsTheClassThatIsTested() throws Exception {
    String source = Files.readString(Path.of("src/test/java/io/leasehold/tests/RedisLock.java"));
    String page = Files.readString(Path.of("../../../docs/migration.md"));
    assertTrue(page.contains(source.substring(source.indexOf("import"))));
  }

  @Test
  @SuppressWarnings("deprecation") // SETNX is what the old class sends.
  void theNewClassAndTheOldExcludeEachOther() throws Exception {
    Servers servers = Servers.shared(Topology.SINGLE);
    try (var client = Leasehold.connect(servers.url() + "&prefix=");
        var jedis = new Jedis(URI.create(servers.address))) {
      var locks = new RedisLock(client);
      assertTrue(locks.tryLock(key, 5, SECONDS));
      assertEquals(0, jedis.setnx(key, "old"));
      locks.unLock(key);

      assertEquals(1, jedis.setnx(key, "old"));
      assertFalse(locks.tryLock(key, 500, MILLISECONDS));
      assertTrue(client.status(key).isForeign());
      jedis.expire(key, 1);
      locks.lock(key);
      assertNotEquals("old", jedis.get(key));
      locks.unLock(key);
      assertFalse(jedis.exists(key));
    }
  }
}
