package io.leasehold.tests;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.logging.Handler;
import java.util.logging.LogRecord;
import java.util.logging.Logger;

/** The records that name one lock. {@code System.Logger} writes to {@code java.util.logging}. */
final class Log extends Handler implements AutoCloseable {
  static final Logger LOGGER = Logger.getLogger("io.leasehold");

  private final String name;
  private final Runnable onRecord;
  private final List<String> lines = new CopyOnWriteArrayList<>();

  Log(String name) {
    this(name, () -> {});
  }

  Log(String name, Runnable onRecord) {
    this.name = name;
    this.onRecord = onRecord;
    LOGGER.addHandler(this);
  }

  boolean has(String text) {
    return lines.stream().anyMatch(line -> line.contains(text));
  }

  @Override
  public void publish(LogRecord record) {
    if (record.getMessage().contains(name)) {
      lines.add(record.getLevel() + " " + record.getMessage());
      onRecord.run();
    }
  }

  @Override
  public void flush() {}

  @Override
  public void close() {
    LOGGER.removeHandler(this);
  }
}
