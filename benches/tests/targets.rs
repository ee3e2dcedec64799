//! From runs to verdicts and to the exit status.

use std::time::Duration;

use shardwheel_benches::catalog::{Scale, Subject, Workload};
use shardwheel_benches::plan::Load;
use shardwheel_benches::results::{Case, Metric, Results, Run};
use shardwheel_benches::targets::verdicts;

fn results(workload: Workload, metric: Metric, cells: &[(Subject, [f64; 3])]) -> Results {
    let zero = Duration::ZERO;
    let mut results = Results {
        scale: Scale::QUICK,
        load: Load {
            rate: 1,
            delay: (zero, zero),
            cancelled: 0.0,
            tick: zero,
            task_cost: zero,
            span: zero,
        },
        cases: Default::default(),
        notes: Vec::new(),
        failures: Vec::new(),
    };
    let case = results
        .cases
        .entry(Case {
            workload,
            threads: 1,
        })
        .or_default();
    for &(subject, values) in cells {
        for (round, value) in values.into_iter().enumerate() {
            let run = Run {
                round,
                metrics: [(metric, value)].into(),
                ..Run::default()
            };
            case.entry(subject).or_default().add(run, Vec::new());
        }
    }
    results
}

#[test]
fn a_ratio_is_the_median_over_rounds_against_the_best_peer() {
    let cells = [
        (Subject::Shardwheel, [10.0, 20.0, 50.0]),
        (Subject::Tokio, [1.0, 900.0, 900.0]),
        (Subject::Netty, [40.0, 200.0, 100.0]),
    ];
    let verdicts = verdicts(&results(Workload::Churn, Metric::CpuNs, &cells));
    let [verdict] = &verdicts[..] else {
        panic!("{verdicts:?}")
    };
    assert!(verdict.measure.contains("netty"));
    assert_eq!(verdict.value, Some(4.0));
    assert!(verdict.must_reach.unwrap().holds(4.0));
    assert!(!verdict.goal.unwrap().holds(4.0));
}

#[test]
fn a_target_with_no_peer_to_compare_has_no_value() {
    let results = results(
        Workload::Churn,
        Metric::CpuNs,
        &[(Subject::Shardwheel, [1e9; 3])],
    );
    assert_eq!(verdicts(&results)[0].value, None);
    assert!(results.faults().is_empty());
}

#[test]
fn one_early_or_lost_timer_is_a_fault_unless_it_is_a_peers() {
    let cells = [
        (Subject::ShardwheelSleep, [0.0, 1.0, 0.0]),
        (Subject::Pingora, [9.0; 3]),
    ];
    for (metric, counts) in [
        (Metric::Early, "1 early, 0 lost"),
        (Metric::Lost, "0 early, 1 lost"),
    ] {
        let faults = results(Workload::Sparse, metric, &cells).faults();
        assert_eq!(faults, [format!("shardwheel-sleep on sparse 1T: {counts}")]);
    }
}
