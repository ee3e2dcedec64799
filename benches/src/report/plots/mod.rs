//! Plots as SVG.

mod bars;
mod curves;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::catalog::Subject;

pub use bars::bars;
pub use curves::curves;

const TITLE: (&str, u32) = ("sans-serif", 18);
const LABEL: (&str, u32) = ("sans-serif", 14);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub struct Plot {
    pub name: String,
    pub svg: String,
}

impl Plot {
    fn draw(
        name: String,
        size: (u32, u32),
        paint: impl FnOnce(&Area) -> Result<()>,
    ) -> Result<Plot> {
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            area.fill(&WHITE)?;
            paint(&area)?;
            area.present()?;
        }
        Ok(Plot { name, svg })
    }
}

fn colour(subject: Subject) -> RGBColor {
    match subject {
        Subject::NoTimer => RGBColor(200, 200, 200),
        Subject::Shardwheel => RGBColor(200, 30, 45),
        Subject::ShardwheelSleep => RGBColor(245, 130, 30),
        Subject::ShardwheelPort => RGBColor(130, 20, 70),
        Subject::ShardwheelTokio => RGBColor(235, 185, 20),
        Subject::ShardwheelId => RGBColor(225, 130, 135),
        Subject::ShardwheelIdle | Subject::ShardwheelWheel => RGBColor(200, 30, 45),
        Subject::Tokio => RGBColor(30, 90, 180),
        Subject::TokioAlt => RGBColor(130, 175, 230),
        Subject::DelayQueue => RGBColor(135, 95, 185),
        Subject::Nexus => RGBColor(95, 120, 60),
        Subject::Pingora => RGBColor(140, 100, 75),
        Subject::AsyncIo => RGBColor(55, 150, 75),
        Subject::Netty => RGBColor(50, 50, 50),
        Subject::Jdk => RGBColor(160, 160, 160),
        Subject::Go => RGBColor(20, 185, 195),
    }
}
