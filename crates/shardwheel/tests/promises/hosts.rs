//! The settings of a port that an async runtime runs. `shardwheel-tokio` tests the rest.

use std::pin::Pin;
use std::task::Waker;
use std::time::{Duration, Instant};

use shardwheel::ScheduleErrorKind;
use shardwheel::host::{Alarm, Host, HostSettings, HostedPort};

use crate::support::*;

/// A runtime that never runs.
struct Idle;

impl Host for Idle {
    fn set_alarm(&self, _: Option<Instant>, _: &Waker) -> Alarm {
        Alarm::Set
    }

    fn has_reached(&self, _: Instant) -> bool {
        false
    }

    fn spawn(&self, _: Pin<Box<dyn Future<Output = ()> + Send>>) {}

    fn is_worker(&self) -> bool {
        false
    }

    fn close(&self) {}
}

#[test]
fn a_setting_out_of_range_is_refused_by_name() {
    let now = Instant::now();
    for (origin, tick, name) in [
        (now, Duration::ZERO, "tick"),
        (now, NANO, "tick"),
        (now, 2 * HOUR, "tick"),
        (now + HOUR, ms(1), "origin"),
    ] {
        let refused = HostedPort::open(Idle, HostSettings::new(origin, tick));
        assert_mentions(refused.unwrap_err(), &[name]);
    }
}

#[test]
fn stopping_the_port_cancels_its_tasks_and_refuses_later_ones() {
    let port = HostedPort::open(Idle, HostSettings::new(Instant::now(), ms(1))).unwrap();
    let pending = port.timer().schedule(HOUR, || ()).unwrap();
    port.stop();
    assert!(port.has_stopped() && pending.is_cancelled());
    let refused = port.timer().schedule(HOUR, || ()).unwrap_err();
    assert_eq!(refused.kind(), ScheduleErrorKind::ShutDown);
    assert_mentions(refused, &["runtime"]);
}
