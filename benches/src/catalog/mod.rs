//! What is measured: the subjects, the workloads and their sizes.

mod scale;
mod subject;
mod workload;

pub use scale::{Load, Scale};
pub use subject::Subject;
pub use workload::{Case, Kind, Workload};

/// A value's name on the command line.
pub fn name(value: &impl clap::ValueEnum) -> String {
    let value = value.to_possible_value().expect("no value is skipped");
    value.get_name().to_owned()
}
