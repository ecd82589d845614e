package io.leasehold.tests;

enum Topology {
  SINGLE,
  SENTINEL,
  CLUSTER,
  QUORUM;

  /** The address of servers that all tests which do them no harm share. */
  String url() {
    return Servers.shared(this).url();
  }
}
