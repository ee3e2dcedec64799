//! The hardware and the circumstances of a run.

use std::{env, fmt, fs};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::catalog::{Scale, Subject};
use crate::meter::field;

/// Figures can be pooled only if their settings are equal.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Setting {
    pub machine: String,
    pub scale: Scale,
    pub is_rough: bool,
    /// The peers that this machine cannot run.
    pub left_out: Vec<Subject>,
}

impl Setting {
    pub fn here(scale: Scale, java: Option<&str>, left_out: Vec<Subject>) -> Result<Setting> {
        let processors = fs::read_to_string("/proc/cpuinfo")?;
        let machine = format!(
            "{}, {} cores, Linux {}, {}",
            field(&processors, "model name").unwrap_or(env::consts::ARCH),
            crate::cores(),
            fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
            java.unwrap_or("no Java"),
        );
        Ok(Setting {
            machine,
            scale,
            is_rough: scale.is_rough(),
            left_out,
        })
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.", self.machine)?;
        if !self.left_out.is_empty() {
            let names: Vec<_> = self.left_out.iter().map(Subject::to_string).collect();
            write!(f, " Left out: {}.", names.join(", "))?;
        }
        if self.is_rough {
            f.write_str(" **A quick run or a debug build: not for quoting.**")?;
        }
        Ok(())
    }
}
