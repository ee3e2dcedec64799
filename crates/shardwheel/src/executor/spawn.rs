//! Starting and joining the engine's threads.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::os;

/// Linux keeps this many bytes of a thread's name.
const NAME_LIMIT: usize = 15;

pub(crate) type OnStart = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Spawner {
    pub(crate) prefix: Arc<str>,
    pub(crate) on_start: Option<OnStart>,
    /// The cores that the process may use, if known.
    pub(crate) allowed: Arc<[usize]>,
    pub(crate) short_slices: bool,
}

impl Spawner {
    /// Starts a thread that may use every allowed core, whatever this one may. `body` is given the
    /// user's start hook to call.
    pub(crate) fn spawn(
        &self,
        role: &str,
        body: impl FnOnce(&dyn Fn()) + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let cut = self
            .prefix
            .floor_char_boundary(NAME_LIMIT.saturating_sub(role.len() + 1));
        let Self {
            on_start,
            allowed,
            short_slices,
            ..
        } = self.clone();
        thread::Builder::new()
            .name(format!("{}-{role}", &self.prefix[..cut]))
            .spawn(move || {
                os::unpin(&allowed);
                body(&|| {
                    on_start.iter().for_each(|hook| hook());
                    // After this, only a privileged thread could change its scheduling policy.
                    if short_slices {
                        os::shorten_slice();
                    }
                });
            })
    }
}

/// Waits until `done`, or until `deadline`. Only shutdown waits like this.
pub(super) fn poll_until(deadline: Option<Instant>, done: impl Fn() -> bool) -> bool {
    let mut pause = Duration::from_micros(50);
    while !done() {
        let left = deadline.map_or(pause, |it| it.saturating_duration_since(Instant::now()));
        if left.is_zero() {
            return false;
        }
        thread::sleep(pause.min(left));
        pause = Duration::from_millis(5).min(2 * pause);
    }
    true
}

/// Waits for a thread to end, unless it is this one or `deadline` comes first.
pub(crate) fn join(thread: JoinHandle<()>, deadline: Option<Instant>) {
    if thread.thread().id() == thread::current().id() {
        return;
    }
    if deadline.is_some() {
        // Joining would also wait, with no bound, for the destructors of its thread-locals.
        poll_until(deadline, || thread.is_finished());
    } else {
        // The panic hook has reported any panic of the thread's own.
        let _ = thread.join();
    }
}
