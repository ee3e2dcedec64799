//! Sleeps, timeouts and intervals.

use std::future::{pending, ready};
use std::pin::{Pin, pin};
use std::task::Context;
use std::time::Instant;

use shardwheel::global;
use shardwheel_tokio::time;

use crate::TIMEOUT;
use crate::calls::Calls;

pub fn of_the_core(calls: &mut Calls<'_>) {
    let timer = global();
    let deadline = Instant::now() + 10 * TIMEOUT;
    a_life(calls, "Timer::sleep", || timer.sleep(TIMEOUT));
    a_life(calls, "Timer::sleep_until", || timer.sleep_until(deadline));
    a_life(calls, "Timer::timeout", || {
        timer.timeout(TIMEOUT, pending::<()>())
    });
    a_life(calls, "Timer::idle_timeout", || timer.idle_timeout(TIMEOUT));
    calls.time(
        "Timer::timeout, of a ready future",
        |_| (),
        |(), cx| {
            assert!(pin!(timer.timeout(TIMEOUT, ready(()))).poll(cx).is_ready());
        },
    );
    on_armed(
        calls,
        "Sleep::reset_after",
        || timer.sleep(TIMEOUT),
        |sleep, _| sleep.get_mut().reset_after(2 * TIMEOUT),
    );
    on_armed(
        calls,
        "IdleTimeout::touch",
        || timer.idle_timeout(TIMEOUT),
        |timeout, _| timeout.get_mut().touch(),
    );

    let mut interval = timer.interval_at(deadline, TIMEOUT);
    calls.time(
        "Interval::poll_tick",
        |_| (),
        |(), cx| assert!(interval.poll_tick(cx).is_pending()),
    );
}

pub fn on_tokio(calls: &mut Calls<'_>) {
    let deadline = time::Instant::now() + 10 * TIMEOUT;
    a_life(calls, "time::sleep", || time::sleep(TIMEOUT));
    a_life(calls, "time::sleep_until", || time::sleep_until(deadline));
    a_life(calls, "time::timeout", || {
        time::timeout(TIMEOUT, pending::<()>())
    });
    calls.time(
        "time::timeout, of a ready future",
        |_| (),
        |(), cx| {
            assert!(pin!(time::timeout(TIMEOUT, ready(()))).poll(cx).is_ready());
        },
    );
    on_armed(
        calls,
        "time::Sleep::reset",
        || time::sleep(TIMEOUT),
        |sleep, _| sleep.reset(deadline),
    );

    let mut interval = calls
        .runtime
        .block_on(async { time::interval_at(deadline, TIMEOUT) });
    calls.time(
        "time::Interval::poll_tick",
        |_| (),
        |(), cx| assert!(interval.poll_tick(cx).is_pending()),
    );
}

/// Times each step in the life of a future that never completes.
fn a_life<F: Future>(calls: &mut Calls<'_>, name: &str, make: impl Fn() -> F) {
    calls.time(name, |_| (), |(), _| make());
    calls.time(&format!("{name}, first poll"), |_| Box::pin(make()), armed);
    on_armed(
        calls,
        &format!("{name}, later poll"),
        &make,
        |future, cx| assert!(future.poll(cx).is_pending()),
    );
    calls.time(
        &format!("{name}, drop"),
        |cx| {
            let mut place = Box::pin(Some(make()));
            assert!(place.as_mut().as_pin_mut().unwrap().poll(cx).is_pending());
            place
        },
        |mut place, _| {
            place.set(None);
            place
        },
    );
}

/// Times `call` on a future that has been polled once.
fn on_armed<F: Future>(
    calls: &mut Calls<'_>,
    name: &str,
    make: impl Fn() -> F,
    call: impl Fn(Pin<&mut F>, &mut Context<'_>),
) {
    calls.time(
        name,
        |cx| armed(Box::pin(make()), cx),
        |mut future, cx| {
            call(future.as_mut(), cx);
            future
        },
    );
}

fn armed<F: Future>(mut future: Pin<Box<F>>, cx: &mut Context<'_>) -> Pin<Box<F>> {
    assert!(future.as_mut().poll(cx).is_pending());
    future
}
