package io.leasehold;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** Finds and loads the native library. */
final class NativeLibrary {
  private static final String FILE = System.mapLibraryName("leasehold_jni");
  private static final String PATH_PROPERTY = "leasehold.native.path";
  private static final String TMPDIR_PROPERTY = "leasehold.native.tmpdir";

  private NativeLibrary() {}

  static void load() {
    String given = System.getProperty(PATH_PROPERTY);
    try {
      if (given == null) {
        loadCopy(bundled());
      } else {
        loadFile(Path.of(given).toAbsolutePath());
      }
    } catch (IOException | UnsatisfiedLinkError cause) {
      var error =
          new UnsatisfiedLinkError(
              ("cannot load leasehold's native library (%s); set -D%s to the file %s for this"
                      + " platform, or -D%s to a folder where it may be written and run")
                  .formatted(cause, PATH_PROPERTY, FILE, TMPDIR_PROPERTY));
      error.initCause(cause);
      throw error;
    }
  }

  private static InputStream bundled() throws IOException {
    String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
    InputStream library = Native.class.getResourceAsStream("native/" + platform + "/" + FILE);
    if (library == null) {
      throw new IOException("this jar was not built on " + platform);
    }
    return library;
  }

  private static void loadFile(Path file) throws IOException {
    try {
      System.load(file.toString());
    } catch (UnsatisfiedLinkError error) {
      // Only the message tells that another class loader has this file.
      if (!String.valueOf(error.getMessage()).contains("another classloader")) {
        throw error;
      }
      loadCopy(Files.newInputStream(file));
    }
  }

  /** The JVM gives a file to one class loader only, so each loads a copy of its own. */
  private static void loadCopy(InputStream library) throws IOException {
    String folder = System.getProperty(TMPDIR_PROPERTY, System.getProperty("java.io.tmpdir"));
    try (library) {
      Path copy = Files.createTempFile(Path.of(folder).toAbsolutePath(), null, "-" + FILE);
      try {
        // Writing into the file keeps it private, which replacing it would not.
        try (OutputStream out = Files.newOutputStream(copy)) {
          library.transferTo(out);
        }
        System.load(copy.toString());
      } finally {
        Files.deleteIfExists(copy);
      }
    }
  }
}
