package io.leasehold;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;

/** A part of a reply. */
record Json(Object value) {
  Json get(int index) {
    return new Json(((List<?>) value).get(index));
  }

  Json get(String field) {
    return new Json(((Map<?, ?>) value).get(field));
  }

  boolean isNull() {
    return value == null;
  }

  boolean isList() {
    return value instanceof List;
  }

  boolean flag() {
    return (Boolean) value;
  }

  long number() {
    return (Long) value;
  }

  Duration millis() {
    return Duration.ofMillis(number());
  }

  String text() {
    return (String) value;
  }

  <T> Optional<T> optional(Function<Json, T> read) {
    return isNull() ? Optional.empty() : Optional.of(read.apply(this));
  }

  <T> List<T> list(Function<Json, T> read) {
    List<T> items = new ArrayList<>();
    for (Object item : (List<?>) value) {
      items.add(read.apply(new Json(item)));
    }
    return Collections.unmodifiableList(items);
  }
}
