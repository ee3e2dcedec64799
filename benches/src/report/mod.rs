//! Writes the results: to the terminal, and as Markdown, JSON, HdrHistogram files, SVG and HTML.

mod details;
mod figures;
mod hdr;
mod html;
mod json;
mod plots;
mod publish;
mod setting;
mod summary;
mod table;

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::catalog::name;
use crate::results::Results;
use setting::Setting;

pub use hdr::{IntervalLog, percentile_distribution};
pub use publish::publish;

pub fn write(results: &Results, out: &Path) -> Result<()> {
    // What an earlier run left there must not be published as this one's.
    for folder in ["tables", "plots", "hgrm"].map(|folder| out.join(folder)) {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
    }

    let setting = Setting::of(results)?;
    let mut tables = summary::tables(results);
    tables.extend(details::tables(results));
    tables.retain(|table| !table.rows.is_empty());

    let mut markdown: String = setting
        .lines()
        .iter()
        .map(|line| format!("- {line}\n"))
        .collect();
    fs::write(out.join("tables/setting.md"), &markdown)?;
    for table in &tables {
        let grid = table.markdown();
        markdown += &format!("\n### {}\n\n{}\n\n{grid}", table.title, table.caption);
        fs::write(out.join(format!("tables/{}.md", table.name)), grid)?;
    }
    println!("{markdown}");
    fs::write(out.join("report.md"), markdown)?;
    fs::write(out.join("report.json"), json::render(results, &setting)?)?;

    for (case, cells) in &results.cases {
        for (subject, cell) in cells {
            for (latency, histogram) in &cell.histograms {
                let file = format!("hgrm/{}-{subject}-{}.hgrm", case.slug(), name(latency));
                fs::write(out.join(file), percentile_distribution(histogram))?;
            }
        }
    }

    let (curves, bars) = (plots::curves(results)?, plots::bars(results)?);
    for plot in curves.iter().chain(&bars) {
        fs::write(out.join(format!("plots/{}.svg", plot.name)), &plot.svg)?;
    }
    let page = out.join("report.html");
    fs::write(&page, html::render(&setting, &bars, &curves, &tables))?;
    eprintln!("Wrote {} and the files beside it", page.display());
    Ok(())
}
