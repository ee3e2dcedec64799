//! A median with its spread, and the rule for telling a difference from noise.

use std::fmt;

/// The median and the quartiles of some runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Figure {
    /// `None` if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Figure> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (last, quarter) = (values.len().checked_sub(1)?, values.len() / 4);
        Some(Figure {
            low: values[quarter],
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            high: values[last - quarter],
        })
    }

    /// Whether the two interquartile ranges are apart, with this one lower. Two sets of seven runs
    /// of one program are this far apart by chance 3 times in 100, and larger sets more seldom.
    pub fn is_clearly_below(self, other: Figure) -> bool {
        self.high < other.low
    }

    /// How many times `other` this is, or "level" if the difference may be noise.
    pub fn times(self, other: Figure) -> String {
        if self.is_clearly_below(other) || other.is_clearly_below(self) {
            format!("{:.2}×", self.median / other.median)
        } else {
            "level".into()
        }
    }
}

/// The median, and half the interquartile range if there is any.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.median.abs() {
            size if size == 0.0 || size >= 20.0 => 0,
            2.0.. => 1,
            0.1.. => 2,
            _ => 3,
        };
        write!(f, "{:.decimals$}", self.median)?;
        if self.high > self.low {
            write!(f, "±{:.decimals$}", (self.high - self.low) / 2.0)?;
        }
        Ok(())
    }
}
