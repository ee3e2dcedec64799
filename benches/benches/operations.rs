//! The whole-process CPU time of each operation, so the workers' share counts.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::AcqRel};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use shardwheel::{Engine, Wheel};
use shardwheel_benches::catalog::Scale;
use shardwheel_benches::meter::Meter;
use shardwheel_benches::timers::{
    BATCH, Closures, Pattern, Ring, Sleeps, TIMEOUT, Timers, own_waker, random_delay,
};

const LIVE: usize = Scale::FULL.live;
/// A sample does at least this many, so that the CPU spent on settling is lost in it.
const LEAST_OPS: u64 = 500_000;

/// Benches `run`, which is asked for a number of operations and returns how many it did. Whatever
/// it does when asked for none is set-up.
fn bench_cpu(c: &mut Criterion, group: &str, name: &str, mut run: impl FnMut(u64) -> u64) {
    let meter = Meter::of(std::process::id()).unwrap();
    let mut group = c.benchmark_group(group);
    group
        .sampling_mode(SamplingMode::Flat)
        .bench_function(name, |bencher| {
            bencher.iter_custom(|asked| {
                run(0);
                let before = meter.settled_cpu().unwrap();
                let done = run(asked.max(LEAST_OPS));
                (meter.settled_cpu().unwrap() - before).mul_f64(asked as f64 / done as f64)
            });
        });
}

fn bench_op(c: &mut Criterion, group: &str, name: &str, mut op: impl FnMut()) {
    bench_cpu(c, group, name, |count| {
        (0..count).for_each(|_| op());
        count
    });
}

fn bench_pattern<T: Timers>(
    c: &mut Criterion,
    pattern: Pattern,
    subject: &str,
    connect: impl Fn(Waker) -> T,
) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let _context = runtime.enter();
    // Made on first use, so that a bench that is filtered out arms nothing.
    let mut ring = None;
    bench_cpu(
        c,
        &format!("{pattern:?}").to_lowercase(),
        subject,
        |count| {
            let ring = ring.get_or_insert_with(|| {
                runtime.block_on(async {
                    Ring::new(connect(own_waker().await), pattern, LIVE, 0).await
                })
            });
            let batches = count.div_ceil(BATCH as u64);
            runtime.block_on(async {
                for _ in 0..batches {
                    ring.batch().await;
                }
            });
            batches * BATCH as u64
        },
    );
}

fn floor(c: &mut Criterion) {
    let word = AtomicU64::new(0);
    bench_op(c, "floor", "clock reading and two atomics", || {
        black_box(Instant::now());
        black_box(&word).fetch_or(1, AcqRel);
        black_box(&word).fetch_and(!1, AcqRel);
    });
    #[cfg(target_arch = "x86_64")]
    reset_floor(c);
}

/// The least that `reset` can do: read the cycle counter, and change one of many cache lines.
#[cfg(target_arch = "x86_64")]
fn reset_floor(c: &mut Criterion) {
    use std::sync::atomic::Ordering::Relaxed;

    #[repr(align(64))]
    struct Line(AtomicU64);

    let lines = Vec::from_iter((0..LIVE).map(|_| Line(AtomicU64::new(1))));
    let (handles, mut rng) = (Vec::from_iter(&lines), fastrand::Rng::with_seed(0));
    bench_op(c, "floor", "counter and a random line", || {
        let word = &handles[rng.usize(..LIVE)].0;
        let old = word.load(Relaxed);
        // SAFETY: every x86-64 processor has the instruction.
        let new = unsafe { std::arch::x86_64::_rdtsc() };
        assert!(word.compare_exchange(old, new, AcqRel, Relaxed).is_ok());
    });
}

fn patterns(c: &mut Criterion) {
    use Pattern::{Burst, Churn, Mixed, Reset, Swing, Window};
    for pattern in [Churn, Window, Reset, Mixed, Swing, Burst] {
        with_engine(|timer| bench_pattern(c, pattern, "shardwheel", |_| Closures(timer.clone())));
        with_engine(|timer| {
            bench_pattern(c, pattern, "shardwheel-sleep", |waker| {
                Sleeps::new(timer.clone(), waker)
            });
        });
        #[cfg(feature = "peers")]
        bench_pattern(c, pattern, "tokio", |waker| {
            Sleeps::new(
                shardwheel_benches::timers::Tokio { alternative: false },
                waker,
            )
        });
    }
}

/// An engine of its own, so that no bench pays for another's timers.
fn with_engine(bench: impl FnOnce(&shardwheel::Timer)) {
    bench(Engine::new().unwrap().timer());
}

fn calls(c: &mut Criterion) {
    with_engine(|timer| {
        bench_op(c, "call", "schedule and cancel by id", || {
            let id = timer.schedule(TIMEOUT, || {}).unwrap().id();
            assert!(timer.cancel(id));
        });
    });
    with_engine(|timer| {
        bench_op(c, "call", "schedule and cancel a boxed closure", || {
            let large = black_box([0_usize; 8]);
            assert!(
                timer
                    .schedule(TIMEOUT, move || _ = black_box(large))
                    .unwrap()
                    .cancel()
            );
        });
    });
    with_engine(|timer| {
        let mut cx = Context::from_waker(Waker::noop());
        bench_op(c, "call", "timeout around a ready future", || {
            let timeout = std::pin::pin!(timer.timeout(TIMEOUT, std::future::ready(())));
            assert!(black_box(timeout).poll(&mut cx).is_ready());
        });
        let mut sleep = std::pin::pin!(timer.sleep(100 * TIMEOUT));
        bench_op(c, "call", "poll an armed sleep", || {
            assert!(black_box(sleep.as_mut()).poll(&mut cx).is_pending());
        });
    });
}

fn wheel(c: &mut Criterion) {
    let (origin, tick) = (Instant::now(), Duration::from_millis(1));
    let mut rng = fastrand::Rng::with_seed(0);
    let mut wheel = Wheel::new(origin, tick);
    let keys: Vec<_> = (0..LIVE)
        .map(|_| wheel.insert_at((), origin + TIMEOUT))
        .collect();
    bench_op(c, "wheel", "insert and remove", || {
        let key = wheel.insert_at((), black_box(origin + TIMEOUT));
        assert!(wheel.remove(key).is_some());
    });
    bench_op(c, "wheel", "swing", || {
        assert!(wheel.reset_at(keys[rng.usize(..LIVE)], origin + random_delay(&mut rng, 5)));
    });

    let mut wheel = Wheel::new(origin, tick);
    let mut now = origin;
    bench_op(c, "wheel", "insert and expire", || {
        now += TIMEOUT / LIVE as u32;
        wheel.insert_at((), now + TIMEOUT);
        while wheel.pop_expired(now).is_some() {}
    });
}

criterion_group! {
    name = operations;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_secs(2))
        .measurement_time(Duration::from_secs(2));
    targets = floor, patterns, calls, wheel
}
criterion_main!(operations);
