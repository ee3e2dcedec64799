//! What the machine prints, as JSON, at the end of a run.

use serde::{Deserialize, Serialize};

/// The return addresses that led to an access, innermost first, and padded with zeros.
pub type Stack = [usize; 4];

#[derive(Debug, Deserialize, Serialize)]
pub struct Counts {
    pub ops: u64,
    pub transfers: u64,
    /// How many times a blocked thread ran again.
    pub wake_ups: u64,
    /// Simulated time.
    pub nanos: u64,
    /// The heap's greatest size up to the middle of the measurement, and up to its end.
    pub peak_bytes: [i64; 2],
    /// The lines that moved most, in order, each with the last access that moved it.
    pub hottest: Vec<(u64, Stack)>,
    /// The transfers that each access caused.
    pub sites: Vec<(u64, Stack)>,
}
