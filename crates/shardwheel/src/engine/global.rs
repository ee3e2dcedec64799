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
/// If the system limits threads, the engine goes on with the workers that it gets. With none, it
/// refuses timers as [`NoThread`](crate::ScheduleErrorKind::NoThread), and each new timer tries
/// again to start them.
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
    // If the system refuses the threads, the caller gets that error when it arms a timer.
    let _ = timer.shared.start_workers();
    timer
}

/// As [`global`], but starts no thread. The threads start at `Shared::start_workers`, or when a
/// timer is armed on one of the engine's own shards.
#[inline]
pub(crate) fn global_without_threads() -> &'static Timer {
    GLOBAL.cell().get().unwrap_or_else(build).timer()
}

#[cold]
fn build() -> &'static Engine {
    get_or_init(|| Engine::without_threads(Engine::builder(), Some(start_threads)))
}

fn start_threads() {
    // `launch` also records its error in the engine's routes, where callers find it.
    let _ = build().launch();
}

fn get_or_init(init: impl FnOnce() -> Engine) -> &'static Engine {
    // The child of a `fork` has none of the engine's threads, so it must build its own engine.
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
    // The closure runs only if there is no global engine yet. So an engine that is still in
    // `offered` afterwards has been refused.
    let mut offered = Some(engine);
    get_or_init(|| match offered.take() {
        Some(engine) => engine,
        None => unreachable!("the closure is called at most once"),
    });
    match offered {
        None => Ok(()),
        Some(refused) => Err(SetGlobalError(refused)),
    }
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
