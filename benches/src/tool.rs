//! Runs other programs.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a tool to its end, and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let tool = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {tool}"))?;
    ensure!(
        output.status.success(),
        "{tool} ended with {}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
