//! The only test in its process, so that no other thread holds a lock at the `fork`.
#![cfg(unix)]

#[allow(dead_code, reason = "the other tests use the rest")]
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use shardwheel_tokio::time::{Duration, Instant, sleep_until};

/// Its waker equals its own clones, as a task's does. `Waker::noop` need not.
struct Task;

impl Wake for Task {
    fn wake(self: Arc<Self>) {}
}

#[test]
fn an_inherited_sleep_that_was_put_off_goes_on_in_the_child() {
    let runtime = support::multi_thread(1);
    let _entered = runtime.enter();
    let waker = Waker::from(Arc::new(Task));
    let mut cx = Context::from_waker(&waker);
    let deadline = Instant::now() + Duration::from_secs(3600);
    let mut sleep = pin!(sleep_until(deadline));
    for seconds in [1, 2] {
        assert!(sleep.as_mut().poll(&mut cx).is_pending());
        sleep
            .as_mut()
            .reset(deadline + Duration::from_secs(seconds));
    }

    // SAFETY: the child only polls and exits, and the other threads hold no lock that it takes.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "{}", std::io::Error::last_os_error());
    if pid == 0 {
        // SAFETY: it has no preconditions. The signal ends a child that hangs.
        unsafe { libc::alarm(60) };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            assert!(sleep.as_mut().poll(&mut cx).is_pending());
            let soon = Instant::now() + Duration::from_millis(5);
            sleep.as_mut().reset(soon);
            futures::executor::block_on(sleep);
            assert!(Instant::now() >= soon);
        }));
        // SAFETY: it has no preconditions, and keeps the child from returning to the harness.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    assert_eq!(unsafe { libc::waitpid(pid, &raw mut status, 0) }, pid);
    assert_eq!(status, 0, "the child's sleep did not complete");
}
