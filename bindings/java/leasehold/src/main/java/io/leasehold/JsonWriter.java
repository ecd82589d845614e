package io.leasehold;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Writes requests. The JDK has no JSON, and a library for it would clash with the program's. */
final class JsonWriter {
  private final StringBuilder out = new StringBuilder(128);

  private JsonWriter() {}

  static String write(Object value) {
    var writer = new JsonWriter();
    writer.value(value);
    return writer.out.toString();
  }

  private void value(Object value) {
    if (value instanceof String text) {
      string(text);
    } else if (value instanceof Long number) {
      out.append(number.longValue());
    } else if (value instanceof Call call) {
      out.append("{\"").append(call.name).append("\":");
      array(call.arguments);
      out.append('}');
    } else if (value instanceof Object[] items) {
      array(items);
    } else if (value instanceof Duration time) {
      out.append(TimeUnit.NANOSECONDS.convert(time));
    } else if (value instanceof Map<?, ?> fields) {
      out.append('{');
      for (var field : fields.entrySet()) {
        value(field.getKey());
        out.append(':');
        value(field.getValue());
        out.append(',');
      }
      end('}');
    } else {
      out.append(value);
    }
  }

  private void array(Object[] items) {
    out.append('[');
    for (Object item : items) {
      value(item);
      out.append(',');
    }
    end(']');
  }

  private void end(char bracket) {
    if (out.charAt(out.length() - 1) == ',') {
      out.setLength(out.length() - 1);
    }
    out.append(bracket);
  }

  private void string(String text) {
    out.append('"');
    for (int at = 0; at < text.length(); ) {
      int point = text.codePointAt(at);
      at += Character.charCount(point);
      if (point >= Character.MIN_SURROGATE && point <= Character.MAX_SURROGATE) {
        // UTF-8 would turn it into "?", which is another name.
        throw new IllegalArgumentException(
            "a name, label or option has half of a surrogate pair; give valid Unicode");
      } else if (point < ' ' || point == '"' || point == '\\') {
        out.append(String.format("\\u%04x", point));
      } else {
        out.appendCodePoint(point);
      }
    }
    out.append('"');
  }
}
