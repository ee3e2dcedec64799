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
    /// It also asks under a seccomp filter, which must allow `sched_setaffinity`,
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

#[derive(Debug, PartialEq)]
pub(super) struct Placement {
    /// The cores that the process may use, if known.
    pub(super) allowed: Vec<usize>,
    /// How many cores' worth of time it may use.
    pub(super) usable: usize,
    /// For each shard, the core whose callers it serves.
    pub(super) homes: Vec<Option<usize>>,
    /// Whether each worker is to be pinned to its home, where that is safe.
    pub(super) pinned: bool,
    /// Whether the engine may call the scheduler: there is no seccomp filter, or the user has
    /// vouched for it by listing cores.
    pub(super) may_schedule: bool,
}

impl Placement {
    pub(super) fn plan(pinning: &Pinning, shards: Option<usize>) -> Self {
        let may_schedule = matches!(pinning, Pinning::Cores(_)) || !os::seccomp::is_filtered();
        let own = os::cores_of(os::THIS_THREAD);
        let allowed = may_schedule.then(os::allowed_cores);
        let allowed = allowed.unwrap_or_else(|| own.clone());
        // The standard library gives the lesser of the CPU quota and this thread's cores, so it
        // shows the quota only while this thread may use them all.
        let is_widened = own != allowed && os::set_cores(os::THIS_THREAD, &allowed);
        let usable = thread::available_parallelism().map_or(1, usize::from);
        if is_widened {
            os::set_cores(os::THIS_THREAD, &own);
        }
        Self::choose(pinning, shards, allowed, usable, may_schedule)
    }

    fn choose(
        pinning: &Pinning,
        shards: Option<usize>,
        allowed: Vec<usize>,
        usable: usize,
        may_schedule: bool,
    ) -> Self {
        let usable = usable.min(if allowed.is_empty() {
            usable
        } else {
            allowed.len()
        });
        let (cores, default_shards, pinned) = match pinning {
            Pinning::Auto => (&allowed, usable, usable == allowed.len()),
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
            may_schedule,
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
