//! Takes the place of `paused.rs` without the `test-util` feature. A timer pays nothing for it.

use std::sync::Arc;
use std::task::{Context, Waker};

use shardwheel::Timer;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::Instant;

use super::{Runtime, keeps_real_time};

pub(super) struct Pausable;

impl Pausable {
    /// A test that expects its clock to jump would otherwise seem to hang.
    #[track_caller]
    pub(super) fn new(runtime: &Handle) -> Self {
        let can_pause = runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
        // A system clock that steps back for an instant must not bring a server down, so ask twice.
        assert!(
            !can_pause || keeps_real_time() || keeps_real_time(),
            "this runtime's clock has been paused: turn on the `test-util` feature of \
             `shardwheel-tokio`, in `[dev-dependencies]`, for its timers to follow"
        );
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
    pub(super) fn tokios_origin(&self) -> Option<Instant> {
        None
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
    pub(super) fn new(_: &Arc<Runtime>, _is_paused: bool) -> Self {
        Self(())
    }

    #[inline]
    pub(crate) fn can_pause(&self) -> bool {
        false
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
