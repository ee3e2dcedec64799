//! The workloads of a map whose entries expire. Plain threads call it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, process, thread};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use shardwheel_map::ExpiryMap;
use tokio::runtime::{Handle, Runtime};

use super::replay::Replay;
use crate::catalog::{Subject, Workload};
use crate::job::{BEGIN, END, Job, Reply, mark};
use crate::meter::Meter;
use crate::results::Metric;
use crate::timers::{Lifetimes, LockedQueue, Map, MapKey, Moka, PlanClock, Session};

const RENEWALS_PER_KEY: u64 = 2;
const AFTER_THE_RUN: Duration = Duration::from_secs(3_600);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The calls that a thread makes between readings of the clock.
const BATCH: u64 = 1_000;
/// How long after the last deadline the sessions that are left count as lost.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn run(job: &Job, runtime: &Runtime) -> Result<Reply> {
    let _entered = runtime.enter();
    match job.workload {
        Workload::SessionsString => with_keys::<String>(job),
        _ => with_keys::<u128>(job),
    }
}

fn with_keys<K: MapKey>(job: &Job) -> Result<Reply> {
    match job.subject {
        Subject::ExpiryMap => on_map::<K, ExpiryMap<K, Session>>(job),
        Subject::LockedQueue => on_map::<K, LockedQueue<K>>(job),
        Subject::Moka => on_map::<K, Moka<K>>(job),
        other => bail!("{other} is not a map"),
    }
}

fn on_map<K: MapKey, M: Map<K>>(job: &Job) -> Result<Reply> {
    match job.workload {
        Workload::Calls => calls::<K, M>(job),
        Workload::Leases => leases::<K, M>(job),
        _ => sessions::<K, M>(job),
    }
}

fn insert<K: MapKey>(map: &impl Map<K>, number: u64, ttl: Duration) {
    let session = Session {
        number,
        ttl,
        _data: 0,
    };
    map.insert(K::of(number), session);
}

/// Calls `work` with the number of each of the job's threads, and waits for them all.
fn on_each_thread(job: &Job, work: impl Fn(u64) + Sync) {
    let runtime = Handle::current();
    thread::scope(|scope| {
        for number in 0..job.threads as u64 {
            let (runtime, work) = (&runtime, &work);
            scope.spawn(move || {
                let _entered = runtime.enter();
                work(number);
            });
        }
    });
}

/// One operation is a key's whole life. The job's lead is the time to live, so a run in which a key
/// expires before the renewals have ended is done again with a longer one.
fn sessions<K: MapKey, M: Map<K>>(job: &Job) -> Result<Reply> {
    let ttl = job.lead;
    let per_thread = job.live as u64;
    let keys = per_thread * job.threads as u64;
    let expired = Arc::new(AtomicU64::new(0));
    let map = M::new(Lifetimes::Fixed(ttl), {
        let expired = Arc::clone(&expired);
        move |_| _ = expired.fetch_add(1, Relaxed)
    });
    let meter = Meter::of(process::id())?;

    mark(BEGIN)?;
    let empty_bytes = meter.resident_bytes()?;
    on_each_thread(job, |thread| {
        for number in thread * per_thread..(thread + 1) * per_thread {
            insert(&map, number, ttl);
        }
    });
    let bytes = meter.resident_bytes()? - empty_bytes;
    let overran = AtomicBool::new(false);
    on_each_thread(job, |thread| {
        let mut rng = Rng::with_seed(thread);
        for _ in 0..RENEWALS_PER_KEY * per_thread {
            if map.get_and_renew(&K::of(rng.u64(..keys)), ttl).is_none() {
                overran.store(true, Relaxed);
                return;
            }
        }
    });
    let overran = overran.into_inner();
    let give_up = Instant::now() + ttl + PATIENCE;
    while !overran && expired.load(Relaxed) < keys && Instant::now() < give_up {
        thread::sleep(Duration::from_millis(20));
    }
    mark(END)?;

    let expired = expired.load(Relaxed);
    ensure!(overran || expired == keys, "{expired} of {keys} expired");
    mem::forget(map);
    Ok(Reply {
        overran,
        figures: vec![(Metric::Bytes, bytes as f64 / keys as f64)],
        ..Reply::of(keys)
    })
}

/// One operation inserts a new key, and removes its thread's oldest.
fn calls<K: MapKey, M: Map<K>>(job: &Job) -> Result<Reply> {
    let map = M::new(Lifetimes::Fixed(CALL_TIMEOUT), |_| ());
    let in_flight = job.live as u64;
    let first_of = |thread: u64| thread << 40;
    on_each_thread(job, |thread| {
        for number in first_of(thread)..first_of(thread) + in_flight {
            insert(&map, number, CALL_TIMEOUT);
        }
    });

    mark(BEGIN)?;
    let ops = AtomicU64::new(0);
    on_each_thread(job, |thread| {
        let end = Instant::now() + job.span;
        let mut oldest = first_of(thread);
        loop {
            for _ in 0..BATCH {
                insert(&map, oldest + in_flight, CALL_TIMEOUT);
                let answered = map.remove(&K::of(oldest)).expect("the call is in flight");
                assert_eq!(answered.number, oldest);
                oldest += 1;
            }
            if Instant::now() >= end {
                break;
            }
        }
        ops.fetch_add(oldest - first_of(thread), Relaxed);
    });
    mark(END)?;
    Ok(Reply::of(ops.into_inner()))
}

/// Each of the plan's timers is a key.
fn leases<K: MapKey, M: Map<K>>(job: &Job) -> Result<Reply> {
    let replay = Replay::start(job)?;
    let map = M::new(Lifetimes::Various, |session| {
        replay.probes[session.number as usize].run();
    });
    let planned = replay.probes.len() as u64;
    for number in planned..planned + job.live as u64 {
        insert(&map, number, AFTER_THE_RUN);
    }
    for &timer in &replay.plan.armed {
        let deadline = PlanClock::instant(replay.plan.due[timer]);
        let ttl = deadline.saturating_duration_since(Instant::now());
        insert(&map, timer as u64, ttl);
    }
    replay.measure(job)
}
