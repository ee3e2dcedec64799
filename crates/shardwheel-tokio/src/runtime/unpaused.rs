//! Takes the place of `paused.rs` without the `test-util` feature. All of it compiles to nothing.

use std::sync::Arc;
use std::task::{Context, Waker};

use shardwheel::Timer;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::Runtime;

pub(super) struct Pausable;

impl Pausable {
    pub(super) fn new(_: &Handle) -> Self {
        Self
    }

    pub(super) fn real_clock(&self) -> Clock {
        Clock
    }
}

#[inline]
pub(super) fn timer(runtime: &Runtime) -> Option<&Timer> {
    let Pausable = runtime.pausable;
    None
}

pub(super) struct Clock;

impl Clock {
    pub(super) fn is_tokios(&self) -> bool {
        false
    }

    pub(super) fn free_memory(&mut self) {}

    pub(super) fn wait_without_tokio(
        &mut self,
        _: Option<std::time::Instant>,
        _: &Waker,
    ) -> Option<bool> {
        None
    }
}

#[derive(Default)]
pub(crate) struct PauseWatch(());

impl PauseWatch {
    #[inline]
    pub(super) fn new(_: &Arc<Runtime>) -> Self {
        Self(())
    }

    #[inline]
    pub(crate) fn take_timer(&mut self, _is_polling: bool) -> Option<Timer> {
        None
    }

    #[inline]
    pub(crate) fn wake_at(&mut self, _: &mut Context<'_>, _: impl FnOnce() -> Instant) {}

    #[inline]
    pub(crate) fn reset(&mut self, _: Instant) {}

    #[inline]
    pub(crate) fn is_elapsed(&self) -> Option<bool> {
        None
    }
}
