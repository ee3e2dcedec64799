//! The runner's end of a measured process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::job::Reply;
use crate::meter::Meter;

/// How long a process may stay silent, beyond the planned length of its work, before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// The process is killed when this is dropped.
pub struct Process {
    pub meter: Meter,
    child: Child,
    lines: Receiver<String>,
    patience: Duration,
}

impl Process {
    pub fn start(command: &mut Command, planned: Duration) -> Result<Process> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.context("cannot start the process")?;
        let output = BufReader::new(child.stdout.take().expect("the output is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Ok(Process {
            meter: Meter::of(child.id())?,
            child,
            lines,
            patience: planned + PATIENCE,
        })
    }

    fn line(&mut self) -> Result<String> {
        match self.lines.recv_timeout(self.patience) {
            Ok(line) => Ok(line),
            Err(RecvTimeoutError::Timeout) => bail!("no answer in {:.0?}", self.patience),
            Err(RecvTimeoutError::Disconnected) => bail!("ended with {}", self.child.wait()?),
        }
    }

    pub fn reach(&mut self, point: &str) -> Result<()> {
        let line = self.line()?;
        ensure!(line == point, "printed {line:?} in place of {point:?}");
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        let mut input = self.child.stdin.as_ref().expect("the input is piped");
        input.write_all(b"\n").context("the process has ended")
    }

    pub fn finish(mut self) -> Result<Reply> {
        self.resume()?;
        Ok(serde_json::from_str(&self.line()?)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
