//! Ties timers to a tokio runtime. Each runtime gets one [`HostedPort`], on first use.
//!
//! | file | job |
//! |---|---|
//! | this one | opening each runtime's port, and finding it again |
//! | `placement` | which port a sleep is made on, and when it moves to another |
//! | `sites` | the lines of the program that may guess their runtime |
//! | `host` | running a port from one of tokio's sleeps |
//! | `shutdown` | hearing that a runtime has shut down |
//! | `probe` | what tokio has no call for |

mod host;
mod placement;
mod probe;
mod shutdown;
mod sites;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use shardwheel::host::HostedPort;
use tokio::runtime::{Handle, Id};

use host::TokioHost;
pub(crate) use placement::{deadline_after, deadline_at, timer, try_with_timer, with_timer};
pub(crate) use probe::HAS_TEST_UTIL;

/// The port of every runtime that has one. A thread takes the lock only when it changes runtime.
static PORTS: LazyLock<Mutex<HashMap<Id, Arc<HostedPort>>>> = LazyLock::new(Mutex::default);

/// No user code runs under this crate's locks, so a poisoned lock still guards sound data.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The port of the runtime `id`, if it has one that is running.
fn find(id: Id) -> Option<Arc<HostedPort>> {
    let port = lock(&PORTS).get(&id).cloned();
    // In the child of a `fork`, the parent's ports are still listed.
    port.filter(|port| !port.has_stopped())
}

/// Opens a port on the current runtime, whose handle is given.
///
/// # Panics
/// With tokio's advice, if the runtime has no time driver.
#[cold]
#[track_caller]
fn open(handle: &Handle) -> Arc<HostedPort> {
    let id = handle.id();
    let (host, settings) = TokioHost::new(handle);
    let port = Arc::new(HostedPort::open(host, settings).expect("tokio's settings are in range"));

    let mut ports = lock(&PORTS);
    if let Some(earlier) = ports.get(&id).filter(|earlier| !earlier.has_stopped()) {
        // Another thread has opened one meanwhile.
        return Arc::clone(earlier);
    }
    // This replaces a port only in the child of a `fork`, or one that is being stopped. The old port
    // is dropped after the lock is released.
    let _replaced = ports.insert(id, Arc::clone(&port));
    drop(ports);

    let listing = Listing {
        id,
        port: Arc::clone(&port),
    };
    shutdown::drop_at_shutdown(handle, settings.has_alarm && !settings.can_pause, listing);
    port
}

/// A port's place in [`PORTS`]. Dropping it stops the port.
struct Listing {
    id: Id,
    port: Arc<HostedPort>,
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.port.stop();
        let mut ports = lock(&PORTS);
        if ports
            .get(&self.id)
            .is_some_and(|listed| Arc::ptr_eq(listed, &self.port))
        {
            ports.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;

    use super::*;

    #[test]
    fn a_runtime_is_listed_until_it_shuts_down() {
        for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            let runtime = builder.enable_time().build().unwrap();
            let id = runtime.handle().id();
            runtime.block_on(async { drop(crate::timer()) });
            assert!(find(id).is_some());
            drop(runtime);
            assert!(!lock(&PORTS).contains_key(&id));
        }
    }
}
