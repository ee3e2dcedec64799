//! What a connection's requests and its task tell each other.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::task::{Wake, Waker};

use hyper::Version;
use parking_lot::{Mutex, MutexGuard};

/// One connection's requests. With HTTP/2 they run in tasks of their own, hence the mutex. No other
/// connection takes it.
#[derive(Default)]
pub(crate) struct Activity(Mutex<Shared>);

// No user code runs under the lock, so a panic leaves the counts whole.
impl RefUnwindSafe for Activity {}

#[derive(Default)]
struct Shared {
    requests: Requests,
    /// Once the connection is to close, this is asked whether an HTTP/1 response may be the last.
    may_be_last: Option<Box<dyn FnMut() -> bool + Send>>,
    /// The connection's task.
    task: Option<Waker>,
    /// The task is polling the connection, and will look at `requests` next, so it needs no wake.
    is_polling: bool,
}

/// What the connection's task sees of its requests.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Requests {
    /// How many [`Guard`]s there are.
    pub(crate) in_flight: usize,
    /// How many requests have no response yet.
    pub(crate) handlers: usize,
    /// How many HTTP/1 uploads are not known to have come whole.
    pub(crate) uploads: usize,
    /// Grows whenever a guard is dropped, so that a request between two looks is noticed.
    pub(crate) ended: u64,
    /// How many bytes of responses' bodies hyper has finished with.
    pub(crate) response_bytes: u64,
    /// How often this has been woken as a [`Waker`].
    pub(crate) wakes: u64,
    /// That of the latest request.
    pub(crate) version: Option<Version>,
    /// A response has said `Connection: close` on the task's behalf.
    pub(crate) has_announced: bool,
    /// An HTTP/2 request has had a body, which may outlast its response.
    pub(crate) has_had_upload: bool,
    /// A `CONNECT` has been accepted. hyper does not say when its tunnel ends.
    pub(crate) has_had_tunnel: bool,
    /// A body was dropped before its end, and no request has begun since.
    pub(crate) has_unread_body: bool,
    /// A body timed out, and no request has begun since.
    pub(crate) has_stalled_body: bool,
    /// How the service first failed. On HTTP/2, hyper only resets the stream.
    pub(crate) failure: Option<&'static str>,
}

impl Requests {
    pub(crate) fn is_http1(&self) -> bool {
        self.version
            .is_some_and(|version| version < Version::HTTP_2)
    }
}

impl Activity {
    /// The connection's task calls this before it polls the connection.
    #[inline]
    pub(crate) fn begin_poll(&self, task: &Waker) {
        let mut shared = self.0.lock();
        shared.is_polling = true;
        match &mut shared.task {
            Some(known) => known.clone_from(task),
            None => shared.task = Some(task.clone()),
        }
    }

    /// The requests as they are now. From now on, the task is woken when the last of them ends.
    #[inline]
    pub(crate) fn look(&self) -> Requests {
        let mut shared = self.0.lock();
        shared.is_polling = false;
        shared.requests
    }

    /// Makes the next HTTP/1 response that `may_be_last` allows say `Connection: close`, after which
    /// hyper ends the connection.
    pub(crate) fn announce_close(&self, may_be_last: impl FnMut() -> bool + Send + 'static) {
        let mut shared = self.0.lock();
        if shared.may_be_last.is_none() {
            shared.may_be_last = Some(Box::new(may_be_last));
        }
    }

    #[inline]
    pub(crate) fn begin_request(self: &Arc<Self>, version: Version, has_body: bool) -> Guard {
        let requests = &mut self.0.lock().requests;
        requests.in_flight += 1;
        requests.handlers += 1;
        requests.version = Some(version);
        requests.has_had_upload |= has_body && version >= Version::HTTP_2;
        requests.has_unread_body = false;
        requests.has_stalled_body = false;
        Guard {
            activity: Arc::clone(self),
            is_handler: true,
            is_upload: false,
            size: 0,
        }
    }

    /// A guard for a part of a request that has begun.
    pub(crate) fn guard(self: &Arc<Self>) -> Guard {
        self.0.lock().requests.in_flight += 1;
        Guard {
            activity: Arc::clone(self),
            is_handler: false,
            is_upload: false,
            size: 0,
        }
    }

    /// A guard for an HTTP/1 upload.
    #[cfg(feature = "serve")]
    pub(crate) fn upload_guard(self: &Arc<Self>) -> Guard {
        let requests = &mut self.0.lock().requests;
        requests.in_flight += 1;
        requests.uploads += 1;
        Guard {
            activity: Arc::clone(self),
            is_handler: false,
            is_upload: true,
            size: 0,
        }
    }
}

impl fmt::Debug for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = self.0.lock().requests;
        requests.fmt(f)
    }
}

/// Wakes the connection's task, once the lock is free.
fn wake_task(shared: MutexGuard<'_, Shared>) {
    let task = shared.task.clone();
    drop(shared);
    if let Some(task) = task {
        task.wake();
    }
}

/// For `IdleShutdown`, which cannot see the socket, a wake is the only sign that bytes have come.
impl Wake for Activity {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut shared = self.0.lock();
        shared.requests.wakes += 1;
        wake_task(shared);
    }
}

/// Keeps a request in flight. Its handler, its response's body and each chunk of that have one,
/// as does an HTTP/1 upload.
#[derive(Debug)]
pub(crate) struct Guard {
    activity: Arc<Activity>,
    /// Whether it is counted in [`Requests::handlers`].
    is_handler: bool,
    /// Whether it is counted in [`Requests::uploads`].
    is_upload: bool,
    /// The size of its chunk, which is added to [`Requests::response_bytes`].
    pub(crate) size: usize,
}

impl Guard {
    pub(crate) fn for_chunk(&self) -> Self {
        self.activity.guard()
    }

    /// Notes that the handler has answered, and says whether its response must announce the close.
    #[must_use]
    #[inline]
    pub(crate) fn respond(&mut self, is_upgrade: bool) -> bool {
        let mut shared = self.activity.0.lock();
        self.is_handler = false;
        shared.requests.handlers -= 1;
        shared.requests.has_had_tunnel |= is_upgrade;
        if is_upgrade || !shared.requests.is_http1() {
            return false;
        }
        // The rest of that body would be taken for the next request, so there can be none.
        if shared.requests.has_stalled_body {
            return true;
        }
        let is_last = shared
            .may_be_last
            .as_mut()
            .is_some_and(|may_be_last| may_be_last());
        shared.requests.has_announced |= is_last;
        is_last
    }

    /// That of the latest request.
    pub(crate) fn version(&self) -> Option<Version> {
        self.activity.0.lock().requests.version
    }

    pub(crate) fn note(&self, change: impl FnOnce(&mut Requests)) {
        change(&mut self.activity.0.lock().requests);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut shared = self.activity.0.lock();
        let requests = &mut shared.requests;
        requests.ended += 1;
        requests.response_bytes += self.size as u64;
        requests.in_flight -= 1;
        requests.handlers -= usize::from(self.is_handler);
        requests.uploads -= usize::from(self.is_upload);
        let was_last = requests.in_flight == 0 || (self.is_handler && requests.handlers == 0);
        if was_last && !shared.is_polling {
            wake_task(shared);
        }
    }
}
