package io.leasehold;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Reads the native library's JSON, which is well formed and has no spaces and no fractions. */
final class JsonReader {
  private final String in;
  private int at;

  private JsonReader(String in) {
    this.in = in;
  }

  static Json read(String text) {
    return new Json(new JsonReader(text).value());
  }

  private Object value() {
    return switch (in.charAt(at++)) {
      case '[' -> list();
      case '{' -> map();
      case '"' -> string();
      case 't' -> word("true", true);
      case 'f' -> word("false", false);
      case 'n' -> word("null", null);
      default -> number();
    };
  }

  private List<Object> list() {
    List<Object> items = new ArrayList<>();
    while (!skip(']')) {
      items.add(value());
      skip(',');
    }
    return items;
  }

  private Map<Object, Object> map() {
    Map<Object, Object> fields = new HashMap<>();
    while (!skip('}')) {
      Object key = value();
      skip(':');
      fields.put(key, value());
      skip(',');
    }
    return fields;
  }

  private String string() {
    var text = new StringBuilder();
    while (!skip('"')) {
      if (!skip('\\')) {
        text.append(in.charAt(at++));
      } else if (skip('u')) {
        text.append((char) Integer.parseInt(in, at, at + 4, 16));
        at += 4;
      } else {
        text.append("\"\\/\b\f\n\r\t".charAt("\"\\/bfnrt".indexOf(in.charAt(at++))));
      }
    }
    return text.toString();
  }

  private Object word(String word, Object meaning) {
    at += word.length() - 1;
    return meaning;
  }

  private long number() {
    int start = at - 1;
    while (Character.isDigit(in.charAt(at))) {
      at++;
    }
    // Times in Redis may have been written by anyone, so one that is too large is no error.
    try {
      return Long.parseLong(in, start, at, 10);
    } catch (NumberFormatException tooLarge) {
      return Long.MAX_VALUE;
    }
  }

  private boolean skip(char expected) {
    boolean found = in.charAt(at) == expected;
    at += found ? 1 : 0;
    return found;
  }
}
