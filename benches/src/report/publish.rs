//! Copies a run's tables and plots into the Markdown pages that show them.
//!
//! A page asks for a table with the line `<!-- table: NAME -->`, and everything from there to the
//! line `<!-- end -->` is replaced. It asks for a plot by showing an image in a `plots` folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const OPEN: &str = "<!-- table: ";
const CLOSE: &str = "<!-- end -->";

/// Changes nothing unless the run in `out` has everything that the pages ask for.
pub fn publish(out: &Path, pages: &[PathBuf]) -> Result<()> {
    let mut files = Vec::new();
    for page in pages {
        let updated = updated_files(out, page);
        files.extend(updated.with_context(|| format!("cannot update {}", page.display()))?);
    }
    for (path, text) in files {
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}", path.display());
    }
    Ok(())
}

/// The page and its plots, each with its new text.
fn updated_files(out: &Path, page: &Path) -> Result<Vec<(PathBuf, String)>> {
    let from_run = |file: String| {
        let missing = || format!("the run in {} has no {file}", out.display());
        fs::read_to_string(out.join(&file)).with_context(missing)
    };
    let (mut files, mut text) = (Vec::new(), String::new());
    let old = fs::read_to_string(page)?;
    let mut lines = old.lines();
    while let Some(line) = lines.next() {
        text += &format!("{line}\n");
        if let Some(name) = table_name(line) {
            // Stopping at the next table too keeps a forgotten end from swallowing the text between.
            let end = lines.find(|line| *line == CLOSE || line.starts_with(OPEN));
            end.filter(|line| *line == CLOSE)
                .with_context(|| format!("the table {name} has no `{CLOSE}`"))?;
            text += &format!("\n{}\n{CLOSE}\n", from_run(format!("tables/{name}.md"))?);
        } else if let Some(link) = image_link(line)
            && let Some((_, name)) = link.split_once("plots/")
        {
            files.push((
                page.with_file_name(link),
                from_run(format!("plots/{name}"))?,
            ));
        }
    }
    files.push((page.into(), text));
    Ok(files)
}

fn table_name(line: &str) -> Option<&str> {
    line.strip_prefix(OPEN)?.strip_suffix(" -->")
}

fn image_link(line: &str) -> Option<&str> {
    let (_, link) = line.strip_prefix("![")?.split_once("](")?;
    link.strip_suffix(')')
}
