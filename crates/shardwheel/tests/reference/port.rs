//! A port, beside what its documentation says.
//!
//! Tasks and sleeps are judged by their own models, each of which holds a [`Delivery`] if it was
//! made on the port. This model judges their order, and what the port tells its owner.

use shardwheel::{Port, Timer};

use crate::clock::{Clock, Due, Source, Time};
use crate::wakes::Wakes;

/// How far a port's timer has got since it was last given a deadline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// It was made in the `run_due` in progress, and must wait for the next.
    HeldBack { was_reset: bool },
    /// It has been given a new deadline, which the port may hear of only in its next call.
    Posted,
    /// Once it is due, the next `run_due` must fire it, in tick order.
    Certain,
    /// As `Certain`, but its tick was over when the port heard of it, so it may fire among later ones.
    Overdue,
}

impl Delivery {
    /// For a timer that has just been made, or `None` if that was not on the port.
    pub fn of_new(clock: &Clock) -> Option<Self> {
        let delivery = match clock.in_run_due {
            true => Self::HeldBack { was_reset: false },
            false => Self::Certain,
        };
        (clock.chosen == Source::Port).then_some(delivery)
    }

    /// For a timer of `tick`, which the port is now sure to hear of.
    pub fn heard(tick: Time, clock: &Clock) -> Self {
        match tick + clock.tick <= clock.now {
            true => Self::Overdue,
            false => Self::Certain,
        }
    }

    /// For a task that has just been made for `tick`.
    pub fn for_tick(self, tick: Time, clock: &Clock) -> Self {
        match self {
            Self::Certain => Self::heard(tick, clock),
            other => other,
        }
    }

    pub fn after_reset(self) -> Self {
        match self {
            Self::HeldBack { .. } => Self::HeldBack { was_reset: true },
            Self::Posted | Self::Certain | Self::Overdue => Self::Posted,
        }
    }

    pub fn after_run_due(self, tick: Time, clock: &Clock) -> Self {
        match self {
            Self::HeldBack { was_reset: true } => Self::Posted,
            Self::HeldBack { was_reset: false } => Self::heard(tick, clock),
            other => other,
        }
    }

    /// Judges the time and place at which a timer fires, whether it is on the port or not.
    #[track_caller]
    pub fn check_fire(port: Option<Self>, due: Due, clock: &Clock) {
        assert_eq!(
            port.is_some(),
            clock.in_run_due,
            "it fired in the wrong place"
        );
        match port {
            None => assert_eq!(clock.now, due.fires, "the time that it fired"),
            Some(Self::HeldBack { .. }) => panic!("it did not wait for the next `run_due`"),
            Some(_) => assert!(clock.now >= due.tick, "it fired early"),
        }
    }
}

pub struct Owner {
    /// Absent while it is in `run_due`, whose tasks use the rest of the world.
    pub real: Option<Port>,
    wakes: Wakes,
    /// What `next_due` last said, unless the owner has been woken or has run since.
    sleeps_until: Option<Option<Time>>,
}

impl Owner {
    pub fn new(timer: &Timer) -> Self {
        Self {
            real: Some(timer.port()),
            wakes: Wakes::new(timer),
            sleeps_until: None,
        }
    }

    pub fn timer(&self) -> Timer {
        self.real.as_ref().unwrap().timer().clone()
    }

    /// Goes to sleep as an event loop would.
    pub fn sleep(&mut self, clock: &Clock) {
        self.wakes.take();
        let due = self.real.as_mut().unwrap().next_due(&self.wakes.waker());
        self.sleeps_until = Some(due.map(|it| clock.time(it)));
    }

    pub fn take_port(&mut self) -> Port {
        self.sleeps_until = None;
        self.real.take().unwrap()
    }

    /// Checks that the owner does not sleep through a timer that is due at `first`.
    pub fn check_awake(&mut self, first: Option<Time>, clock: &Clock) {
        self.sleeps_until = self.sleeps_until.filter(|_| self.wakes.take().is_empty());
        let is_asleep = |until: Option<Time>| until.is_none_or(|it| it > clock.now);
        let is_due = first.is_some_and(|it| it <= clock.now);
        let oversleeps = is_due && self.sleeps_until.is_some_and(is_asleep);
        assert!(!oversleeps, "the port's owner lost a wake-up");
    }
}
