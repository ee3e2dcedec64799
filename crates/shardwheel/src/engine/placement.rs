//! How many workers there are, and on which cores.

use std::thread;

use crate::error::BuildError;
use crate::os;
use crate::raw::MAX_SHARDS;

/// Where an engine's workers run. Pool threads always run on every core that the process may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pinning {
    /// One worker is pinned to each core that the main thread or the building thread may use.
    ///
    /// Under a CPU quota smaller than that, there are fewer workers and they are not pinned. Nor
    /// are they under a seccomp filter, as in most containers, since it might kill the process
    /// for asking. On Linux, a worker that another thread keeps off its core for 40 ms moves to the
    /// other cores for a while.
    #[default]
    Auto,
    /// No worker is pinned, and no thread asks for a shorter scheduler slice.
    Off,
    /// Workers are pinned to these cores, in turn. Building fails if one cannot be. They never move.
    ///
    /// They are pinned even under a seccomp filter, which must allow `sched_setaffinity`,
    /// `sched_getattr`, `sched_setattr` and `prctl`, as Docker's does.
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
        let allowed = os::allowed_cores();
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

/// Where an engine's workers are to run.
#[derive(Debug, PartialEq)]
pub(super) struct Placement {
    /// The cores that the process may use, if known.
    pub(super) allowed: Vec<usize>,
    /// How many cores' worth of CPU time the process may use. A quota makes this fewer than
    /// `allowed`.
    pub(super) usable: usize,
    /// Each shard's home: the core whose callers the shard serves. `None` if cores are unknown.
    pub(super) homes: Vec<Option<usize>>,
    /// Whether each worker is to be pinned to its home, provided that `may_call_scheduler`.
    pub(super) pinned: bool,
    /// Whether the engine may make system calls about cores and priority. A seccomp filter might
    /// kill the process for one, so this needs there to be no filter, or the user to have listed
    /// cores.
    pub(super) may_call_scheduler: bool,
}

impl Placement {
    pub(super) fn plan(pinning: &Pinning, shards: Option<usize>) -> Self {
        let may_call_scheduler =
            matches!(pinning, Pinning::Cores(_)) || !os::seccomp::is_filtered();
        let own = os::cores_of(os::THIS_THREAD);
        let allowed = if may_call_scheduler {
            os::allowed_cores()
        } else {
            own.clone()
        };
        // `available_parallelism` gives the lesser of the CPU quota and this thread's cores. To
        // learn the quota, let this thread use all of the process's cores for the moment.
        let is_widened = own != allowed && os::set_cores(os::THIS_THREAD, &allowed);
        let usable = thread::available_parallelism().map_or(1, usize::from);
        if is_widened {
            os::set_cores(os::THIS_THREAD, &own);
        }
        Self::choose(pinning, shards, allowed, usable, may_call_scheduler)
    }

    /// The decision itself, which asks the system nothing.
    fn choose(
        pinning: &Pinning,
        shards: Option<usize>,
        allowed: Vec<usize>,
        usable: usize,
        may_call_scheduler: bool,
    ) -> Self {
        let usable = if allowed.is_empty() {
            usable
        } else {
            usable.min(allowed.len())
        };
        let (cores, default_shards) = match pinning {
            Pinning::Auto | Pinning::Off => (&allowed, usable),
            Pinning::Cores(cores) => (cores, cores.len()),
        };
        let pinned = match pinning {
            // Under a quota there are fewer workers than cores, and no core is a better choice than
            // another.
            Pinning::Auto => usable == allowed.len(),
            Pinning::Off => false,
            Pinning::Cores(_) => true,
        };
        let mut cores = cores.iter().copied().cycle();
        let shards = shards.unwrap_or(default_shards.min(MAX_SHARDS));
        let homes = (0..shards).map(|_| cores.next());
        Self {
            homes: homes.collect(),
            allowed,
            usable,
            pinned,
            may_call_scheduler,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(pinning: Pinning, shards: Option<usize>, usable: usize) -> (Vec<usize>, bool) {
        let placement = Placement::choose(&pinning, shards, vec![2, 3, 6, 7], usable, true);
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
        let placement = Placement::choose(&Pinning::Auto, None, Vec::new(), 3, true);
        assert_eq!((placement.homes, placement.pinned), (vec![None; 3], false));
    }
}
