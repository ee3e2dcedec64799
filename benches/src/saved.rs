//! Files that keep a run's figures for publishing.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn load<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let context = || format!("cannot read {}", file.display());
    serde_json::from_slice(&fs::read(file).with_context(context)?).with_context(context)
}

/// Replaces the file in one step, so that an interrupted run leaves the old one whole.
pub fn save(file: &Path, figures: &impl Serialize) -> Result<()> {
    let draft = file.with_added_extension("new");
    write(&draft, serde_json::to_vec(figures)?)?;
    fs::rename(&draft, file).with_context(|| format!("cannot replace {}", file.display()))
}

/// Makes the file's folder too.
pub fn write(file: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let context = || format!("cannot write {}", file.display());
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder).with_context(context)?;
    }
    fs::write(file, content).with_context(context)
}
