//! Where the JVM enters, and where the process leaves.

use std::sync::Once;
use std::time::Duration;

use jni::EnvUnowned;
use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{JByteArray, JClass};

use crate::request;

const EXIT_BOUND: Duration = Duration::from_secs(3);

/// `Native.exchange`. A panic becomes a `RuntimeException`.
#[unsafe(no_mangle)]
extern "system" fn Java_io_leasehold_Native_exchange<'call>(
    mut env: EnvUnowned<'call>,
    _: JClass<'call>,
    request: JByteArray<'call>,
) -> JByteArray<'call> {
    static AT_EXIT: Once = Once::new();
    // SAFETY: the function does not unwind, and stays loaded. If this fails, locks expire as after a crash.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(release_all) });
    env.with_env(|env| {
        let reply = request::answer(&env.convert_byte_array(&request)?);
        env.byte_array_from_slice(&reply)
    })
    .resolve::<ThrowRuntimeExAndDefault>()
}

/// Runs once Java has stopped. A shutdown hook would release locks under work that other hooks still wait for.
extern "C" fn release_all() {
    let _ = std::panic::catch_unwind(|| leasehold_bindings::close_all().wait_for(EXIT_BOUND));
}
