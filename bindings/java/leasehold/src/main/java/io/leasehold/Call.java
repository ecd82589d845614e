package io.leasehold;

/** A request to the native library. {@code request.rs} and {@code work.rs} list them. */
final class Call {
  final String name;
  final Object[] arguments;

  /** Whose collection would free the handle in the request. It must outlive the call. */
  final Object owner;

  Call(String name, Object... arguments) {
    this(null, name, arguments);
  }

  private Call(Object owner, String name, Object[] arguments) {
    this.name = name;
    this.arguments = arguments;
    this.owner = owner;
  }

  /** A request whose first argument is the handle of {@code owner}. */
  static Call about(Object owner, long handle, String name, Object... more) {
    Object[] arguments = new Object[more.length + 1];
    arguments[0] = handle;
    System.arraycopy(more, 0, arguments, 1, more.length);
    return new Call(owner, name, arguments);
  }
}
