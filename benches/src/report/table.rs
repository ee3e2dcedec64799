//! A table of text, and how numbers are written in one.

use comfy_table::CellAlignment;
use comfy_table::presets::ASCII_MARKDOWN;

/// Stands for a figure that was not measured.
pub const ABSENT: &str = "-";

pub struct Table {
    pub title: String,
    pub caption: String,
    pub header: Vec<String>,
    /// How many of the first columns hold words rather than numbers.
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: impl Into<String>, caption: impl Into<String>, header: &[&str]) -> Table {
        let header = header.iter().map(ToString::to_string).collect();
        Table {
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
        format!("\n### {}\n\n{}\n\n{table}\n", self.title, self.caption)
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
