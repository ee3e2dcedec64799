//! The program that is started for each subject.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::jvm;
use crate::catalog::{Subject, Workload};
use crate::job::Job;
use crate::tool::output_of;

/// Makes glibc serve every thread from one heap and never shrink it, so that memory which the
/// process has once touched stays faulted in.
const KEEP_MEMORY: &str =
    "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x7fffffffff";

#[derive(Debug)]
pub struct Programs {
    this: PathBuf,
    /// This program with `--cfg tokio_unstable`, which would slow the other subjects' runtimes.
    unstable: PathBuf,
}

impl Programs {
    pub fn build(mut subjects: impl Iterator<Item = Subject>) -> Result<Programs> {
        let profile = if cfg!(debug_assertions) {
            "debug"
        } else {
            "release"
        };
        let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        let folder = root.join("target/unstable");
        if subjects.any(Subject::needs_tokio_unstable) {
            eprintln!("Building for tokio's per-worker timer, which takes minutes the first time");
            let mut cargo = Command::new("cargo");
            cargo
                .current_dir(root)
                .args(["build", "--quiet", "--package", env!("CARGO_PKG_NAME")])
                .args(["--bin", "compare", "--target-dir"])
                .arg(&folder);
            if !cfg!(debug_assertions) {
                cargo.arg("--release");
            }
            let flags = env::var("RUSTFLAGS").unwrap_or_default() + " --cfg tokio_unstable";
            output_of(cargo.env("RUSTFLAGS", flags)).context("cannot build for tokio-alt")?;
        }
        Ok(Programs {
            this: env::current_exe()?,
            unstable: folder.join(profile).join("compare"),
        })
    }

    pub fn command(&self, job: &Job) -> Command {
        let mut command = if job.subject.is_jvm() {
            jvm::command(job)
        } else {
            self.rust_command(job)
        };
        command.args(job.arguments());
        command
    }

    fn rust_command(&self, job: &Job) -> Command {
        let mut command = if job.subject.needs_tokio_unstable() {
            Command::new(&self.unstable)
        } else {
            Command::new(&self.this)
        };
        if job.workload == Workload::FillWarm {
            command.env("GLIBC_TUNABLES", KEEP_MEMORY);
        }
        command.arg("child");
        command
    }
}
