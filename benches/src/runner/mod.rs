//! Runs every chosen subject on every chosen case, round by round.

mod assignment;
mod jvm;
mod measure;
mod options;
mod process;
mod setting;

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::catalog::Kind;
use crate::results::Results;
use assignment::Assignment;

pub use options::Options;

pub fn run(options: &Options) -> Result<Results> {
    let (scale, mut cases) = (options.scale(), options.cases());
    ensure!(
        !cases.is_empty(),
        "none of these subjects can run these workloads"
    );
    ensure!(
        options.quick || !tokio_can_pause(),
        "this was built with tokio's `test-util`, which slows its clock: use `cargo compare`"
    );
    let scratch = tempfile::tempdir()?;
    let has_jvm = cases.iter().flat_map(|case| &case.1).any(|it| it.is_jvm());
    let java = has_jvm.then(|| jvm::compile(scratch.path())).transpose()?;

    let (mut results, started) = (Results::default(), Instant::now());
    for round in 0..scale.rounds {
        eprintln!(
            "Round {} of {}, at {:.0?}",
            round + 1,
            scale.rounds,
            started.elapsed()
        );
        for (case, subjects) in &mut cases {
            let runs = match case.workload.kind() {
                Kind::Server | Kind::Program => scale.program_runs,
                // A count of wake-ups has no noise to average out.
                Kind::Idle if round > 0 => continue,
                _ => 1,
            };
            let assignment = Assignment::new(*case, round, scale, scratch.path())?;
            for _ in 0..runs {
                for &subject in &*subjects {
                    match measure::run(&assignment, subject) {
                        Ok(values) => results.values.extend(
                            values
                                .into_iter()
                                .map(|(metric, value)| ((*case, metric), subject, value)),
                        ),
                        Err(error) => results
                            .faults
                            .push(format!("{subject} on {case}: {error:#}")),
                    }
                }
                // No subject always goes first, or always follows the same case.
                subjects.rotate_left(1);
            }
        }
    }
    results.setting = setting::describe(options, java, started.elapsed())?;
    Ok(results)
}

/// A glob import hides an outer item of the same name, and tokio has `pause` only with `test-util`.
#[allow(
    dead_code,
    unused_imports,
    reason = "one `pause` or the other is unused"
)]
fn tokio_can_pause() -> bool {
    fn pause() {}
    {
        use tokio::time::*;
        std::any::type_name_of_val(&pause).starts_with("tokio")
    }
}
