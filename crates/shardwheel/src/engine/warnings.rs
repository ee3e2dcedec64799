//! Problems that an engine works around, and logs. Each kind is logged once in a process.

use std::io;

use crate::sync::{Gauge, Relaxed};

/// A warning is kept as a value, and logged only once the engine is ready and its lock is released.
/// A logger may itself use the global engine, and would deadlock if it were called any sooner.
#[must_use]
pub(super) enum Warning {
    /// This many engines are alive.
    ManyEngines(u64),
    /// Workers are not pinned, because there may be a seccomp filter.
    Filtered,
    /// The system refused to pin a worker.
    Unpinned { core: usize },
    /// The global engine could not take the main thread's priority.
    Priority(io::Error),
    /// The global engine got only `count` workers.
    FewerWorkers { count: usize, error: io::Error },
    /// The system refused a pool thread.
    NoPoolThread(io::Error),
}

impl Warning {
    /// This kind's bit in the set of kinds that have been logged.
    fn bit(&self) -> u64 {
        match self {
            Self::ManyEngines(_) => 1 << 0,
            Self::Filtered => 1 << 1,
            Self::Unpinned { .. } => 1 << 2,
            Self::Priority(_) => 1 << 3,
            Self::FewerWorkers { .. } => 1 << 4,
            Self::NoPoolThread(_) => 1 << 5,
        }
    }

    pub(super) fn log(self) {
        static LOGGED: Gauge = Gauge::new(0);
        let was_logged = LOGGED.fetch_or(self.bit(), Relaxed) & self.bit() != 0;
        if was_logged {
            return;
        }
        match self {
            Self::ManyEngines(live) => log::warn!(
                "{live} timer engines are alive, each with threads of its own. One engine serves a \
                 whole process: use `shardwheel::global()`, or share one engine's `Timer`."
            ),
            Self::Filtered => log::info!(
                "timer workers run unpinned, because there may be a seccomp filter, as in most \
                 containers. If it allows pinning, as Docker's does, use `Pinning::Cores`."
            ),
            Self::Unpinned { core } => log::warn!(
                "a timer worker runs unpinned: the system refused to pin it to core {core}"
            ),
            Self::Priority(error) => log::warn!(
                "the global timer engine has the priority of the thread that first used it, and \
                 could not take the process's: {error}. Timers may be late; call \
                 `shardwheel::global()` early in `main`."
            ),
            Self::FewerWorkers { count, error } => {
                log::warn!("could not spawn a timer worker, and will go on with {count}: {error}")
            }
            Self::NoPoolThread(error) => {
                log::warn!("could not spawn a timer pool thread, and will keep trying: {error}")
            }
        }
    }
}
