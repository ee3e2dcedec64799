//! A sleep, and the proof that it is woken and never completes early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use shardwheel::Sleep;

use crate::actor::Actor;
use crate::ledger::{Book, instant, now, wait_until};
use crate::rng::Rng;
use crate::site::Site;
use crate::task::When;

/// A waker. One that is leaked keeps its book alive, as a lost task does.
struct Flag {
    book: Arc<Book>,
    woken: AtomicBool,
    panics: bool,
    meddles: Option<(Arc<Site>, u64)>,
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        if let Some((site, seed)) = &self.meddles {
            Actor::meddle(site, *seed);
        }
        if self.panics {
            self.book.panic();
        }
    }
}

pub struct Nap {
    sleep: Sleep,
    deadline: u64,
    flag: Arc<Flag>,
    /// The last poll was pending, so a wake is owed.
    waiting: bool,
}

fn flag(site: &Arc<Site>, rng: &mut Rng) -> Arc<Flag> {
    Arc::new(Flag {
        book: Arc::clone(&site.book),
        woken: AtomicBool::new(false),
        panics: rng.one_in(1024),
        meddles: rng.one_in(64).then(|| (Arc::clone(site), rng.next())),
    })
}

impl Nap {
    pub fn new(site: &Arc<Site>, rng: &mut Rng) -> Self {
        let when = When::random(rng);
        Self {
            sleep: match when.as_instant {
                true => site.timer.sleep_until(instant(when.time)),
                false => site.timer.sleep(when.delay),
            },
            deadline: when.time,
            flag: flag(site, rng),
            waiting: false,
        }
    }

    pub fn change_waker(&mut self, site: &Arc<Site>, rng: &mut Rng) {
        self.flag = flag(site, rng);
        self.poll();
    }

    pub fn poll(&mut self) {
        self.flag.woken.store(false, SeqCst);
        let waker = Waker::from(Arc::clone(&self.flag));
        let outcome = self.sleep.poll_elapsed(&mut Context::from_waker(&waker));
        self.waiting = outcome.is_pending();
        match outcome {
            Poll::Ready(Ok(())) => assert!(now() >= self.deadline, "a sleep completed early"),
            Poll::Ready(Err(_)) => assert!(self.flag.book.stopping.load(Relaxed), "false shutdown"),
            Poll::Pending => {}
        }
    }

    pub fn reset(&mut self, when: &When) {
        self.deadline = when.time;
        match when.as_instant {
            true => self.sleep.reset(instant(when.time)),
            false => self.sleep.reset_after(when.delay),
        }
    }

    /// Waits, as a task would, for a sleep that is near or whose engine has stopped.
    pub fn finish(mut self, has_stopped: bool) {
        while self.waiting && (has_stopped || !When::is_far(self.deadline)) {
            let is_woken = || self.flag.woken.load(SeqCst);
            wait_until(is_woken, || format!("never woken: {:?}", self.sleep));
            self.poll();
        }
    }
}
