//! Figures that come from `/proc`.

use super::sites::Target;
use crate::paths;
use crate::results::{Metric, Sample};
use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use procfs::{CpuInfo, Current, Meminfo};
use std::process::Stdio;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const WRAPPED: &str = "cat";

pub fn hardware() -> Result<String> {
    let (cpu, cores) = (CpuInfo::current()?, std::thread::available_parallelism()?);
    let model = cpu.model_name(0).unwrap_or(std::env::consts::ARCH);
    let gibibytes = Meminfo::current()?.mem_total >> 30;
    let kernel = procfs::KernelVersion::current()?;
    Ok(format!("{cores} cores of {model}, {gibibytes} GiB, Linux {}.{}", kernel.major, kernel.minor))
}

/// Bytes of a process's memory, by a field of `smaps_rollup` such as `Rss`.
pub fn memory(process: &Process, field: &str) -> Result<f64> {
    let maps = process.smaps_rollup()?.memory_map_rollup;
    let bytes = maps.iter().find_map(|map| map.extension.map.get(field));
    Ok(*bytes.with_context(|| format!("smaps_rollup has no {field}"))? as f64)
}

/// The memory of all of `leasehold run`'s processes while its command runs.
pub async fn wrapper_memory(target: &Target, name: &str) -> Result<Sample> {
    let mut command = Command::new(paths::leasehold_command());
    command.args(["--url", &target.address.leasehold_url(), "run", name, WRAPPED]);
    let mut wrapper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    // The echo shows that the command is running.
    wrapper.stdin.as_mut().context("no stdin")?.write_u8(0).await?;
    wrapper.stdout.as_mut().context("no stdout")?.read_u8().await?;

    let everyone = procfs::process::all_processes()?.filter_map(|process| process.ok()?.stat().ok());
    let everyone: Vec<_> = everyone.filter(|process| process.comm != WRAPPED).collect();
    let mut pending = vec![i32::try_from(wrapper.id().context("the wrapper has ended")?)?];
    let mut sample = Sample::new();
    while let Some(pid) = pending.pop() {
        pending.extend(everyone.iter().filter(|process| process.ppid == pid).map(|child| child.pid));
        for (metric, field) in [(Metric::WrapperMemory, "Pss"), (Metric::WrapperResident, "Rss")] {
            *sample.entry(metric).or_default() += memory(&Process::new(pid)?, field)? / 1e6;
        }
    }
    let status = wrapper.wait().await?;
    ensure!(status.success(), "the wrapper ended with {status}");
    Ok(sample)
}
