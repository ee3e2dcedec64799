//! Every run's figures, for other programs.

use serde_json::json;

use super::setting::Setting;
use crate::results::Results;

pub fn render(results: &Results, setting: &Setting) -> serde_json::Result<String> {
    let mut cells = Vec::new();
    for (case, by_subject) in &results.cases {
        for (subject, cell) in by_subject {
            cells.push(json!({ "case": case, "subject": subject, "runs": cell.runs }));
        }
    }
    serde_json::to_string_pretty(&json!({
        "setting": setting,
        "scale": results.scale,
        "load": results.load,
        "cells": cells,
        "seconds": results.seconds.iter().collect::<Vec<_>>(),
    }))
}
