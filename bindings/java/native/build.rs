fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The JVM unloads a library with its class loader, but a client's thread may still be running in it.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
