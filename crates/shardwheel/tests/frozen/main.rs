//! Promise 4: a thread that stops in mid-call holds up nobody else. A whole process that stops
//! loses nothing.

#![cfg(target_os = "linux")]

mod calls;
mod freezer;
// It takes a backtrace in a signal handler, which musl cannot unwind.
#[cfg(target_env = "gnu")]
mod on_tokio;
mod process;
#[allow(
    dead_code,
    unused_imports,
    reason = "the `promises` tests use the rest"
)]
#[path = "../support/mod.rs"]
mod support;
