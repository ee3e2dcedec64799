//! How many workers there are, and on which cores.

use std::thread;

use crate::error::BuildError;
use crate::os::{self, Sandbox, SignalGate};
use crate::raw::MAX_SHARDS;

/// Where an engine's workers run. Pool threads always run on every core that the process may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pinning {
    /// One worker is pinned to each core that the process, meaning its main thread, may use.
    ///
    /// Under a CPU quota smaller than that, there are fewer workers and they are not pinned. If
    /// the system refuses to pin, or a seccomp filter might kill the process for asking, they run
    /// unpinned, and that is logged once.
    #[default]
    Auto,
    /// No worker is pinned, and no thread asks for a shorter scheduler slice.
    Off,
    /// Workers are pinned to these cores, in turn. Building fails if one cannot be.
    ///
    /// It also asks under a seccomp filter that the program put on itself, which must allow
    /// `sched_setaffinity`, `sched_getattr`, `sched_setattr` and `prctl`.
    Cores(Vec<usize>),
}

impl Pinning {
    pub(super) fn check(&self) -> Result<(), BuildError> {
        let Self::Cores(cores) = self else {
            return Ok(());
        };
        if !(1..=MAX_SHARDS).contains(&cores.len()) {
            return Err(self.error("the list must not be empty, and may have up to 1024 cores"));
        }
        let allowed = os::allowed_cores().unwrap_or_default();
        match cores.iter().find(|core| !allowed.contains(core)) {
            Some(core) => Err(self.error(format!(
                "core {core} is not among the process's, {allowed:?}"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn error(&self, cause: impl std::fmt::Display) -> BuildError {
        BuildError::setting("pinning", self, cause)
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Placement {
    /// The cores that the process may use, if known.
    pub(super) allowed: Vec<usize>,
    /// How many cores' worth of time it may use.
    pub(super) usable: usize,
    /// For each shard, the core whose callers it serves.
    pub(super) homes: Vec<Option<usize>>,
    pub(super) pinned: bool,
    pub(super) sandbox: Sandbox,
}

impl Placement {
    pub(super) fn plan(pinning: &Pinning, shards: Option<usize>) -> Result<Self, BuildError> {
        let allowed = os::allowed_cores().unwrap_or_default();
        let here = parallelism();
        let is_narrowed = here < allowed.len();
        // With pinning off, the only reason to call the scheduler is to widen this thread's mask.
        let sandbox = match (
            pinning,
            Sandbox::detect(*pinning != Pinning::Off || is_narrowed),
        ) {
            (Pinning::Cores(cores), Sandbox::Fatal) => {
                return Err(pinning.error(format!(
                    "pinning a thread to core {} is refused: a seccomp filter would kill the process",
                    cores[0]
                )));
            }
            // Whoever lists cores vouches for the filter.
            (Pinning::Cores(_), Sandbox::Unknown) => Sandbox::Vouched,
            (_, sandbox) => sandbox,
        };
        let usable = if allowed.is_empty() {
            here
        } else if is_narrowed && sandbox.allows_scheduling() && cfg!(target_os = "linux") {
            // Elsewhere a thread cannot be unpinned.
            unpinned_parallelism()?.min(allowed.len())
        } else {
            here.min(allowed.len())
        };
        Ok(Self::choose(pinning, shards, allowed, usable, sandbox))
    }

    fn choose(
        pinning: &Pinning,
        shards: Option<usize>,
        allowed: Vec<usize>,
        usable: usize,
        sandbox: Sandbox,
    ) -> Self {
        let (cores, default_shards, pinned) = match pinning {
            Pinning::Auto => {
                let pinned = usable == allowed.len() && sandbox.allows_scheduling();
                (&allowed, usable, pinned)
            }
            Pinning::Off => (&allowed, usable, false),
            Pinning::Cores(cores) => (cores, cores.len(), true),
        };
        let mut cores = cores.iter().copied().cycle();
        let homes = (0..shards.unwrap_or(default_shards.min(MAX_SHARDS))).map(|_| cores.next());
        Self {
            homes: homes.collect(),
            allowed,
            usable,
            pinned,
            sandbox,
        }
    }
}

/// The cores in this thread's mask, or the process's CPU quota if that is less.
fn parallelism() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Only an unpinned thread can tell a quota from a narrow mask of its own.
fn unpinned_parallelism() -> Result<usize, BuildError> {
    let signals = SignalGate::closed();
    let probe = thread::Builder::new().spawn(|| {
        os::unpin();
        parallelism()
    });
    signals.open();
    let probe = probe.map_err(|error| BuildError::spawn("probe", error))?;
    Ok(probe.join().unwrap_or_else(|_| parallelism()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(pinning: Pinning, shards: Option<usize>, usable: usize) -> (Vec<usize>, bool) {
        let placement =
            Placement::choose(&pinning, shards, vec![2, 3, 6, 7], usable, Sandbox::None);
        (
            placement.homes.into_iter().flatten().collect(),
            placement.pinned,
        )
    }

    #[test]
    fn auto_pins_a_worker_to_each_core_unless_a_quota_is_smaller() {
        assert_eq!(choose(Pinning::Auto, None, 4), (vec![2, 3, 6, 7], true));
        assert_eq!(choose(Pinning::Auto, None, 2), (vec![2, 3], false));
        assert_eq!(
            choose(Pinning::Auto, Some(5), 4),
            (vec![2, 3, 6, 7, 2], true)
        );
        assert_eq!(choose(Pinning::Off, None, 4), (vec![2, 3, 6, 7], false));
    }

    #[test]
    fn listed_cores_are_used_in_turn_whatever_the_quota() {
        assert_eq!(
            choose(Pinning::Cores(vec![7, 3]), None, 1),
            (vec![7, 3], true)
        );
        assert_eq!(
            choose(Pinning::Cores(vec![7, 3]), Some(3), 1),
            (vec![7, 3, 7], true)
        );
    }

    #[test]
    fn unknown_cores_give_unpinned_workers() {
        let placement = Placement::choose(&Pinning::Auto, None, Vec::new(), 3, Sandbox::None);
        assert_eq!((placement.homes, placement.pinned), (vec![None; 3], false));
    }
}
