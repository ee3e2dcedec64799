//! Panels of horizontal bars.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{FONT, WIDTH};
use crate::catalog::Subject;
use crate::figure::Figure;

const PANELS_ABREAST: usize = 3;

#[derive(Debug)]
pub struct Panel {
    pub title: String,
    /// Each bar's label, the subject that gives it its colour, and its length.
    pub bars: Vec<(String, Subject, Figure)>,
}

/// An SVG image. Each panel has its own scale, which starts at zero.
pub fn plot(title: &str, panels: &[Panel]) -> Result<String> {
    let most_bars = panels
        .iter()
        .map(|panel| panel.bars.len())
        .max()
        .unwrap_or(0);
    let lines = panels.len().div_ceil(PANELS_ABREAST).max(1);
    let height = 36 + lines * (40 + 24 * most_bars);
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        let body = page.margin(6, 0, 0, 0).titled(title, (FONT, 20))?;
        for (area, panel) in body
            .split_evenly((lines, PANELS_ABREAST))
            .iter()
            .zip(panels)
        {
            paint(area, panel, most_bars)?;
        }
        page.present()?;
    }
    Ok(svg)
}

/// Leaves room for `most_bars`, so that bars are equally thick in every panel.
fn paint(area: &DrawingArea<SVGBackend, Shift>, panel: &Panel, most_bars: usize) -> Result<()> {
    let longest = panel.bars.iter().map(|bar| bar.2.high).fold(1e-3, f64::max);
    let area = area.margin(6, 0, 0, 0).titled(&panel.title, (FONT, 17))?;
    let chart = ChartBuilder::on(&area)
        .margin(4)
        .margin_left(118)
        .margin_right(80)
        .build_cartesian_2d(0.0..longest, most_bars as f64..0.0)?;
    let canvas = chart.plotting_area();
    let beside = |side| TextStyle::from((FONT, 15)).pos(Pos::new(side, VPos::Center));
    for (index, (label, subject, figure)) in panel.bars.iter().enumerate() {
        let y = index as f64 + 0.5;
        let colour = match subject {
            Subject::NoTimer => RGBColor(190, 190, 190),
            ours if ours.is_ours() => RGBColor(230, 120, 30),
            _ => RGBColor(80, 135, 205),
        };
        let corners = [(0.0, y - 0.38), (figure.median, y + 0.38)];
        canvas.draw(&Rectangle::new(corners, colour.filled()))?;
        canvas.draw(&PathElement::new(
            [(figure.low, y), (figure.high, y)],
            BLACK,
        ))?;
        let label = Text::new(label.clone(), (-6, 0), beside(HPos::Right));
        canvas.draw(&(EmptyElement::at((0.0, y)) + label))?;
        let amount = Text::new(figure.to_string(), (5, 0), beside(HPos::Left));
        canvas.draw(&(EmptyElement::at((figure.high, y)) + amount))?;
    }
    Ok(())
}
