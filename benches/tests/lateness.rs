//! From a plan and its outcome to the HdrHistogram files.

use std::time::Duration;

use fastrand::Rng;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use shardwheel_benches::histogram::CEILING_NS;
use shardwheel_benches::plan::{Load, NOT_FIRED, Outcome, Plan, shapes};
use shardwheel_benches::report::{IntervalLog, percentile_distribution};

const SECOND: i64 = 1_000_000_000;

/// Timers due at 1 s, 2 s and so on.
fn each_second(count: usize) -> Plan {
    shapes::expiry(
        count,
        Duration::from_secs(count as u64),
        &mut Rng::with_seed(0),
    )
}

fn outcome(fired: &[i64]) -> Outcome {
    Outcome {
        fired: fired.to_vec(),
        calls: Vec::new(),
    }
}

#[test]
fn a_lateness_of_a_year_is_clamped() {
    let lateness = outcome(&[SECOND + 365 * 86_400 * SECOND]).lateness(&each_second(1));
    let histogram = lateness.histogram();
    assert_eq!(histogram.len(), 1);
    assert!(histogram.equivalent(histogram.max(), CEILING_NS));
    assert!(percentile_distribution(&histogram).contains("#[Max     = 360"));
}

#[test]
fn early_and_lost_timers_are_counted_apart() {
    let mut plan = each_second(6);
    plan.timers[4].cancelled = true;
    plan.timers[5].background = true;
    let fired = [
        SECOND - 1,
        2 * SECOND,
        3 * SECOND + 7,
        NOT_FIRED,
        NOT_FIRED,
        7 * SECOND,
    ];
    let lateness = outcome(&fired).lateness(&plan);
    assert_eq!((lateness.early, lateness.lost), (1, 1));
    assert_eq!(lateness.samples, [(2 * SECOND, 0), (3 * SECOND, 7)]);
}

#[test]
fn the_interval_log_has_a_tagged_entry_for_each_interval() {
    let folder = tempfile::tempdir().unwrap();
    let lateness = outcome(&[SECOND + 1_000, 2 * SECOND + 2_000]).lateness(&each_second(2));
    IntervalLog::create(folder.path())
        .unwrap()
        .append("tag", &lateness)
        .unwrap();

    let log = std::fs::read(folder.path().join("lateness.hlog")).unwrap();
    let intervals = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) => Some((interval.tag()?.as_str(), interval.max())),
        _ => None,
    });
    assert_eq!(
        intervals.collect::<Vec<_>>(),
        [("tag", 0.001), ("tag", 0.002)]
    );
}

#[test]
fn a_load_is_planned_as_described_and_survives_its_file() {
    let load = Load {
        rate: 5_000,
        delay: (Duration::ZERO, Duration::from_secs(1)),
        cancelled: 0.25,
        tick: Duration::from_millis(1),
        task_cost: Duration::from_micros(3),
        span: Duration::from_secs(2),
    };
    let plan = load.plan(&mut Rng::with_seed(0));
    assert_eq!(plan.timers.len(), 10_000);
    assert!((2_300..2_700).contains(&plan.timers.iter().filter(|t| t.cancelled).count()));
    let mut armed = vec![false; plan.timers.len()];
    for step in &plan.steps {
        assert!((0..=SECOND).contains(&(plan.timers[step.timer].due - step.at)));
        assert_eq!(armed[step.timer], step.cancel, "a cancel follows its arm");
        armed[step.timer] = !step.cancel;
    }
    assert!(
        plan.timers
            .iter()
            .zip(armed)
            .all(|(timer, armed)| armed != timer.cancelled)
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    plan.write(file.path()).unwrap();
    assert_eq!(Plan::read(file.path()).unwrap(), plan);
}

#[test]
fn each_heartbeat_keeps_its_own_grid() {
    let (period, span) = (Duration::from_secs(1), Duration::from_secs(3));
    let plan = shapes::heartbeats(100, period, span, &mut Rng::with_seed(0));
    assert_eq!((plan.steps.len(), plan.timers.len()), (100, 300));
    assert!(plan.timers.is_sorted_by_key(|timer| timer.due));
    let mut first_beats: Vec<_> = plan.steps.iter().map(|step| step.timer).collect();
    first_beats.sort_unstable();
    assert!(first_beats.into_iter().eq(0..100));
    for (beat, next) in plan.timers.iter().zip(&plan.timers[100..]) {
        assert_eq!(next.due - beat.due, SECOND);
    }
}
