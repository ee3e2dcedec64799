//! A Markdown table, aligned so that it reads well on a terminal too.

use comfy_table::{CellAlignment, Table, presets::ASCII_MARKDOWN};

/// The first column is aligned left, and the others right.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(ASCII_MARKDOWN)
        .set_header(header.to_vec())
        .add_rows(rows);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    let mut lines: Vec<String> = table.lines().collect();
    // Markdown takes a column's alignment from a colon in the rule under the header.
    lines[1] = lines[1].replace("-|", ":|").replacen(":|", "-|", 1);
    lines.join("\n") + "\n"
}
