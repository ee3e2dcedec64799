//! Percentile curves. Both axes are logarithmic: nines across, powers of ten up.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, LABEL, Plot, TITLE, colour};
use crate::catalog::{Subject, name};
use crate::histogram::Histogram;
use crate::results::{Latency, Results};

const SIZE: (u32, u32) = (640, 360);
const LEGEND_WIDTH: u32 = 140;
/// Coordinates are logarithms, in thousandths.
const DECADE: i32 = 1000;

type Curve = (Subject, Vec<(i32, i32)>);

pub fn curves(results: &Results) -> Result<Vec<Plot>> {
    let mut plots = Vec::new();
    for (case, cells) in &results.cases {
        for latency in Latency::value_variants() {
            let curves = cells.iter().filter_map(|(&subject, cell)| {
                Some((subject, points(cell.histograms.get(latency)?)))
            });
            let curves: Vec<Curve> = curves.collect();
            if !curves.is_empty() {
                let title = format!("{}: {}", case.label(), name(latency));
                let name = format!("{}-{}", case.slug(), name(latency));
                plots.push(Plot::draw(name, SIZE, |area| paint(area, &title, &curves))?);
            }
        }
    }
    Ok(plots)
}

/// From the 10th percentile to the last that the samples can show.
fn points(histogram: &Histogram) -> Vec<(i32, i32)> {
    let log = |value: f64| (value.log10() * f64::from(DECADE)) as i32;
    let nines = (log(1.0 / 0.9)..=log(histogram.len() as f64).max(DECADE)).step_by(50);
    let point = |x| {
        let quantile = 1.0 - 10f64.powf(-f64::from(x) / f64::from(DECADE));
        (x, log(histogram.value_at_quantile(quantile).max(1) as f64))
    };
    nines.map(point).collect()
}

fn paint(area: &Area, title: &str, curves: &[Curve]) -> Result<()> {
    let points = || curves.iter().flat_map(|(_, points)| points);
    let right = points().map(|p| p.0).max().unwrap_or(0) + DECADE / 5;
    let bottom = points().map(|p| p.1).min().unwrap_or(0) / DECADE * DECADE;
    let top = (points().map(|p| p.1).max().unwrap_or(0) / DECADE + 1) * DECADE;
    let decades = |from: i32, to: i32| {
        (from..to).with_key_points((from..=to).step_by(DECADE as usize).collect())
    };

    let (plot, legend) = area.split_horizontally(SIZE.0 - LEGEND_WIDTH);
    let mut chart = ChartBuilder::on(&plot)
        .caption(title, TITLE)
        .margin(10)
        .x_label_area_size(40)
        .y_label_area_size(55)
        .build_cartesian_2d(decades(0, right), decades(bottom, top))?;
    chart
        .configure_mesh()
        .label_style(LABEL)
        .x_desc("percentile")
        .x_label_formatter(&|x| {
            let nines = x / DECADE;
            format!(
                "{:.*}",
                (nines - 2).max(0) as usize,
                100.0 - 10f64.powi(2 - nines)
            )
        })
        .y_label_formatter(&|y| {
            format!("{:?}", Duration::from_nanos(10u64.pow((y / DECADE) as u32)))
        })
        .draw()?;

    // In reverse, so that shardwheel's curves are not hidden.
    for (row, (subject, points)) in curves.iter().enumerate().rev() {
        let pen = colour(*subject).stroke_width(2);
        chart.draw_series(LineSeries::new(points.iter().copied(), pen))?;
        let y = 45 + 20 * row as i32;
        let style = TextStyle::from(LABEL).pos(Pos::new(HPos::Left, VPos::Center));
        legend.draw(&PathElement::new([(2, y), (20, y)], pen))?;
        legend.draw(&Text::new(subject.label(), (26, y), style))?;
    }
    Ok(())
}
