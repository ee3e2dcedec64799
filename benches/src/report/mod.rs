//! Writes the results: to the terminal, and as Markdown, JSON, HdrHistogram files, SVG and HTML.

mod hdr;
mod html;
mod json;
mod plots;
mod setting;
mod table;
mod tables;

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::catalog::name;
use crate::results::Results;
use crate::targets;
use setting::Setting;

pub use hdr::{IntervalLog, percentile_distribution};

pub fn write(results: &Results, out: &Path) -> Result<()> {
    let setting = Setting::of(results)?;
    let verdicts = targets::verdicts(results);
    let tables = tables::all(results, &verdicts);

    let mut markdown: String = setting
        .lines()
        .iter()
        .map(|line| format!("- {line}\n"))
        .collect();
    markdown.extend(tables.iter().map(table::Table::markdown));
    println!("{markdown}");
    fs::write(out.join("report.md"), markdown)?;
    fs::write(
        out.join("report.json"),
        json::render(results, &setting, &verdicts)?,
    )?;

    fs::create_dir_all(out.join("hgrm"))?;
    for (case, cells) in &results.cases {
        for (subject, cell) in cells {
            for (latency, histogram) in &cell.histograms {
                let file = format!("hgrm/{}-{subject}-{}.hgrm", case.slug(), name(latency));
                fs::write(out.join(file), percentile_distribution(histogram))?;
            }
        }
    }

    let (curves, bars) = (plots::curves(results)?, plots::bars(results)?);
    fs::create_dir_all(out.join("plots"))?;
    for plot in curves.iter().chain(&bars).chain(&plots::overview(results)?) {
        fs::write(out.join(format!("plots/{}.svg", plot.name)), &plot.svg)?;
    }
    let page = out.join("report.html");
    fs::write(&page, html::render(&setting, &bars, &curves, &tables))?;
    eprintln!("Wrote {} and the files beside it", page.display());
    Ok(())
}
