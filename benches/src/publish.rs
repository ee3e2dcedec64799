//! Writes generated text and plots into the README and the docs.
//!
//! Text goes between a line `<!-- generated: NAME -->` and the next line `<!-- end -->`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const PAGES: [&str; 2] = ["README.md", "docs/benchmarks.md"];
const OPEN: &str = "<!-- generated: ";
const CLOSE: &str = "<!-- end -->";

/// A name, and its content.
#[derive(Debug)]
pub enum Piece {
    Text(&'static str, String),
    Plot(String, String),
}

/// Changes nothing unless every text has its place in a page under `root`.
pub fn publish(root: &Path, pieces: &[Piece]) -> Result<()> {
    let (mut pages, mut plots) = (Vec::new(), Vec::new());
    for path in PAGES.map(|page| root.join(page)) {
        let text = fs::read_to_string(&path);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        pages.push((path, text));
    }
    for piece in pieces {
        match piece {
            Piece::Plot(name, svg) => {
                plots.push((root.join(format!("docs/plots/{name}.svg")), svg.clone()))
            }
            Piece::Text(name, text) => {
                let open = format!("{OPEN}{name} -->\n");
                let place = pages
                    .iter_mut()
                    .find_map(|(_, page)| Some((page.find(&open)? + open.len(), page)));
                let (start, page) =
                    place.with_context(|| format!("no page has `{}`", open.trim()))?;
                // A forgotten end must not swallow the text up to the next piece's.
                let old = page[start..].split_once(CLOSE).map_or(OPEN, |(old, _)| old);
                ensure!(!old.contains(OPEN), "`{}` has no `{CLOSE}`", open.trim());
                page.replace_range(start..start + old.len(), &format!("\n{text}\n"));
            }
        }
    }
    fs::create_dir_all(root.join("docs/plots"))?;
    for (path, text) in pages.into_iter().chain(plots) {
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
