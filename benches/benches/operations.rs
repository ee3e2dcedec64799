//! Single calls, timed on the caller's thread, for comparing a change with criterion's baseline.
//! `cargo compare` counts the workers' time too, and gives the published figures.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use shardwheel::Wheel;

const TIMEOUT: Duration = Duration::from_secs(300);

fn calls(criterion: &mut Criterion) {
    let (timer, mut cx) = (shardwheel::global(), Context::from_waker(Waker::noop()));
    let schedule = || timer.schedule(black_box(TIMEOUT), || ()).unwrap();
    criterion.bench_function("schedule and cancel", |bencher| {
        bencher.iter(|| assert!(schedule().cancel()));
    });
    criterion.bench_function("schedule and cancel by id", |bencher| {
        bencher.iter(|| assert!(timer.cancel(schedule().id())));
    });
    criterion.bench_function("reset", |bencher| {
        let handle = schedule();
        bencher.iter(|| assert!(handle.reset(black_box(TIMEOUT))));
    });
    criterion.bench_function("arm and drop a sleep", |bencher| {
        bencher.iter(|| assert!(pin!(timer.sleep(TIMEOUT)).poll(&mut cx).is_pending()));
    });
}

fn wheel(criterion: &mut Criterion) {
    let mut now = Instant::now();
    let mut wheel = Wheel::new(now, Duration::from_millis(1));
    criterion.bench_function("insert and expire in a wheel of 100,000", |bencher| {
        bencher.iter(|| {
            now += TIMEOUT / 100_000;
            wheel.insert_at((), now + TIMEOUT);
            while wheel.pop_expired(now).is_some() {}
        });
    });
}

criterion_group!(operations, calls, wheel);
criterion_main!(operations);
