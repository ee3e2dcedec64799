//! What an engine has to go on without. Each kind is logged once in a process.

use std::io;

use crate::os::Sandbox;
use crate::sync::{Gauge, Relaxed};

/// It is logged only once the engine is in place, since a logger may itself use the global engine.
#[must_use]
pub(super) enum Warning {
    ManyEngines(u64),
    Sandboxed(Sandbox),
    Unpinned { core: usize },
    Priority(io::Error),
    NoThread(io::Error),
}

impl Warning {
    pub(super) fn log(self) {
        static LOGGED: Gauge = Gauge::new(0);
        let (kind, message) = match self {
            Self::ManyEngines(live) => (
                0,
                format!(
                    "{live} timer engines are alive, each with threads of its own. One engine \
                     serves a whole process: use `shardwheel::global()`, or share one engine's \
                     `Timer`."
                ),
            ),
            Self::Sandboxed(sandbox) => (
                1,
                format!(
                    "timer workers run unpinned, and with the cores and priority of the thread \
                     that started them, because a seccomp filter {} kill the process for changing \
                     those. `Pinning::Off` accepts that without this warning.",
                    if sandbox == Sandbox::Fatal {
                        "would"
                    } else {
                        "might"
                    }
                ),
            ),
            Self::Unpinned { core } => (
                2,
                format!(
                    "a timer worker runs unpinned: the system refused to pin it to core {core}"
                ),
            ),
            Self::Priority(error) => (
                3,
                format!(
                    "the global timer engine has the priority of the thread that first used it, \
                     and could not take the process's: {error}. Timers may be late; call \
                     `shardwheel::global()` early in `main`."
                ),
            ),
            Self::NoThread(error) => (
                4,
                format!("could not spawn a timer pool thread, and will keep trying: {error}"),
            ),
        };
        if LOGGED.fetch_or(1 << kind, Relaxed) & 1 << kind == 0 {
            log::warn!("{message}");
        }
    }
}
