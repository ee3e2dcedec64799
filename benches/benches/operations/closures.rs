//! Closures, and their handles.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use shardwheel::{Repeat, TimerHandle, global};

use crate::TIMEOUT;
use crate::calls::Calls;

pub fn on_an_engine(calls: &mut Calls<'_>) {
    let timer = global();
    let schedule = |delay| timer.schedule(delay, || ()).unwrap();
    let deadline = || Instant::now() + TIMEOUT;

    calls.time("Timer::now", |_| (), |(), _| timer.now());
    calls.time(
        "Timer::schedule",
        |_| TIMEOUT,
        |delay, _| schedule(delay).cancel_on_drop(),
    );
    calls.time(
        "Timer::schedule_at",
        |_| deadline(),
        |at, _| timer.schedule_at(at, || ()).unwrap().cancel_on_drop(),
    );
    calls.time(
        "Timer::repeat",
        |_| Repeat::fixed_rate(TIMEOUT),
        |repeat, _| {
            let handle = timer.repeat(repeat, || ControlFlow::Continue(())).unwrap();
            handle.cancel_on_drop()
        },
    );
    calls.time(
        "Timer::cancel",
        |_| schedule(TIMEOUT).id(),
        |id, _| assert!(timer.cancel(id)),
    );
    calls.time(
        "TimerHandle::cancel",
        |_| schedule(TIMEOUT),
        |handle, _| assert!(handle.cancel()),
    );
    calls.time(
        "TimerGuard::drop",
        |_| schedule(TIMEOUT).cancel_on_drop(),
        |guard, _| drop(guard),
    );

    let mut on_a_handle = |name: &str, call: &dyn Fn(&TimerHandle) -> bool| {
        calls.time(
            &format!("TimerHandle::{name}"),
            |_| schedule(TIMEOUT).cancel_on_drop(),
            |guard, _| {
                assert!(call(&guard));
                guard
            },
        );
    };
    let later = deadline() + TIMEOUT;
    on_a_handle("reset, later", &|handle| handle.reset(2 * TIMEOUT));
    on_a_handle("reset, sooner", &|handle| handle.reset(TIMEOUT / 2));
    on_a_handle("reset_at", &|handle| handle.reset_at(later));
    on_a_handle("is_pending", &TimerHandle::is_pending);

    calls.time(
        "shardwheel_tokio::timer",
        |_| (),
        |(), _| drop(shardwheel_tokio::timer()),
    );
    calls.time(
        "shardwheel_tokio::with_timer",
        |_| (),
        |(), _| shardwheel_tokio::with_timer(|_| ()).unwrap(),
    );
}

pub fn on_a_port(calls: &mut Calls<'_>) {
    let mut engine = shardwheel::Engine::builder().build_manual().unwrap();
    let mut port = engine.timer().port();
    let _pending = port.timer().schedule(Duration::MAX / 2, || ()).unwrap();
    calls.time("Port::next_due", |_| (), |(), cx| port.next_due(cx.waker()));
    calls.time_with(
        "Port::run_due, of one task",
        &mut port,
        |port, _| {
            let tick = Duration::from_millis(1);
            port.timer().schedule(tick, || ()).unwrap();
            engine.advance(2 * tick);
        },
        |port, (), _| assert_eq!(port.run_due(1), 1),
        |_, ()| (),
    );
}
