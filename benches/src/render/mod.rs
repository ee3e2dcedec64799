//! Markdown tables and SVG plots.

mod plot;
mod table;

pub use plot::{Panel, plot};
pub use table::table;
