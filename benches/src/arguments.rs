//! Parsers for the commands' arguments.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;

pub fn count(allowed: RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(allowed)
}

pub fn duration(
    allowed: RangeInclusive<Duration>,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match humantime::parse_duration(text) {
        Ok(duration) if allowed.contains(&duration) => Ok(duration),
        Ok(_) => Err(format!("must be within {allowed:?}")),
        Err(error) => Err(error.to_string()),
    }
}

/// What was `asked` for, each once, or else the `default`.
pub fn or_default<T: Copy + PartialEq>(asked: &[T], default: &[T]) -> Vec<T> {
    let mut chosen = Vec::new();
    for item in if asked.is_empty() { default } else { asked } {
        if !chosen.contains(item) {
            chosen.push(*item);
        }
    }
    chosen
}
