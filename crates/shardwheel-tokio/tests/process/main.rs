//! What only the whole process shows: panics that reach the hook, descriptors, and the global
//! engine's counts. So these tests take turns. They must pass with and without `test-util`.

mod leaks;
mod panics;
mod stats;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::panic;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, Once, PoisonError};

/// Runs `test` while no other runs. It fails if it hangs, or if any thread panics meanwhile: a
/// panic that is caught still ends a program that was built with `panic = "abort"`.
fn in_turn(test: fn()) {
    static TURN: Mutex<()> = Mutex::new(());
    static HOOK: Once = Once::new();
    static PANICS: AtomicUsize = AtomicUsize::new(0);

    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICS.fetch_add(1, SeqCst);
            print(info);
        }));
    });
    let before = PANICS.load(SeqCst);
    support::bounded(test);
    assert_eq!(PANICS.load(SeqCst) - before, 0, "panics reached the hook");
}
