//! The native half of the Java package: one JNI function that takes a request in JSON and returns a reply in JSON.
//!
//! Java knows Rust's objects only by number, so no mistake there can reach freed memory. Nothing here calls into Java,
//! and only the two requests that the package's own threads make ever block.

#![deny(unsafe_code)]

#[expect(unsafe_code, reason = "the JVM finds its entry point by name, and `atexit` is a C function")]
mod entry;
mod handles;
mod reply;
mod request;
mod work;
