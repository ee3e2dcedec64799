//! The errors that belong to no one layer.

use std::error::Error;
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fmt, io};

use sync_wrapper::SyncWrapper;

/// Why an engine could not be built: a setting out of range, or a thread that would not start.
///
/// For a setting, the message names it, its value and its valid range. For a thread, the message
/// names the thread, and [`Error::source`] is the system's [`io::Error`], which says why.
#[derive(Debug)]
pub struct BuildError {
    message: String,
    source: Option<io::Error>,
}

impl BuildError {
    pub(crate) fn setting(name: &str, value: impl fmt::Debug, valid: impl fmt::Display) -> Self {
        Self {
            message: format!("invalid `{name}` of {value:?}: {valid}"),
            source: None,
        }
    }

    pub(crate) fn spawn(role: impl fmt::Display, source: io::Error) -> Self {
        Self {
            message: format!("could not spawn the engine's {role} thread"),
            source: Some(source),
        }
    }
}

/// Checks that the setting `name` is in `range`, which `text` describes.
pub(crate) fn within<T: PartialOrd + fmt::Debug>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
    text: &str,
) -> Result<(), BuildError> {
    if range.contains(&value) {
        return Ok(());
    }
    let valid = format!("it must be from {text}");
    Err(BuildError::setting(name, value, valid))
}

/// Checks the length of a tick. An entry has room for a hundred years of ticks only if they are a
/// microsecond or longer.
pub(crate) fn check_tick(tick: Duration) -> Result<(), BuildError> {
    let ticks = Duration::from_micros(1)..=Duration::from_secs(3600);
    within("tick", tick, ticks, "1µs to 1h")
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for BuildError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_ref().map(|source| source as _)
    }
}

/// Why a task was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScheduleErrorKind {
    /// The engine or the timer's async runtime has shut down, or the engine's threads stayed in the
    /// parent of a `fork`.
    ShutDown,
    /// The engine holds `max_pending` tasks already.
    Full,
    /// The [`Repeat`](crate::Repeat) has a zero period or zero `times`.
    InvalidRepeat,
    /// The system refuses the [`global`](crate::global) engine its threads. A later call tries
    /// again.
    NoThread,
}

impl fmt::Display for ScheduleErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ShutDown => "the timer engine has shut down",
            Self::Full => "the timer engine is full",
            Self::InvalidRepeat => "the repeat is invalid",
            Self::NoThread => "the timer engine could not spawn a thread",
        })
    }
}

impl Error for ScheduleErrorKind {}

/// A [`ScheduleErrorKind`], with the details that the message gives.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    Stopped(ShutDown),
    Full { max_pending: usize },
    InvalidRepeat(&'static str),
}

/// A refused task, and the reason.
///
/// It is `Sync` even if the task is not, so `?` can turn it into a boxed error. It converts to an
/// [`io::Error`] too.
pub struct ScheduleError<F> {
    refusal: Refusal,
    task: SyncWrapper<F>,
}

impl<F> ScheduleError<F> {
    pub(crate) fn new(refusal: Refusal, task: F) -> Self {
        Self {
            refusal,
            task: SyncWrapper::new(task),
        }
    }

    /// Why the task was refused.
    #[must_use]
    pub fn kind(&self) -> ScheduleErrorKind {
        match self.refusal {
            Refusal::Stopped(ShutDown(Cause::NoThread { .. })) => ScheduleErrorKind::NoThread,
            Refusal::Stopped(_) => ScheduleErrorKind::ShutDown,
            Refusal::Full { .. } => ScheduleErrorKind::Full,
            Refusal::InvalidRepeat(_) => ScheduleErrorKind::InvalidRepeat,
        }
    }

    /// The task, which has not run.
    #[must_use]
    pub fn into_task(self) -> F {
        self.task.into_inner()
    }
}

impl<F> fmt::Debug for ScheduleError<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScheduleError")
            .field("kind", &self.kind())
            .field("message", &self.to_string())
            .finish_non_exhaustive()
    }
}

impl<F> fmt::Display for ScheduleError<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind();
        match self.refusal {
            Refusal::Stopped(cause) => cause.fmt(f),
            Refusal::Full { max_pending } => write!(f, "{kind}: `max_pending` is {max_pending}"),
            Refusal::InvalidRepeat(fault) => write!(f, "{kind}: {fault}"),
        }
    }
}

impl<F> Error for ScheduleError<F> {}

impl<F> From<ScheduleError<F>> for io::Error {
    /// Drops the task, and keeps the reason as a `ScheduleError<()>`.
    ///
    /// A full engine is [`QuotaExceeded`](io::ErrorKind::QuotaExceeded), an invalid repeat
    /// [`InvalidInput`](io::ErrorKind::InvalidInput), and the rest [`Other`](io::ErrorKind::Other).
    fn from(error: ScheduleError<F>) -> Self {
        let kind = match error.kind() {
            ScheduleErrorKind::Full => io::ErrorKind::QuotaExceeded,
            ScheduleErrorKind::InvalidRepeat => io::ErrorKind::InvalidInput,
            ScheduleErrorKind::ShutDown | ScheduleErrorKind::NoThread => io::ErrorKind::Other,
        };
        Self::new(kind, ScheduleError::new(error.refusal, ()))
    }
}

/// The engine has shut down or has no threads, so a [`Sleep`](crate::Sleep) cannot complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShutDown(pub(crate) Cause);

/// Why a timer does not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The engine was shut down or dropped.
    Shutdown,
    /// This is the child of a `fork`, and the engine's threads stayed in the parent.
    Fork,
    /// The async runtime that hosted the port has gone.
    Runtime,
    /// The system refuses the global engine its threads. This cause may pass.
    NoThread { os_error: i32 },
}

impl fmt::Display for ShutDown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Cause::Shutdown => {
                f.write_str("the timer engine has shut down, and no timer fires after shutdown")
            }
            Cause::Runtime => {
                f.write_str("the timer's runtime has shut down, and its tasks end with it")
            }
            Cause::Fork => f.write_str(
                "the timer engine is shut down in this process: its threads did not survive a \
                 fork; build a new engine in the child",
            ),
            Cause::NoThread { os_error } => {
                let error = io::Error::from_raw_os_error(os_error);
                write!(
                    f,
                    "the global timer engine could not spawn a thread: {error}"
                )
            }
        }
    }
}

impl Error for ShutDown {}

/// A [`Timeout`](crate::Timeout)'s deadline came before its future finished.
///
/// It converts to an [`io::Error`] of kind [`TimedOut`](io::ErrorKind::TimedOut).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed(pub(crate) ());

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the deadline has elapsed")
    }
}

impl Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(io::ErrorKind::TimedOut, elapsed)
    }
}
