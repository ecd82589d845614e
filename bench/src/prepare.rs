//! Builds only what the chosen rows need, from pinned versions, into ignored directories.

use crate::paths;
use crate::plan::Workload;
use crate::plan::contenders::{COMMAND, JVM, Language, PYTHON};
use anyhow::{Context, Result, ensure};
use std::process::Command;

pub fn contenders(plan: &[Workload]) -> Result<()> {
    let chosen = || plan.iter().flat_map(|workload| &workload.entries).map(|entry| entry.contender);
    let uses = |language| chosen().any(|contender| contender.language == language);
    if uses(Language::Go) {
        run("go build -C peers/go -o ../../.cache/bin/go-worker .")?;
    }
    if uses(Language::Java) {
        run("mvn --quiet --batch-mode --file peers/java compile")?;
    }
    if chosen().any(|contender| contender.library.starts_with(JVM.library)) {
        run("mvn --quiet --batch-mode --file ../bindings/java --projects leasehold package")?;
    }
    if uses(Language::Python) {
        run("python3 -m venv .cache/venv")?;
        run(".cache/venv/bin/pip install --quiet --requirement peers/python/requirements.txt")?;
    }
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    if chosen().any(|contender| contender.library.starts_with(PYTHON.library)) {
        run(&format!(".cache/venv/bin/pip install --quiet -Cbuild-args=--profile={profile} ../bindings/python"))?;
    }
    if chosen().any(|contender| contender.library == COMMAND.library) {
        let cli = "--path ../crates/leasehold-cli --root .cache";
        run(&format!("cargo install --quiet --locked --force --profile {profile} {cli}"))?;
    }
    Ok(())
}

fn run(line: &str) -> Result<()> {
    eprintln!("{line}");
    let (program, arguments) = line.split_once(' ').context("a command without arguments")?;
    let mut command = Command::new(program);
    // Standard output is kept for the report.
    command.args(arguments.split(' ')).current_dir(paths::bench(".")).stdout(std::io::stderr());
    let status = command.status().with_context(|| format!("cannot run {program}; install it, or pass --rust-only"))?;
    ensure!(status.success(), "`{line}` ended with {status}");
    Ok(())
}
