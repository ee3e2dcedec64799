//! Saying which limit ran out.

use std::error::Error;
use std::fmt;
use std::time::Duration;

/// A limit ran out. Its message says which.
///
/// A [`TimeoutBody`](super::TimeoutBody) fails with it, boxed. hyper and axum wrap a body's error,
/// so look for it along [`Error::source`]. A response that a [`Timeout`](super::Timeout) made has
/// it as an extension, which tells that response from the service's own.
///
/// ```
/// use std::error::Error;
/// use shardwheel_tower::http::TimeoutError;
///
/// fn is_timeout(error: &(dyn Error + 'static)) -> bool {
///     error.is::<TimeoutError>() || error.source().is_some_and(is_timeout)
/// }
/// # assert!(!is_timeout(&std::fmt::Error));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeoutError(pub(super) Limit);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Limit {
    Response(Duration),
    Frame(Duration),
    Total(Duration),
}

impl fmt::Display for TimeoutError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Limit::Response(limit) => write!(f, "no response came within {limit:?}"),
            Limit::Frame(limit) => write!(f, "the body's next frame did not come within {limit:?}"),
            Limit::Total(limit) => write!(f, "the body did not end within {limit:?}"),
        }
    }
}

impl Error for TimeoutError {}
