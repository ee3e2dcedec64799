//! What an engine has to go on without. Each kind is logged once in a process.

use std::io;

use crate::sync::{Gauge, Relaxed};

/// It is logged only once the engine is in place, since a logger may itself use the global engine.
#[must_use]
pub(super) enum Warning {
    ManyEngines(u64),
    Filtered,
    Unpinned { core: usize },
    Priority(io::Error),
    FewerWorkers(usize, io::Error),
    NoPoolThread(io::Error),
}

impl Warning {
    pub(super) fn log(self) {
        static LOGGED: Gauge = Gauge::new(0);
        let is_new = |kind: u64| LOGGED.fetch_or(1 << kind, Relaxed) & 1 << kind == 0;
        match self {
            Self::ManyEngines(live) if is_new(0) => log::warn!(
                "{live} timer engines are alive, each with threads of its own. One engine serves a \
                 whole process: use `shardwheel::global()`, or share one engine's `Timer`."
            ),
            Self::Filtered if is_new(1) => log::info!(
                "timer workers run unpinned, because there may be a seccomp filter, as in most \
                 containers. If it allows pinning, as Docker's does, use `Pinning::Cores`."
            ),
            Self::Unpinned { core } if is_new(2) => log::warn!(
                "a timer worker runs unpinned: the system refused to pin it to core {core}"
            ),
            Self::Priority(error) if is_new(3) => log::warn!(
                "the global timer engine has the priority of the thread that first used it, and \
                 could not take the process's: {error}. Timers may be late; call \
                 `shardwheel::global()` early in `main`."
            ),
            Self::FewerWorkers(count, error) if is_new(4) => {
                log::warn!("could not spawn a timer worker, and will go on with {count}: {error}")
            }
            Self::NoPoolThread(error) if is_new(5) => {
                log::warn!("could not spawn a timer pool thread, and will keep trying: {error}")
            }
            _ => {}
        }
    }
}
