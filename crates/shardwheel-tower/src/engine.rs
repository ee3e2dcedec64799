//! Which engine a layer uses.

use std::time::Duration;

use shardwheel::{TimeoutSleep, Timer};

/// `None` is the global engine. It then starts only when a request needs it, and servers that clone
/// a service per request share no reference count.
#[derive(Clone, Debug)]
pub(crate) struct EngineChoice(Option<Timer>);

impl EngineChoice {
    pub(crate) const GLOBAL: Self = Self(None);

    #[inline]
    pub(crate) fn sleep(&self, limit: Duration) -> TimeoutSleep {
        let timer = self.0.as_ref().unwrap_or_else(|| shardwheel::global());
        TimeoutSleep::after(timer, limit)
    }
}

impl From<Timer> for EngineChoice {
    fn from(timer: Timer) -> Self {
        Self(Some(timer))
    }
}
