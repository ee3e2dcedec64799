//! What is measured: the subjects, the workloads and their sizes.

mod scale;
mod subject;
mod workload;

pub use scale::Scale;
pub use subject::Subject;
pub use workload::Workload;

/// A value's name on the command line, which is also its name in every report.
pub fn name(value: &impl clap::ValueEnum) -> String {
    let value = value.to_possible_value().expect("no value is skipped");
    value.get_name().to_owned()
}

/// A value's description in `--help`.
pub fn description(value: &impl clap::ValueEnum) -> String {
    let value = value.to_possible_value().expect("no value is skipped");
    value
        .get_help()
        .map(ToString::to_string)
        .unwrap_or_default()
}
