//! A table of text, and how numbers are written in one.

use comfy_table::CellAlignment;
use comfy_table::presets::ASCII_MARKDOWN;

/// Stands for a figure that was not measured.
const ABSENT: &str = "-";

pub struct Table {
    /// The name of its file, by which a page asks for it.
    pub name: String,
    pub title: String,
    pub caption: String,
    pub header: Vec<String>,
    /// How many of the first columns hold words rather than numbers.
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(name: &str, title: &str, caption: &str, header: &[&str]) -> Table {
        let header = header.iter().map(ToString::to_string).collect();
        Table {
            name: name.into(),
            title: title.into(),
            caption: caption.into(),
            header,
            labels: 1,
            rows: Vec::new(),
        }
    }

    pub fn push(&mut self, label: impl ToString, figures: impl IntoIterator<Item = Option<f64>>) {
        self.rows.push(
            [label.to_string()]
                .into_iter()
                .chain(figures.into_iter().map(figure))
                .collect(),
        );
    }

    /// Markdown with its columns lined up, so that it also reads well on a terminal.
    pub fn markdown(&self) -> String {
        let mut table = comfy_table::Table::new();
        table
            .load_style(ASCII_MARKDOWN)
            .set_header(&self.header)
            .add_rows(&self.rows);
        for column in table.column_iter_mut().skip(self.labels) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        let mut lines: Vec<String> = table.lines().collect();
        // Markdown takes a column's alignment from a colon in the rule under the header.
        let rules = lines[1].split_inclusive('|').enumerate();
        lines[1] = rules
            .map(|(index, rule)| match index > self.labels {
                true => rule.replace("-|", ":|"),
                false => rule.to_owned(),
            })
            .collect();
        lines.join("\n") + "\n"
    }
}

/// A whole number in full, anything else to at least three digits.
pub fn figure(value: Option<f64>) -> String {
    let Some(value) = value else {
        return ABSENT.into();
    };
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

/// The number that a reader sees when `value` is printed.
pub fn as_printed(value: f64) -> f64 {
    figure(Some(value)).parse().expect("a figure is a number")
}
