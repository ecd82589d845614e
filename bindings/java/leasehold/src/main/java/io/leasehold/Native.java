package io.leasehold;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.ref.Reference;

/** The one way into the native library. Only this package's own threads ever wait in there. */
final class Native {
  static {
    NativeLibrary.load();
  }

  private Native() {}

  static Json call(String name, Object... arguments) {
    return call(new Call(name, arguments));
  }

  static Json call(Call request) {
    try {
      byte[] reply = exchange(JsonWriter.write(request).getBytes(UTF_8));
      return new Reply(JsonReader.read(new String(reply, UTF_8))).get();
    } finally {
      Reference.reachabilityFence(request);
    }
  }

  private static native byte[] exchange(byte[] request);
}
