//! Starting and joining the engine's threads.

use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::os::SignalGate;
use crate::raw::Shared;

/// Linux keeps this many bytes of a thread's name.
const NAME_LIMIT: usize = 15;
/// On Windows, how long a thread has to begin before it is taken to wait for the loader lock.
const BEGINS_WITHIN: Duration = Duration::from_secs(1);

pub(crate) type OnStart = Arc<dyn Fn() + Send + Sync>;

/// What every one of an engine's threads is started with.
#[derive(Clone)]
pub(crate) struct Spawner {
    pub(crate) shared: crate::sync::Arc<Shared>,
    /// The start of each thread's name.
    pub(crate) prefix: Arc<str>,
    pub(crate) on_start: Option<OnStart>,
    /// Opens to the mask of the thread that built the engine, which is the mask for user code.
    pub(crate) signals: SignalGate,
}

/// What a new thread has still to do before its first work.
pub(crate) struct Setup {
    spawner: Spawner,
    progress: Arc<Progress>,
}

/// How far a thread has got with starting.
struct Progress {
    spawned: Instant,
    /// Set when the thread begins to run.
    begun: OnceLock<()>,
    /// Set when the thread's [`Setup`] is finished or dropped.
    set_up: OnceLock<()>,
}

/// One of the engine's threads.
pub(crate) struct Thread {
    handle: JoinHandle<()>,
    progress: Arc<Progress>,
}

impl Spawner {
    /// Starts a thread that takes none of the process's signals, whatever this thread's mask is.
    pub(crate) fn spawn(
        &self,
        role: &str,
        body: impl FnOnce(Setup) + Send + 'static,
    ) -> io::Result<Thread> {
        let room = NAME_LIMIT.saturating_sub(role.len() + 1);
        let mut end = room.min(self.prefix.len());
        while !self.prefix.is_char_boundary(end) {
            end -= 1;
        }
        let name = format!("{}-{role}", &self.prefix[..end]);
        let progress = Arc::new(Progress {
            spawned: Instant::now(),
            begun: OnceLock::new(),
            set_up: OnceLock::new(),
        });
        let setup = Setup {
            spawner: self.clone(),
            progress: Arc::clone(&progress),
        };
        // A thread is born with its parent's mask. Blocking signals later would leave a gap.
        let signals = SignalGate::closed();
        let handle = thread::Builder::new().name(name).spawn(move || {
            setup.spawner.shared.mark_engine_thread();
            setup.progress.begun.get_or_init(|| ());
            body(setup);
        });
        signals.open();
        Ok(Thread {
            handle: handle?,
            progress,
        })
    }
}

impl Setup {
    /// Runs the user's start hook, if there is one, through `contain`, which must catch its panic.
    /// Returns this thread's signal gate.
    pub(crate) fn finish(self, contain: impl FnOnce(&dyn Fn())) -> SignalGate {
        let spawner = &self.spawner;
        if let Some(hook) = &spawner.on_start {
            spawner.signals.open();
            contain(&**hook);
            spawner.signals.close();
        }
        spawner.signals.clone()
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        self.progress.set_up.get_or_init(|| ());
    }
}

impl Progress {
    /// Windows runs a thread-local's destructor under the loader lock, and no other thread can
    /// begin or exit until it returns. Nothing tells whether the caller is in such a destructor, so a
    /// thread that is slow to begin is taken to be waiting for that lock.
    fn is_held_back(&self) -> bool {
        cfg!(windows) && self.begun.get().is_none() && self.spawned.elapsed() > BEGINS_WITHIN
    }
}

impl Thread {
    pub(crate) fn is_current(&self) -> bool {
        self.handle.thread().id() == thread::current().id()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }

    /// Waits until the thread's [`Setup`] is finished.
    pub(crate) fn wait_until_set_up(&self) {
        let progress = &self.progress;
        poll_until(None, || {
            progress.set_up.get().is_some() || progress.is_held_back()
        });
    }

    /// Waits for the thread to end, unless it is the caller or `deadline` comes first.
    pub(crate) fn join(self, deadline: Option<Instant>) {
        if self.is_current() {
            return;
        }
        if deadline.is_some() || cfg!(windows) {
            // Joining would also wait, with no bound, for the destructors of its thread-locals,
            // and on Windows for the loader lock.
            poll_until(deadline, || {
                self.is_finished() || self.progress.is_held_back()
            });
        } else {
            // The panic hook has reported any panic of the thread's own.
            let _ = self.handle.join();
        }
    }
}

/// Waits until `done`, or returns false at `deadline`. Only starting and shutdown wait like this.
pub(super) fn poll_until(deadline: Option<Instant>, done: impl Fn() -> bool) -> bool {
    let mut pause = Duration::from_micros(50);
    while !done() {
        let left = match deadline {
            Some(deadline) => deadline.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        };
        if left.is_zero() {
            return false;
        }
        thread::sleep(pause.min(left));
        pause = Duration::from_millis(5).min(2 * pause);
    }
    true
}
