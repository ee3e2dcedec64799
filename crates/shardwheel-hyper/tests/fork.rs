//! The only test in its process, so that no other thread holds a lock at the `fork`.
#![cfg(unix)]

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use hyper::rt::Timer;
use shardwheel_hyper::HyperTimer;
use shardwheel_tower::Timeout;
use tower::{BoxError, ServiceExt, service_fn};

#[test]
fn defaults_that_were_made_before_a_fork_work_in_the_child() {
    let (timer, limit) = (HyperTimer::default(), Duration::from_millis(1));
    let service = Timeout::new(service_fn(|()| pending::<Result<(), BoxError>>()), limit);
    let both = async || {
        timer.sleep(limit).await;
        let error = service.clone().oneshot(()).await.unwrap_err();
        assert!(error.is::<tower::timeout::error::Elapsed>());
    };
    let with_and_without_tokio = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().build().unwrap().block_on(both());
        futures::executor::block_on(both());
    };

    // SAFETY: the only other thread is the harness's, which is waiting and holds no lock.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "{}", std::io::Error::last_os_error());
    if pid == 0 {
        // SAFETY: it has no preconditions. The signal ends a child that hangs.
        unsafe { libc::alarm(60) };
        let outcome = catch_unwind(AssertUnwindSafe(with_and_without_tokio));
        // SAFETY: it has no preconditions, and keeps the child from returning to the harness.
        unsafe { libc::_exit(outcome.is_err().into()) };
    }
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    assert_eq!(unsafe { libc::waitpid(pid, &raw mut status, 0) }, pid);
    assert_eq!(status, 0, "the child's timers failed");
}
