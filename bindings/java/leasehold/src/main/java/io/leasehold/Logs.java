package io.leasehold;

import java.lang.System.Logger;
import java.lang.System.Logger.Level;
import java.util.List;
import java.util.concurrent.Executor;

/** Passes the library's logs to {@link Logger}, on threads that nothing else waits for. */
final class Logs {
  private static final Logger LOGGER = System.getLogger("io.leasehold");
  private static final List<Level> LEVELS =
      List.of(Level.ERROR, Level.WARNING, Level.INFO, Level.DEBUG, Level.TRACE);
  private static final Background READER = new Background("leasehold-logs", Logs::forward);
  private static final Executor WARNER = Threads.single("leasehold-warnings");

  private Logs() {}

  /** Forwards logs from now until {@link #release}. */
  static void retain() {
    followLevel();
    READER.retain();
  }

  static void release() {
    READER.release();
  }

  static void warn(String message, Throwable cause) {
    WARNER.execute(() -> LOGGER.log(Level.WARNING, message, cause));
  }

  private static void followLevel() {
    Native.call("setVerbosity", LEVELS.stream().filter(LOGGER::isLoggable).count());
  }

  private static void forward() {
    Json records = Native.call("awaitLogs");
    if (!records.isNull()) {
      for (Json record : records.list(item -> item)) {
        String level = record.get("level").text();
        LOGGER.log(
            level.equals("WARN") ? Level.WARNING : Level.valueOf(level),
            record.get("message").text());
      }
    }
    followLevel();
  }
}
