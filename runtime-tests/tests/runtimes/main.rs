//! The futures under compio, monoio and smol.
//!
//! They are a package apart so that the library's sanitizer and cross builds need none of these runtimes.

mod cases;
#[cfg(target_os = "linux")]
mod on_compio;
#[cfg(target_os = "linux")]
mod on_monoio;
mod on_smol;
#[cfg(unix)]
mod port;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// Runs `test` on a thread of its own, and fails if a lost wake-up leaves it waiting.
fn bounded(test: impl FnOnce() + Send + 'static) {
    let (done, wait) = mpsc::channel();
    thread::spawn(move || {
        test();
        done.send(())
    });
    let outcome = wait.recv_timeout(Duration::from_secs(60));
    outcome.expect("the test neither hangs nor panics");
}
