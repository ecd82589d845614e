import java.util.Scanner;
import java.util.function.BooleanSupplier;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.config.Config;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;

/** Jedis with SETNX, EXPIRE and DEL, or Redisson's RLock, driven by lines on standard input. */
final class Peer {
  private Peer() {}

  public static void main(String[] arguments) {
    String client = arguments[0];
    String server = arguments[1];
    String key = arguments[2];
    if (client.equals("jedis")) {
      jedis(server, key);
    } else {
      redisson(server, key);
    }
    System.exit(0);
  }

  // SETNX is deprecated, but it is what the clients that people migrate from send.
  @SuppressWarnings("deprecation")
  private static void jedis(String server, String key) {
    try (Jedis jedis = new Jedis(HostAndPort.from(server))) {
      obey(() -> jedis.setnx(key, "1") == 1 && jedis.expire(key, 30) == 1, () -> jedis.del(key));
    }
  }

  private static void redisson(String server, String key) {
    Config config = new Config();
    config.useSingleServer().setAddress("redis://" + server).setConnectionMinimumIdleSize(1);
    RLock lock = Redisson.create(config).getLock(key);
    obey(lock::tryLock, lock::unlock);
  }

  private static void obey(BooleanSupplier tryLock, Runnable unlock) {
    for (Scanner orders = new Scanner(System.in); orders.hasNextLine(); ) {
      try {
        if (orders.nextLine().equals("try")) {
          System.out.println(tryLock.getAsBoolean() ? "held" : "busy");
        } else {
          unlock.run();
          System.out.println("done");
        }
      } catch (RuntimeException error) {
        System.out.println("error " + error.toString().replaceAll("\\s+", " "));
      }
    }
  }
}
