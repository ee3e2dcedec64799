//! The process's first timer is what probes tokio, so this test has a process of its own.
#![cfg(target_os = "linux")]

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

struct SleepOnDrop(Runtime, mpsc::Sender<()>);

impl Drop for SleepOnDrop {
    fn drop(&mut self) {
        let nap = async { shardwheel_tokio::time::sleep(Duration::from_millis(1)).await };
        self.0.block_on(nap);
        self.1.send(()).unwrap();
    }
}

thread_local! {
    static LAST_WORDS: std::cell::OnceCell<SleepOnDrop> = const { std::cell::OnceCell::new() };
}

/// Thread-locals are destroyed last first, so that of `LocalSet` has gone, and the runtime's has not.
#[test]

fn the_first_timer_is_made_in_a_thread_locals_destructor() {
    let (sender, slept) = mpsc::channel();
    thread::spawn(move || {
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {});
        LAST_WORDS.with(|last| _ = last.set(SleepOnDrop(runtime, sender)));
        drop(LocalSet::new().enter());
    });
    slept.recv_timeout(Duration::from_secs(60)).unwrap();
}
