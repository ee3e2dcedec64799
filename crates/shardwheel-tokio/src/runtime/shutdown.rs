//! Hearing of a runtime's shutdown, for which tokio has no hook.
//!
//! Shutdown drops every task, and then rings every sleep, however far off it is. A sleep is the
//! better sign, since it leaves no task in the runtime's metrics. But a paused clock would jump to
//! that sleep, and tokio's per-worker timer has none to offer. There a task waits instead.

use std::future::pending;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use tokio::runtime::Handle;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep};

use super::host::FAR_OFF;
use super::probe;

/// Drops `guard` when the current runtime shuts down, or at once if it has shut down already.
pub(super) fn drop_at_shutdown(
    handle: &Handle,
    may_use_sleep: bool,
    guard: impl Send + Sync + 'static,
) {
    if !may_use_sleep {
        handle.spawn(async move {
            let _guard = guard;
            pending::<()>().await;
        });
        return;
    }
    let watch = Arc::new(Watch {
        sleep: Mutex::new(Box::pin(sleep(FAR_OFF))),
        _guard: guard,
    });
    // Only on the runtime's own threads is a poll sure not to meet the shutdown half-way.
    if probe::is_worker_of(handle.id()) {
        watch.wake();
    } else {
        handle.spawn(async move { watch.wake() });
    }
}

/// A sleep that is its own waker, and that nothing else keeps alive. So it is dropped when the sleep
/// rings and is not set again.
struct Watch<G> {
    sleep: Mutex<Pin<Box<Sleep>>>,
    _guard: G,
}

impl<G: Send + Sync + 'static> Wake for Watch<G> {
    fn wake(self: Arc<Self>) {
        // A ring during the poll below comes here again. Only shutdown rings so soon.
        let Ok(mut sleep) = self.sleep.try_lock() else {
            return;
        };
        // After the shutdown this elapses at once. Otherwise it waits for another `FAR_OFF`.
        sleep.as_mut().reset(Instant::now() + FAR_OFF);
        if !sleep.is_elapsed() {
            let waker = Waker::from(Arc::clone(&self));
            let _ = pin!(unconstrained(sleep.as_mut())).poll(&mut Context::from_waker(&waker));
        }
    }
}
