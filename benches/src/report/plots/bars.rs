//! Cost bars, one for each subject.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, LABEL, Plot, TITLE, colour};
use crate::catalog::Workload;
use crate::report::table::figure;
use crate::results::{Case, Cells, Metric, Results};

const WIDTH: u32 = 420;
const NAME_WIDTH: u32 = 115;

fn height(cells: &Cells) -> u32 {
    45 + 20 * cells.len() as u32
}

pub fn bars(results: &Results) -> Result<Vec<Plot>> {
    let costs = results
        .cases_with(Metric::WallNs)
        .map(|case| (case, "cpu", Metric::CpuNs));
    let sizes = results.cases_with(Metric::BytesPerTimer);
    let sizes = sizes.map(|case| (case, "bytes", Metric::BytesPerTimer));
    let plots = costs.chain(sizes).map(|((case, cells), suffix, metric)| {
        let name = format!("{}-{suffix}", case.slug());
        Plot::draw(name, (WIDTH, height(cells)), |area| {
            paint(area, case, cells, metric)
        })
    });
    plots.collect()
}

/// The CPU cost of the commonest patterns in one picture.
pub fn overview(results: &Results) -> Result<Option<Plot>> {
    use Workload::{Churn, Mixed, Reset, Window};
    let is_common = |case: &Case| matches!(case.workload, Churn | Window | Reset | Mixed);
    let cases = results
        .cases
        .iter()
        .filter(|(case, _)| is_common(case) && case.threads == 1);
    let cases: Vec<_> = cases.collect();
    let Some(height) = cases.iter().map(|(_, cells)| height(cells)).max() else {
        return Ok(None);
    };
    let rows = cases.len().div_ceil(2);
    let plot = Plot::draw(
        "overview".into(),
        (2 * WIDTH, rows as u32 * height),
        |area| {
            let mut panels = area.split_evenly((rows, 2)).into_iter().zip(cases);
            panels.try_for_each(|(panel, (case, cells))| paint(&panel, case, cells, Metric::CpuNs))
        },
    );
    plot.map(Some)
}

fn paint(area: &Area, case: &Case, cells: &Cells, metric: Metric) -> Result<()> {
    let bars = cells
        .iter()
        .filter_map(|(&subject, cell)| Some((subject, cell.median_of(metric)?)));
    let bars: Vec<_> = bars.collect();
    let longest = bars.iter().map(|bar| bar.1).fold(1.0, f64::max);
    let unit = if metric == Metric::CpuNs {
        "CPU ns per operation"
    } else {
        "bytes per timer"
    };
    let chart = ChartBuilder::on(&area.titled(&format!("{case}: {unit}"), TITLE)?)
        .margin(8)
        .margin_left(NAME_WIDTH)
        .margin_right(50)
        .build_cartesian_2d(0.0..longest, bars.len() as f64..0.0)?;
    let canvas = chart.plotting_area();
    let beside = |side| TextStyle::from(LABEL).pos(Pos::new(side, VPos::Center));
    for (row, &(subject, value)) in bars.iter().enumerate() {
        let middle = row as f64 + 0.5;
        let corners = [(0.0, middle - 0.38), (value, middle + 0.38)];
        canvas.draw(&Rectangle::new(corners, colour(subject).filled()))?;
        let name = Text::new(subject.to_string(), (-6, 0), beside(HPos::Right));
        canvas.draw(&(EmptyElement::at((0.0, middle)) + name))?;
        let amount = Text::new(figure(Some(value)), (5, 0), beside(HPos::Left));
        canvas.draw(&(EmptyElement::at((value, middle)) + amount))?;
    }
    Ok(())
}
