//! Where `bench/run` puts what it builds.

use std::path::{Path, PathBuf};

pub fn bench(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub fn leasehold_command() -> PathBuf {
    bench(".cache/bin/leasehold")
}
