//! Names the code that moves the lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use addr2line::Loader;
use anyhow::{Result, anyhow};

use super::counts::Stack;
use super::{Model, Run};

const SITES: usize = 10;

/// Each run's hottest lines, and the places that cause most of its transfers.
pub fn hot_spots(model: &Model, runs: &[Run]) -> Result<String> {
    let symbols = Loader::new(&model.0).map_err(|error| anyhow!("no symbols: {error}"))?;
    let mut text = String::new();
    for run in runs.iter().filter(|run| run.load.known_answer().is_none()) {
        writeln!(text, "{}", run.title())?;
        for (count, stack) in &run.counts.hottest {
            let place = place(&symbols, stack, 3);
            writeln!(text, "  line {:.3} {place}", run.per_op(*count))?;
        }
        let mut sites = BTreeMap::<_, u64>::new();
        for (count, stack) in &run.counts.sites {
            *sites.entry(place(&symbols, stack, 1)).or_default() += count;
        }
        let mut sites = Vec::from_iter(sites);
        sites.sort_by_key(|site| Reverse(site.1));
        for (place, count) in sites.iter().take(SITES) {
            writeln!(text, "  site {:.3} {place}", run.per_op(*count))?;
        }
    }
    Ok(text)
}

/// The innermost source lines of a stack, leaving out the standard library and thin wrappers.
fn place(symbols: &Loader, stack: &Stack, depth: usize) -> String {
    // A return address is just past its call.
    let calls = stack.iter().filter_map(|address| address.checked_sub(1));
    let calls = calls.filter_map(|call| symbols.find_frames(call as u64).ok());
    let frames = calls.flat_map(|mut inlined| std::iter::from_fn(move || inlined.next().ok()?));
    let places = frames.filter_map(|frame| {
        let location = frame.location?;
        let (package, file) = location.file?.rsplit_once("/src/")?;
        let is_plumbing = package.contains("/library/")
            || file.starts_with("loom/")
            || file.starts_with("sync/mod.rs");
        let (package, line) = (package.rsplit('/').next()?, location.line?);
        (!is_plumbing).then(|| format!("{package}/{file}:{line}"))
    });
    Vec::from_iter(places.take(depth)).join(" < ")
}
