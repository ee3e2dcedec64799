//! A sleep, an idle timeout or a queue, and the proof that it is woken and never completes early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use shardwheel::{DelayQueue, IdleTimeout, ShutDown, Sleep, Timer};

use crate::actor::Actor;
use crate::ledger::{Book, instant, now, wait_until};
use crate::port::Home;
use crate::rng::Rng;
use crate::site::Site;
use crate::task::When;

/// A waker. One that is leaked keeps its book alive, as a lost task does.
struct Flag {
    book: Arc<Book>,
    /// Absent if it may be woken anywhere.
    home: Option<Home>,
    woken: AtomicBool,
    panics: bool,
    meddles: Option<(Arc<Site>, u64)>,
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        let is_home = self.home.as_ref().is_none_or(Home::is_here);
        assert!(
            is_home || self.book.stopping.load(Relaxed),
            "woken in the wrong place"
        );
        self.woken.store(true, SeqCst);
        if let Some((site, seed)) = &self.meddles {
            Actor::meddle(site, *seed);
        }
        if self.panics {
            self.book.panic();
        }
    }
}

#[derive(Debug)]
enum Alarm {
    Sleep(Sleep),
    Idle(IdleTimeout),
    /// It holds at most one value.
    Queue(Box<DelayQueue<()>>),
}

impl Alarm {
    fn new(site: &Site, timer: &Timer, when: &When, rng: &mut Rng) -> Self {
        match rng.below(16) {
            0..3 => Self::Idle(timer.idle_timeout(when.delay)),
            // After shutdown a queue can only panic.
            3 if site.is_lasting => {
                let mut queue = Self::Queue(Box::new(DelayQueue::new(timer)));
                queue.reset(when);
                queue
            }
            _ if when.as_instant => Self::Sleep(timer.sleep_until(instant(when.time))),
            _ => Self::Sleep(timer.sleep(when.delay)),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ShutDown>> {
        match self {
            Self::Sleep(sleep) => sleep.poll_elapsed(cx),
            Self::Idle(idle) => idle.poll_elapsed(cx),
            Self::Queue(queue) => queue.poll_expired(cx).map(|_| Ok(())),
        }
    }

    fn reset(&mut self, when: &When) {
        match self {
            Self::Sleep(sleep) if when.as_instant => sleep.reset(instant(when.time)),
            Self::Sleep(sleep) => sleep.reset_after(when.delay),
            Self::Idle(idle) => {
                idle.touch();
                idle.set_limit(when.delay);
            }
            Self::Queue(queue) => match queue.peek() {
                Some(key) => assert!(queue.reset(key, when.delay)),
                None => _ = queue.insert_at((), instant(when.time)),
            },
        }
    }
}

pub struct Nap {
    alarm: Alarm,
    deadline: u64,
    flag: Arc<Flag>,
    /// The last poll was pending, so a wake is owed.
    waiting: bool,
}

fn flag(site: &Arc<Site>, home: Option<Home>, rng: &mut Rng) -> Arc<Flag> {
    Arc::new(Flag {
        book: Arc::clone(&site.book),
        woken: AtomicBool::new(false),
        panics: home.is_some() && rng.one_in(1024),
        home,
        meddles: rng.one_in(64).then(|| (Arc::clone(site), rng.next())),
    })
}

impl Nap {
    pub fn new(site: &Arc<Site>, rng: &mut Rng) -> Self {
        let when = When::random(rng);
        let (alarm, home) = site.with_a_timer(rng, |timer, home, rng| {
            (Alarm::new(site, timer, &when, rng), home)
        });
        // The others may wake their task on the caller's thread, where no engine contains a panic.
        let home = matches!(alarm, Alarm::Sleep(_)).then_some(home);
        Self {
            flag: flag(site, home, rng),
            alarm,
            deadline: when.time,
            waiting: false,
        }
    }

    pub fn change_waker(&mut self, site: &Arc<Site>, rng: &mut Rng) {
        self.flag = flag(site, self.flag.home.clone(), rng);
        self.poll();
    }

    pub fn poll(&mut self) {
        self.flag.woken.store(false, SeqCst);
        let waker = Waker::from(Arc::clone(&self.flag));
        let outcome = self.alarm.poll(&mut Context::from_waker(&waker));
        self.waiting = outcome.is_pending();
        match outcome {
            Poll::Ready(Ok(())) => assert!(now() >= self.deadline, "a sleep completed early"),
            Poll::Ready(Err(_)) => assert!(self.flag.book.stopping.load(Relaxed), "false shutdown"),
            Poll::Pending => {}
        }
    }

    pub fn reset(&mut self, when: &When) {
        self.deadline = when.time;
        self.alarm.reset(when);
    }

    /// Waits, as a task would, for a sleep that is near or whose engine has stopped.
    pub fn finish(mut self, has_stopped: bool) {
        while self.waiting && (has_stopped || !When::is_far(self.deadline)) {
            let is_woken = || self.flag.woken.load(SeqCst);
            wait_until(is_woken, || format!("never woken: {:?}", self.alarm));
            self.poll();
        }
    }
}
