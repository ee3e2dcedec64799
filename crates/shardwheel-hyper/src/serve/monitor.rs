//! Keeping a connection's state up to date, and taking the steps that fall due.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, mem};

use super::close::{BoxError, CloseReason};
use super::delivery::{Delivery, Verdict};
use super::rest::{Rest, RestPlan};
use super::socket::{Probe, Queue, Sample};
use super::source::{Arrival, Arriving};
use super::stop::StopWatcher;
use super::wire::{Failure, Release, Traffic, Wire};
use crate::default_timer::with_default_timer;
use crate::state::{Activity, Alarm, Limits, Linger, Requests, State, Step, Wait};

/// The stages of a connection, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    MakingService,
    Handshake,
    Http,
    /// An HTTP/1 upgrade has given the stream to the app.
    Upgraded,
    Lingering(Linger),
}

/// What the connection's task must do.
pub(super) enum Order {
    /// Drop hyper's connection, which is between two HTTP/1 requests and has nothing buffered.
    Rest,
    /// Tell an HTTP/2 peer to open no more streams, and go on.
    GoAway,
    /// Begin hyper's graceful shutdown, and go on.
    Close,
    /// Leave this stage. Responses that have been written must still reach the peer.
    End,
    /// Close the socket now.
    Cut(CloseReason),
}

/// All that can bring a deadline nearer, or call for an urgent order, between two polls of a stage.
/// Anything else that a look finds is progress, which only puts deadlines off.
#[derive(Clone, Copy, PartialEq)]
struct Situation {
    wait: Wait,
    failure: Option<Failure>,
    rest: RestPlan,
    is_outstanding: bool,
    is_http2: bool,
    is_stopped: bool,
    has_stalled_body: bool,
}

pub(super) struct Monitor<'a> {
    pub(super) activity: &'a Arc<Activity>,
    pub(super) wire: &'a Arc<Wire>,
    pub(super) arriving: &'a Arriving,
    probe: Option<Probe>,
    stop: StopWatcher<'a>,
    alarm: Alarm,
    /// The situation for which the alarm is set, if nothing was left to do in it.
    settled: Option<Situation>,
    stage: Stage,
    state: State,
    delivery: Delivery,
    /// The requests and the traffic at the last look.
    requests: Requests,
    traffic: Traffic,
    rest: Rest,
    /// hyper's next poll may read the rest of an HTTP/1 body that the app has dropped.
    is_skipping_body: bool,
    /// Why the server has begun to close the connection, if it has.
    closing: Option<CloseReason>,
    has_peer_finished: bool,
}

impl<'a> Monitor<'a> {
    pub(super) fn new(
        mut limits: Limits,
        activity: &'a Arc<Activity>,
        wire: &'a Arc<Wire>,
        arriving: &'a Arriving,
        probe: Option<Probe>,
        stop: StopWatcher<'a>,
    ) -> Self {
        limits.age = jittered(limits.age);
        let alarm = with_default_timer(Alarm::new);
        let now = alarm.now();
        Self {
            activity,
            wire,
            arriving,
            probe,
            stop,
            alarm,
            settled: None,
            stage: Stage::MakingService,
            state: State::new(limits, Wait::App, now),
            delivery: Delivery::new(limits.write, now),
            requests: Requests::default(),
            traffic: Traffic::default(),
            rest: Rest::new(now),
            is_skipping_body: false,
            closing: None,
            has_peer_finished: false,
        }
    }

    /// Whether the app has the stream.
    pub(super) fn is_upgraded(&self) -> bool {
        self.stage == Stage::Upgraded
    }

    /// Whether an upgraded stream was found closed by its peer, with no error.
    pub(super) fn has_peer_finished(&self) -> bool {
        self.has_peer_finished
    }

    pub(super) fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.settled = None;
        self.rest.next = RestPlan::Never;
        let wait = match stage {
            Stage::MakingService | Stage::Upgraded => Wait::App,
            Stage::Handshake | Stage::Http => Wait::Head,
            Stage::Lingering(linger) => Wait::HangUp(linger),
        };
        self.state.begin(wait, self.alarm.now());
        // Only hyper can refuse streams, and it is gone in any later stage.
        self.state.gone_away = None;
    }

    /// Polls `work`, and then the limits, so that what has come is seen before any limit is judged.
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Order>> {
        self.activity.begin_poll(cx.waker());
        let output = work(cx);
        self.look(cx);
        if self.requests.uploads > 0 && self.traffic.is_drained && self.stage == Stage::Http {
            // If the upload has come whole, its end wakes this task.
            if self.arriving.check(self.wire) == Arrival::Withheld {
                self.rest.hurry(self.alarm.now());
            }
        }
        match output {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => self.poll_order(cx).map(Err),
        }
    }

    /// Ready once the app has dropped an upgraded stream, with how the upgrade went.
    pub(super) fn poll_upgraded(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<(), BoxError>, Order>> {
        loop {
            let is_sampling = self.delivery.is_outstanding();
            self.wire.watch(cx.waker(), !is_sampling);
            self.look(cx);
            let outcome = match self.traffic.release {
                Some(Release::Panicked) => Err("the service panicked".into()),
                Some(Release::Dropped) => self.outcome_of_stream(),
                None => match self.poll_held(cx) {
                    Poll::Ready(order) => return Poll::Ready(Err(order)),
                    // The last sample has been taken, so the next write must wake this task.
                    Poll::Pending if is_sampling && !self.delivery.is_outstanding() => continue,
                    Poll::Pending => return Poll::Pending,
                },
            };
            return Poll::Ready(Ok(outcome));
        }
    }

    /// The next order for a stream that the app holds. It may hold one long after the peer has gone,
    /// as when only the task that reads has been told.
    fn poll_held(&mut self, cx: &mut Context<'_>) -> Poll<Order> {
        if self.traffic.failure.is_some() || self.traffic.has_read_end {
            if let Some(reason) = self.sample() {
                return Poll::Ready(Order::Cut(reason));
            }
        }
        self.poll_order(cx)
    }

    fn outcome_of_stream(&self) -> Result<(), BoxError> {
        match self.traffic.failure {
            Some(Failure::Other(kind)) => Err(io::Error::from(kind).into()),
            Some(Failure::Unreachable) | None => Ok(()),
        }
    }

    /// Brings the state up to date with the requests, the traffic and the server.
    fn look(&mut self, cx: &mut Context<'_>) {
        let old_requests = mem::replace(&mut self.requests, self.activity.look());
        let old = mem::replace(&mut self.traffic, self.wire.look());
        let new = self.traffic;
        let now = self.alarm.now();

        let has_sent = new.sent != old.sent;
        let has_received = new.received != old.received;
        let has_read = new.bytes_read != old.bytes_read;
        if new.bytes_written != old.bytes_written || new.is_blocked {
            self.delivery.note_write(has_sent, now);
        }
        if new.unreturned != old.unreturned || (has_sent && new.streams.is_some()) {
            let is_closing = self.state.closed.is_some();
            self.delivery
                .note_unreturned(new.unreturned, is_closing, now);
        }
        // What a lingering socket reads is thrown away, so it excuses nothing.
        if has_received && self.stage != Stage::Lingering(Linger::Brief) {
            self.delivery.note_upload(now);
        }
        if self.stage == Stage::Http {
            let has_ended = self.requests.ended != old_requests.ended;
            let has_served = has_ended || has_sent;
            let has_text = new.text_reads != old.text_reads && !self.is_skipping_body;
            self.is_skipping_body = has_ended && self.requests.has_unread_body;
            if self.is_skipping_body {
                // There may be nothing to skip, and a later poll's bytes would be a head's.
                cx.waker().wake_by_ref();
            }
            let has_head = if has_served {
                // The rest of a body that was dropped would look like a head.
                new.has_pipelined_head && !self.requests.has_unread_body
            } else {
                has_text || self.state.wait == Wait::Head
            };
            let wait = self.wait(has_head);
            if wait != self.state.wait || has_served || (wait == Wait::Window && has_received) {
                self.state.begin(wait, now);
            }
            let is_idle = wait == Wait::Request && self.state.closed.is_none();
            let is_safe = is_idle && Rest::is_safe(&self.requests, &new);
            self.rest.plan(is_safe, has_ended, now);
            if self.rest.next == RestPlan::AfterPoll {
                cx.waker().wake_by_ref();
            }
        }
        if has_read {
            self.state.heard = Some(now);
        }
        if self.state.stopped.is_none() && self.stop.is_raised(cx) {
            self.state.stopped = Some(now);
            self.state.hurried = Some(now);
            self.closing.get_or_insert(CloseReason::Shutdown);
            self.activity.announce_close(self.wire.end_of_pipeline());
        }
    }

    /// Who HTTP is waiting for. `has_head` is whether bytes have come after the last request.
    fn wait(&self, has_head: bool) -> Wait {
        let streams = self.traffic.streams.unwrap_or_default();
        let is_writing = self.traffic.is_blocked && self.delivery.owes_response();
        if self.requests.handlers > 0 || streams.flowing > 0 {
            Wait::App
        } else if streams.stalled > 0 {
            Wait::Window
        } else if self.requests.in_flight > 0 || streams.open > 0 || is_writing {
            Wait::App
        } else if has_head && self.traffic.streams.is_none() {
            Wait::Head
        } else {
            Wait::Request
        }
    }

    fn situation(&self) -> Situation {
        Situation {
            wait: self.state.wait,
            failure: self.traffic.failure,
            rest: self.rest.next,
            is_outstanding: self.delivery.is_outstanding(),
            is_http2: self.traffic.streams.is_some(),
            is_stopped: self.state.stopped.is_some(),
            has_stalled_body: self.requests.has_stalled_body,
        }
    }

    /// On a busy connection, most requests leave the situation as it was, and the alarm early enough.
    fn poll_order(&mut self, cx: &mut Context<'_>) -> Poll<Order> {
        if self.settled == Some(self.situation()) && self.alarm.is_pending(cx) {
            return Poll::Pending;
        }
        let order = self.poll_deadlines(cx);
        self.settled = match order {
            Poll::Pending => Some(self.situation()),
            Poll::Ready(_) => None,
        };
        order
    }

    #[inline(never)]
    fn poll_deadlines(&mut self, cx: &mut Context<'_>) -> Poll<Order> {
        loop {
            if let Some(order) = self.urgent_order() {
                return Poll::Ready(order);
            }
            let due = self.state.next();
            let sample_at = self.delivery.next_sample(self.state.wait == Wait::App);
            let rest_at = match self.rest.next {
                RestPlan::At(rest_at) => Some(rest_at),
                RestPlan::Never | RestPlan::AfterPoll | RestPlan::Now => None,
            };
            let due_at = due.map(|due| due.at);
            let Some(first) = [due_at, sample_at, rest_at].into_iter().flatten().min() else {
                return Poll::Pending;
            };
            ready!(self.alarm.poll_until(first, cx));
            if rest_at == Some(first) {
                // Only a fresh poll of hyper shows that it may be dropped.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            // A sample wins a tie.
            let step = match due {
                Some(due) if sample_at != Some(first) => Some(due.step),
                _ => None,
            };
            // Each step depends on whether the peer has taken its bytes, so each begins with a sample.
            let order = match (self.sample(), step) {
                (Some(reason), _) => Some(Order::Cut(reason)),
                (None, Some(step)) if self.state.next() == due => self.take(step),
                (None, _) => None,
            };
            if let Some(order) = order {
                return Poll::Ready(order);
            }
        }
    }

    /// An order that waits for no deadline.
    fn urgent_order(&mut self) -> Option<Order> {
        if self.traffic.failure == Some(Failure::Unreachable) {
            return Some(Order::Cut(self.lost()));
        }
        if self.stage != Stage::Http || self.state.closed.is_some() {
            return None;
        }
        if self.requests.has_stalled_body && self.state.wait == Wait::Request {
            self.state.hurried.get_or_insert(self.alarm.now());
            return Some(self.close(CloseReason::BodyTimeout));
        }
        if self.rest.next == RestPlan::Now {
            self.rest.begin(self.alarm.now());
            return Some(Order::Rest);
        }
        // HTTP/2's graceful shutdown is an announcement, and loses no request, so it need not wait.
        self.traffic.streams?;
        if self.state.stopped.is_some() {
            Some(self.close(CloseReason::Shutdown))
        } else if self.state.born.is_none() {
            Some(self.close(CloseReason::MaxAge))
        } else {
            None
        }
    }

    fn close(&mut self, reason: CloseReason) -> Order {
        let now = self.alarm.now();
        self.closing.get_or_insert(reason);
        self.state.closed = Some(now);
        // The last chance to see that every response has arrived, before a farewell joins the queue.
        let sample = self.read_socket();
        if sample.queue == Queue::Empty {
            self.delivery.judge(sample, false, now);
        }
        if self.traffic.streams.is_none() {
            return Order::Close;
        }
        self.state.gone_away = Some(now);
        Order::GoAway
    }

    fn take(&mut self, step: Step) -> Option<Order> {
        match step {
            Step::Retire => {
                self.state.born = None;
                self.activity.announce_close(self.wire.end_of_pipeline());
                None
            }
            Step::Close => Some(self.close(CloseReason::IdleTimeout)),
            Step::RefuseStreams => {
                self.state.gone_away = None;
                Some(Order::Close)
            }
            // A request may be waiting behind a handshake that is busy with something else.
            Step::GiveUp if self.stage == Stage::Handshake && self.has_unread() => {
                self.state.heard = Some(self.alarm.now());
                None
            }
            Step::GiveUp if self.may_be_reading() => {
                self.state.begin(self.state.wait, self.alarm.now());
                None
            }
            Step::GiveUp => Some(Order::End),
            Step::Release if self.delivery.has_response_queued() || self.may_be_reading() => {
                self.enter(Stage::Lingering(Linger::Brief));
                None
            }
            Step::Release => Some(Order::End),
            Step::HeaderTimeout => {
                self.closing = Some(CloseReason::HeaderTimeout);
                Some(Order::End)
            }
            Step::WriteTimeout => Some(Order::Cut(CloseReason::WriteTimeout)),
            Step::DrainTimeout if self.is_busy() => Some(Order::Cut(CloseReason::DrainTimeout)),
            Step::DrainTimeout => Some(Order::End),
        }
    }

    /// Whether closing now would cut off a request or a response.
    fn is_busy(&self) -> bool {
        matches!(self.state.wait, Wait::App | Wait::Window)
            || self.delivery.has_response_queued()
            || self.may_be_reading()
    }

    fn may_be_reading(&self) -> bool {
        self.traffic.streams.is_some()
            && self
                .delivery
                .may_be_reading(self.read_socket(), self.alarm.now())
    }

    fn has_peer_gone(&self, sample: Sample) -> bool {
        match self.traffic.failure {
            // A reset is final on any stream, even one that the kernel cannot be asked about.
            Some(Failure::Other(io::ErrorKind::ConnectionReset)) => true,
            Some(_) => sample.is_over,
            // After an orderly close the last bytes are still in flight, and a shutdown waits for them.
            None => sample.is_over && !self.has_unread(),
        }
    }

    fn has_unread(&self) -> bool {
        self.probe.as_ref().is_some_and(Probe::has_unread)
    }

    fn read_socket(&self) -> Sample {
        let writes = Sample::from_writes(self.traffic.bytes_written, self.traffic.is_blocked);
        let refined = self.probe.as_ref().and_then(|probe| probe.refine(writes));
        refined.unwrap_or(writes)
    }

    /// Samples the socket, and gives the reason to cut the connection if there is one.
    fn sample(&mut self) -> Option<CloseReason> {
        let sample = self.read_socket();
        let now = self.alarm.now();
        match sample.failure {
            Some(Failure::Unreachable) => return Some(self.lost()),
            // The peer sent FIN, took all that was written, and its host has since refused a probe.
            Some(Failure::Other(io::ErrorKind::BrokenPipe))
                if self.is_upgraded() && sample.queue == Queue::Empty =>
            {
                self.has_peer_finished = true;
                return Some(self.reason(Ok(())));
            }
            Some(Failure::Other(kind)) => {
                return Some(self.reason(Err(io::Error::from(kind).into())));
            }
            None => {}
        }
        if self.is_upgraded() && self.has_peer_gone(sample) {
            self.has_peer_finished = self.traffic.failure.is_none();
            return Some(self.reason(self.outcome_of_stream()));
        }
        let was_held = self.delivery.is_response_held();
        let verdict = self.delivery.judge(sample, self.requests.handlers > 0, now);
        // A response is in flight until the peer has taken it, which may be long after its last write.
        if self.state.wait == Wait::Request && (was_held || self.delivery.is_response_held()) {
            self.state.begin(Wait::Request, now);
        }
        match verdict {
            // A window cannot open until the peer has read what is queued.
            Verdict::Moving if self.state.wait == Wait::Window => {
                self.state.begin(Wait::Window, now);
                None
            }
            // Only the farewell is stuck, and the peer was being closed already.
            Verdict::Stalled if self.state.closed.is_some() && !self.is_busy() => {
                Some(self.reason(Ok(())))
            }
            Verdict::Stalled => Some(CloseReason::WriteTimeout),
            Verdict::Moving | Verdict::Neither => None,
        }
    }

    /// The reason for a connection whose peer the kernel has given up on.
    fn lost(&self) -> CloseReason {
        let has_stalled_stream = self.traffic.streams.unwrap_or_default().stalled > 0;
        if has_stalled_stream || self.read_socket().queue != Queue::Empty {
            CloseReason::WriteTimeout
        } else {
            CloseReason::PeerLost
        }
    }

    /// The reason for a connection whose work has ended with `outcome`.
    pub(super) fn reason(&mut self, outcome: Result<(), BoxError>) -> CloseReason {
        if self.traffic.failure == Some(Failure::Unreachable) {
            return self.lost();
        }
        if let Some(refusal) = self.traffic.refusal {
            return CloseReason::Error(refusal.into());
        }
        if self.requests.has_stalled_body {
            return CloseReason::BodyTimeout;
        }
        if self.requests.has_announced {
            self.closing.get_or_insert(CloseReason::MaxAge);
        }
        match CloseReason::new(outcome, self.closing.take()) {
            CloseReason::Error(error) if self.requests.is_http1() => CloseReason::Error(error),
            reason => match self.requests.failure {
                Some(failure) => CloseReason::Error(failure.into()),
                None => reason,
            },
        }
    }

    /// How long to linger on a connection that has ended for `reason`.
    pub(super) fn linger(&self, reason: &CloseReason) -> Linger {
        let is_malformed = match reason {
            CloseReason::HeaderTimeout => return Linger::None,
            CloseReason::BodyTimeout => return Linger::Brief,
            CloseReason::Error(error) => error.downcast_ref().is_some_and(hyper::Error::is_parse),
            _ => false,
        };
        if is_malformed || (self.requests.has_unread_body && self.requests.is_http1()) {
            Linger::Upload
        } else {
            Linger::Brief
        }
    }
}

/// Up to a tenth longer, so that clients that connected together do not come back together.
fn jittered(age: Duration) -> Duration {
    let thousandths = (RandomState::new().hash_one(()) % 1000) as u32;
    age.saturating_add(age / 10_000 * thousandths)
}
