//! Markdown tables and SVG plots.

mod bars;
mod percentiles;
mod table;

pub use bars::{Panel, plot};
pub use percentiles::{Curve, percentile_plot};
pub use table::table;

const WIDTH: u32 = 900;
const FONT: &str = "sans-serif";
