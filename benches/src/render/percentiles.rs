//! Lateness by percentile, with both axes logarithmic.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{FONT, WIDTH};
use crate::catalog::Subject;

const HEIGHT: u32 = 440;
const LEGEND_WIDTH: u32 = 190;
/// One microsecond, in milliseconds. A logarithmic axis has no place for zero.
const LEAST_SHOWN: f64 = 1e-3;
const GRID: RGBColor = RGBColor(225, 225, 225);

#[derive(Debug)]
pub struct Curve {
    pub subject: Subject,
    /// Quantiles in rising order, each with its lateness in milliseconds.
    pub points: Vec<(f64, f64)>,
}

/// An SVG image. Each curve is of `timers` values, and ends at its maximum.
pub fn percentile_plot(title: &str, timers: usize, curves: &[Curve]) -> Result<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, HEIGHT)).into_drawing_area();
        page.fill(&WHITE)?;
        let body = page.margin(6, 0, 0, 0).titled(title, (FONT, 20))?;
        let (chart, legend) = body.split_horizontally(WIDTH - LEGEND_WIDTH);
        paint_chart(&chart, timers, curves)?;
        paint_legend(&legend, curves)?;
        page.present()?;
    }
    Ok(svg)
}

/// Along the bottom, a unit is one more nine in the percentile. Up the side, it is a factor of ten.
fn paint_chart(
    area: &DrawingArea<SVGBackend, Shift>,
    timers: usize,
    curves: &[Curve],
) -> Result<()> {
    let right = (timers.max(10) as f64).log10();
    let place = |&(quantile, lateness): &(f64, f64)| {
        let nines = -(1.0 - quantile).log10();
        (nines.min(right), lateness.max(LEAST_SHOWN).log10())
    };
    let points = curves.iter().flat_map(|curve| &curve.points);
    let heights = points.map(|point| place(point).1);
    let bottom = heights.clone().fold(0.0, f64::min).floor();
    let top = heights.fold(bottom + 1.0, f64::max).ceil();
    let chart = ChartBuilder::on(area)
        .margin(14)
        .margin_left(70)
        .margin_right(34)
        .margin_bottom(32)
        .build_cartesian_2d(0.0..right, bottom..top)?;
    let canvas = chart.plotting_area();

    for nines in 0..=right as usize {
        let x = nines as f64;
        canvas.draw(&PathElement::new([(x, bottom), (x, top)], GRID))?;
        let percent = 100.0 - 100.0 / 10_f64.powf(x);
        let text = format!("{percent:.*}%", nines.saturating_sub(2));
        let label = Text::new(text, (0, 16), anchored(HPos::Center));
        canvas.draw(&(EmptyElement::at((x, bottom)) + label))?;
    }
    for power in bottom as i32..=top as i32 {
        let y = f64::from(power);
        canvas.draw(&PathElement::new([(0.0, y), (right, y)], GRID))?;
        let text = match power {
            ..0 => format!("{:.0} µs", 10_f64.powi(power + 3)),
            0..3 => format!("{:.0} ms", 10_f64.powi(power)),
            3.. => format!("{:.0} s", 10_f64.powi(power - 3)),
        };
        let label = Text::new(text, (-8, 0), anchored(HPos::Right));
        canvas.draw(&(EmptyElement::at((0.0, y)) + label))?;
    }
    // Ours are thicker, so they go underneath, where they hide no peer that runs beside them.
    for curve in curves {
        let path: Vec<_> = curve.points.iter().map(place).collect();
        if is_dashed(curve.subject) {
            canvas.draw(&DashedPathElement::new(path, 7, 7, pen(curve.subject)))?;
        } else {
            canvas.draw(&PathElement::new(path, pen(curve.subject)))?;
        }
    }
    Ok(())
}

fn paint_legend(area: &DrawingArea<SVGBackend, Shift>, curves: &[Curve]) -> Result<()> {
    for (index, curve) in curves.iter().enumerate() {
        let y = 24 + 26 * index as i32;
        let sample = [(0, y), (34, y)];
        if is_dashed(curve.subject) {
            area.draw(&DashedPathElement::new(sample, 7, 7, pen(curve.subject)))?;
        } else {
            area.draw(&PathElement::new(sample, pen(curve.subject)))?;
        }
        let label = curve.subject.to_string();
        area.draw(&Text::new(label, (42, y), anchored(HPos::Left)))?;
    }
    Ok(())
}

fn anchored(side: HPos) -> TextStyle<'static> {
    TextStyle::from((FONT, 17)).pos(Pos::new(side, VPos::Center))
}

/// Netty's line often lies exactly on tokio's, which must show through.
fn is_dashed(subject: Subject) -> bool {
    subject == Subject::Netty
}

/// A subject looks the same in every plot. Ours are thick and warm, and the peers thin and cool.
fn pen(subject: Subject) -> ShapeStyle {
    let colour = match subject {
        Subject::Closures | Subject::ExpiryMap => RGBColor(215, 50, 40),
        Subject::Sleep => RGBColor(245, 195, 50),
        ours if ours.is_ours() => RGBColor(240, 135, 40),
        Subject::Tokio => RGBColor(20, 70, 190),
        Subject::TokioAlt => RGBColor(100, 175, 245),
        Subject::TokioUtil | Subject::LockedQueue => RGBColor(0, 150, 150),
        Subject::Pingora | Subject::Moka => RGBColor(140, 70, 190),
        Subject::AsyncIo => RGBColor(80, 180, 50),
        Subject::Netty => BLACK,
        _ => RGBColor(140, 140, 140),
    };
    colour.stroke_width(if subject.is_ours() { 4 } else { 2 })
}
