//! One page that needs no other file.

use super::plots::Plot;
use super::setting::Setting;
use super::table::Table;

const STYLE: &str = include_str!("page.css");

pub fn render(setting: &Setting, bars: &[Plot], curves: &[Plot], tables: &[Table]) -> String {
    let facts: String = setting
        .lines()
        .iter()
        .map(|l| format!("<li>{}</li>\n", escape(l)))
        .collect();
    let bars = gallery("Cost", "Medians. Shorter is better.", bars);
    let curves = gallery(
        "Latency",
        "The samples of all rounds together. Lower is better.",
        curves,
    );
    let tables: String = tables.iter().map(table).collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>shardwheel benchmarks</title>
<style>{STYLE}</style>
<h1>shardwheel benchmarks</h1>
<ul>{facts}</ul>
{bars}{curves}<h2>Tables</h2>
{tables}</html>
"#
    )
}

fn gallery(title: &str, caption: &str, plots: &[Plot]) -> String {
    if plots.is_empty() {
        return String::new();
    }
    let svgs: String = plots.iter().map(|plot| plot.svg.as_str()).collect();
    format!("<h2>{title}</h2>\n<p>{caption}</p>\n{svgs}")
}

fn table(table: &Table) -> String {
    let row = |tag: &str, cells: &[String]| {
        let cells = cells.iter().enumerate().map(|(column, text)| {
            let class = if column < table.labels {
                " class=label"
            } else {
                ""
            };
            format!("<{tag}{class}>{}</{tag}>", escape(text))
        });
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let header = row("th", &table.header);
    let rows: String = table.rows.iter().map(|cells| row("td", cells)).collect();
    let (title, caption) = (escape(&table.title), escape(&table.caption));
    format!("<section><h3>{title}</h3><p>{caption}</p>\n<table>{header}{rows}</table></section>\n")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
