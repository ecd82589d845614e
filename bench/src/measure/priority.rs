//! Real-time priority for Redis. Its log of slow calls is in wall time, and then counts none that others had its core.

use super::sites::Target;
use anyhow::{Result, ensure};
use std::process::Command;

/// Lasts until it is dropped.
pub struct Priority(Vec<u32>);

impl Priority {
    pub fn raise(target: &Target) -> Result<Self> {
        let raised = Self(target.primary_pids()?);
        raised.set("--fifo", "1")?;
        Ok(raised)
    }

    fn set(&self, policy: &str, level: &str) -> Result<()> {
        for pid in &self.0 {
            let output = Command::new("chrt").args([policy, "--pid", level, &pid.to_string()]).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        }
        Ok(())
    }
}

impl Drop for Priority {
    fn drop(&mut self) {
        // It fails only where raising did.
        let _ = self.set("--other", "0");
    }
}
