//! Cost bars, one for each subject.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, LABEL, Plot, TITLE, colour};
use crate::catalog::Workload;
use crate::report::figures::{self, Row};
use crate::report::table::figure;
use crate::results::{Metric, Results};

const WIDTH: u32 = 420;
const NAME_WIDTH: u32 = 120;

pub fn bars(results: &Results) -> Result<Vec<Plot>> {
    use Workload::{Churn, Mixed, Reset, Window};
    let (commonest, other_loops): (Vec<_>, Vec<_>) =
        figures::loops(results).into_iter().partition(|row| {
            matches!(row.case.workload, Churn | Window | Reset | Mixed) && row.case.threads == 1
        });
    let memory = figures::rows(results, |_| true, |run| run.get(Metric::BytesPerTimer));
    let plots = [
        ("programs", "CPU ns", figures::programs(results)),
        ("parts", "CPU ns", figures::parts(results)),
        ("cost", "CPU ns", commonest),
        ("other-loops", "CPU ns", other_loops),
        ("memory", "bytes per timer", memory),
    ];
    let plots = plots.iter().filter(|(.., rows)| !rows.is_empty());
    plots
        .map(|(name, unit, rows)| panels(name, unit, rows))
        .collect()
}

/// A panel for each row, two abreast.
fn panels(name: &str, unit: &str, rows: &[Row]) -> Result<Plot> {
    let most_bars = rows.iter().map(|row| row.figures.len()).max().unwrap_or(0);
    let lines = rows.len().div_ceil(2);
    let size = (2 * WIDTH, (lines * (45 + 20 * most_bars)) as u32);
    Plot::draw(name.into(), size, |area| {
        let mut panels = area.split_evenly((lines, 2)).into_iter().zip(rows);
        panels.try_for_each(|(panel, row)| paint(&panel, row, unit, most_bars))
    })
}

/// Leaves room for `most_bars`, so that bars are equally thick in every panel.
fn paint(area: &Area, row: &Row, unit: &str, most_bars: usize) -> Result<()> {
    let longest = row.figures.values().copied().fold(1.0, f64::max);
    let chart = ChartBuilder::on(&area.titled(&format!("{}: {unit}", row.label), TITLE)?)
        .margin(8)
        .margin_left(NAME_WIDTH)
        .margin_right(50)
        .build_cartesian_2d(0.0..longest, most_bars as f64..0.0)?;
    let canvas = chart.plotting_area();
    let beside = |side| TextStyle::from(LABEL).pos(Pos::new(side, VPos::Center));
    for (index, (&subject, &value)) in row.figures.iter().enumerate() {
        // Noise can leave a net cost below zero.
        let (middle, length) = (index as f64 + 0.5, value.max(0.0));
        let corners = [(0.0, middle - 0.38), (length, middle + 0.38)];
        canvas.draw(&Rectangle::new(corners, colour(subject).filled()))?;
        let name = Text::new(subject.label(), (-6, 0), beside(HPos::Right));
        canvas.draw(&(EmptyElement::at((0.0, middle)) + name))?;
        let amount = Text::new(figure(Some(value)), (5, 0), beside(HPos::Left));
        canvas.draw(&(EmptyElement::at((length, middle)) + amount))?;
    }
    Ok(())
}
