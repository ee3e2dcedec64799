//! A connection's one state, which says who it is waiting for, and what is due next because of that.
//!
//! | [`Wait`] | waiting for | limit |
//! |---|---|---|
//! | `Head` | the peer, to finish a handshake or a head | `header` |
//! | `Request` | the peer, to begin a request | `idle` |
//! | `Window` | the peer, to open an HTTP/2 window, with nothing else moving | `write` |
//! | `App` | a handler, a stream or a WebSocket | none |
//! | `HangUp` | the peer, to close its end after ours | a short linger |
//!
//! [`State::next`] is a pure function. `serve` and `IdleShutdown` both feed it what they can see,
//! sleep on one [`Alarm`], and carry out its steps. `serve` has two more waits, which can overlap
//! any of these: each request's body times its own, and `serve::delivery` that of the socket's bytes.
#![cfg_attr(not(feature = "serve"), allow(dead_code))]

mod activity;
mod alarm;

use std::time::{Duration, Instant};

pub(crate) use activity::{Activity, Guard, Requests};
pub(crate) use alarm::Alarm;

/// How long a connection that is to close soon waits for a request that may be on its way.
const GRACE: Duration = Duration::from_secs(1);
/// How long after the first `GOAWAY` an HTTP/2 peer has to send the requests that it had queued.
const GO_AWAY_GRACE: Duration = Duration::from_millis(500);
/// How long a socket is read after its last response. Closing it with bytes unread, or still coming,
/// sends a reset, which can destroy that response (RFC 9112, 9.6).
const LINGER: Duration = Duration::from_millis(500);
/// A client whose upload was refused may read nothing until it has sent it all. So its socket is
/// read until it has been quiet for this long, up to [`MAX_UPLOAD_LINGER`].
const UPLOAD_LINGER: Duration = Duration::from_secs(2);
const MAX_UPLOAD_LINGER: Duration = Duration::from_secs(30);

/// An HTTP/2 peer sends window updates as it reads, and fails if they meet a closed socket. One with
/// less than a frame to read takes it in one piece.
pub(crate) const FRAME_SIZE: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) header: Duration,
    pub(crate) body: Duration,
    pub(crate) idle: Duration,
    pub(crate) write: Duration,
    pub(crate) age: Duration,
    pub(crate) drain: Duration,
}

impl Limits {
    pub(crate) const NONE: Self = Self {
        header: Duration::MAX,
        body: Duration::MAX,
        idle: Duration::MAX,
        write: Duration::MAX,
        age: Duration::MAX,
        drain: Duration::MAX,
    };
}

/// Who a connection is waiting for. The [module](self) has the table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wait {
    Head,
    Request,
    Window,
    App,
    HangUp(Linger),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Linger {
    /// The peer has had its time already.
    None,
    Brief,
    /// The peer is probably still sending a request that has been answered.
    Upload,
}

/// What to do when a deadline comes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// Announce the close, because of the connection's age.
    Retire,
    /// Begin the graceful shutdown.
    Close,
    /// Have hyper finish the graceful shutdown that a `GOAWAY` began.
    RefuseStreams,
    /// Stop waiting for a request, or for a peer that ignores the graceful shutdown.
    GiveUp,
    /// End the linger.
    Release,
    HeaderTimeout,
    WriteTimeout,
    DrainTimeout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Due {
    pub(crate) at: Instant,
    pub(crate) step: Step,
}

impl Due {
    /// `None` if the time is too far off for an `Instant`, which means never.
    fn after(start: Instant, limit: Duration, step: Step) -> Option<Self> {
        let at = start.checked_add(limit)?;
        Some(Self { at, step })
    }

    /// `first` wins a tie.
    fn earlier(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (first, second) {
            (Some(first), Some(second)) if second.at < first.at => Some(second),
            _ => first.or(second),
        }
    }
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) limits: Limits,
    pub(crate) wait: Wait,
    /// When the wait began.
    pub(crate) since: Instant,
    /// When a byte last came during a wait for a head or for the hang-up.
    pub(crate) heard: Option<Instant>,
    /// When the connection was accepted, until [`Step::Retire`] has been taken.
    pub(crate) born: Option<Instant>,
    /// When the graceful shutdown began.
    pub(crate) closed: Option<Instant>,
    /// When the first `GOAWAY` was sent, until [`Step::RefuseStreams`] has been taken.
    pub(crate) gone_away: Option<Instant>,
    /// From when on a peer with nothing in flight has only the [`GRACE`].
    pub(crate) hurried: Option<Instant>,
    /// When the server's shutdown began.
    pub(crate) stopped: Option<Instant>,
}

impl State {
    pub(crate) fn new(limits: Limits, wait: Wait, now: Instant) -> Self {
        Self {
            limits,
            wait,
            since: now,
            heard: None,
            born: Some(now),
            closed: None,
            gone_away: None,
            hurried: None,
            stopped: None,
        }
    }

    /// Begins a wait, or begins the same one again because the peer has made progress.
    pub(crate) fn begin(&mut self, wait: Wait, now: Instant) {
        self.wait = wait;
        self.since = now;
        self.heard = None;
    }

    /// The next deadline, if there is one.
    pub(crate) fn next(&self) -> Option<Due> {
        let mut next = Due::earlier(self.limit_of_wait(), self.end_of_grace());
        if let Some(born) = self.born {
            next = Due::earlier(next, Due::after(born, self.limits.age, Step::Retire));
        }
        if let Some(gone_away) = self.gone_away {
            let refusal = Due::after(gone_away, GO_AWAY_GRACE, Step::RefuseStreams);
            next = Due::earlier(next, refusal);
        }
        if let Some(stopped) = self.stopped {
            let drained = Due::after(stopped, self.limits.drain, Step::DrainTimeout);
            next = Due::earlier(next, drained);
        }
        next
    }

    fn limit_of_wait(&self) -> Option<Due> {
        let Self { limits, since, .. } = *self;
        match self.wait {
            Wait::Head => Due::after(since, limits.header, Step::HeaderTimeout),
            Wait::Request => match self.closed {
                None => Due::after(since, limits.idle, Step::Close),
                Some(closed) => Due::after(since.max(closed), limits.idle, Step::GiveUp),
            },
            Wait::Window => Due::after(since, limits.write, Step::WriteTimeout),
            Wait::App => None,
            Wait::HangUp(Linger::None) => Due::after(since, Duration::ZERO, Step::Release),
            Wait::HangUp(Linger::Brief) => Due::after(since, LINGER, Step::Release),
            Wait::HangUp(Linger::Upload) => {
                let quiet = match self.stopped {
                    None => UPLOAD_LINGER,
                    Some(_) => LINGER,
                };
                Due::earlier(
                    Due::after(self.heard.unwrap_or(since), quiet, Step::Release),
                    Due::after(since, MAX_UPLOAD_LINGER, Step::Release),
                )
            }
        }
    }

    fn end_of_grace(&self) -> Option<Due> {
        let hurried = self.hurried?;
        match self.wait {
            // A head that keeps coming is a request in flight.
            Wait::Head => {
                let heard = self.heard.unwrap_or(hurried);
                Due::after(heard.max(hurried), GRACE, Step::GiveUp)
            }
            Wait::Request => {
                let step = match self.closed {
                    None => Step::Close,
                    Some(_) => Step::GiveUp,
                };
                Due::after(self.since.max(hurried), GRACE, step)
            }
            Wait::Window | Wait::App | Wait::HangUp(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn waiting_for(wait: Wait) -> State {
        let limits = Limits {
            header: seconds(10),
            idle: seconds(20),
            write: seconds(30),
            drain: seconds(40),
            ..Limits::NONE
        };
        State::new(limits, wait, Instant::now())
    }

    #[track_caller]
    fn assert_next(state: &State, after: Duration, step: Step) {
        assert_eq!(state.next(), Due::after(state.since, after, step));
    }

    #[test]
    fn each_wait_has_its_own_limit_and_the_app_has_none() {
        assert_next(&waiting_for(Wait::Head), seconds(10), Step::HeaderTimeout);
        assert_next(&waiting_for(Wait::Request), seconds(20), Step::Close);
        assert_next(&waiting_for(Wait::Window), seconds(30), Step::WriteTimeout);
        assert_eq!(waiting_for(Wait::App).next(), None);
    }

    #[test]
    fn a_shutdown_shortens_only_the_waits_with_nothing_in_flight() {
        for (wait, after, step) in [
            (Wait::Head, seconds(5) + GRACE, Step::GiveUp),
            (Wait::Request, seconds(5) + GRACE, Step::Close),
            (Wait::Window, seconds(30), Step::WriteTimeout),
            (Wait::App, seconds(45), Step::DrainTimeout),
        ] {
            let mut state = waiting_for(wait);
            state.stopped = Some(state.since + seconds(5));
            state.hurried = state.stopped;
            assert_next(&state, after, step);
        }
    }

    #[test]
    fn a_refused_upload_that_never_ends_is_read_for_a_bounded_time() {
        let mut state = waiting_for(Wait::HangUp(Linger::Upload));
        state.heard = Some(state.since + seconds(5));
        assert_next(&state, seconds(5) + UPLOAD_LINGER, Step::Release);
        state.heard = Some(state.since + MAX_UPLOAD_LINGER);
        assert_next(&state, MAX_UPLOAD_LINGER, Step::Release);
    }
}
