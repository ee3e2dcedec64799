//! The process's one shared engine.

use std::error::Error;
use std::fmt;

use super::Engine;
use crate::os;
use crate::sync::{Gauge, PerProcess};
use crate::timer::Timer;

static GLOBAL: PerProcess<Engine> = PerProcess::new();

/// The timer of the process's shared engine, which starts on first use and never stops.
///
/// It has the default settings, unless [`set_global`] came first, and the priority of the
/// process's main thread, unless that is real-time. The child of a `fork` starts again with no
/// global engine.
///
/// At a limit on threads it goes on with the workers that it gets. With none, it refuses timers as
/// [`NoThread`](crate::ScheduleErrorKind::NoThread), and tries again for each.
///
/// ```
/// use std::time::Duration;
///
/// let timeout = shardwheel::global().schedule(Duration::from_secs(30), || println!("too slow"))?;
/// assert!(timeout.cancel());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
#[inline]
pub fn global() -> &'static Timer {
    let timer = global_without_threads();
    // A refusal is reported when a timer is armed.
    let _ = timer.shared.start_workers();
    timer
}

/// As [`global`], but its threads wait for `Shared::start_workers`, or for a timer on its shards.
#[inline]
pub(crate) fn global_without_threads() -> &'static Timer {
    GLOBAL.cell().get().unwrap_or_else(build).timer()
}

#[cold]
fn build() -> &'static Engine {
    get_or_init(|| Engine::without_threads(Engine::builder(), Some(|| _ = build().launch())))
}

fn get_or_init(init: impl FnOnce() -> Engine) -> &'static Engine {
    extern "C" fn forget() {
        GLOBAL.forget();
    }
    static REGISTERED: Gauge = Gauge::new(0);
    os::fork::in_child_once(&REGISTERED, forget);
    GLOBAL.cell().get_or_init(init)
}

/// Makes `engine` the one behind [`global`] and the free functions.
///
/// ```
/// use std::time::Duration;
///
/// let engine = shardwheel::Engine::builder().tick(Duration::from_micros(100)).build()?;
/// shardwheel::set_global(engine)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the global engine has been used or set already. The error has the engine, still running.
pub fn set_global(engine: Engine) -> Result<(), SetGlobalError> {
    let mut offered = Some(engine);
    get_or_init(|| {
        offered
            .take()
            .unwrap_or_else(|| unreachable!("it is called once"))
    });
    offered.map_or(Ok(()), |refused| Err(SetGlobalError(refused)))
}

/// [`set_global`] came too late.
#[derive(Debug)]
pub struct SetGlobalError(Engine);

impl SetGlobalError {
    /// The engine that was refused.
    #[must_use]
    pub fn into_engine(self) -> Engine {
        self.0
    }
}

impl fmt::Display for SetGlobalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "the global timer engine is already set: call `set_global` before its first use",
        )
    }
}

impl Error for SetGlobalError {}
