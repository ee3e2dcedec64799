//! From runs to printed figures, and to the pages that show them.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use shardwheel_benches::catalog::{Case, Scale, Subject, Subject::*, Workload};
use shardwheel_benches::figure::Figure;
use shardwheel_benches::lateness::Lateness;
use shardwheel_benches::plan::{NOT_FIRED, Plan};
use shardwheel_benches::publish::{Piece, publish};
use shardwheel_benches::results::{Metric, Results, Row};
use shardwheel_benches::setting::Setting;
use shardwheel_benches::{latency, report};

fn no_results() -> Results {
    Results::new(Setting::here(Scale::QUICK, None, Vec::new()).unwrap())
}

/// Seven runs of each subject, from 3 steps below its median to 3 above.
fn measured(workload: Workload, metric: Metric, cells: &[(Subject, f64, f64)]) -> (Results, Row) {
    let mut results = no_results();
    let row = (
        Case {
            workload,
            threads: 1,
        },
        metric,
    );
    for &(subject, median, step) in cells {
        let runs = [0, 3, -1, 2, -3, 1, -2].map(|steps| median + step * f64::from(steps));
        results
            .values
            .extend(runs.map(|value| (row, subject, value)));
    }
    (results, row)
}

#[test]
fn a_figure_shows_its_median_and_spread_whatever_the_outliers() {
    let figure = Figure::of([900.0, 40.0, 1.0, 44.0, 42.0, 36.0, 38.0]).unwrap();
    assert_eq!(figure.to_string(), "40±4");
    assert_eq!(Figure::of([]), None);
}

#[test]
fn a_difference_within_the_noise_is_level_and_no_loss() {
    let cells = [
        (Closures, 50.0, 1.0),
        (Sleep, 130.0, 10.0),
        (Tokio, 100.0, 10.0),
    ];
    let (results, row) = measured(Workload::Churn, Metric::Cpu, &cells);
    assert_eq!(results.gain(row, Closures, Tokio).unwrap(), "2.00×");
    assert_eq!(results.gain(row, Sleep, Tokio).unwrap(), "level");
    assert!(report::losses(&results).starts_with("No peer"));
}

#[test]
fn a_noisy_best_peer_does_not_hide_a_loss_to_the_next() {
    let cells = [(Sleep, 100.0, 1.0), (Tokio, 80.0, 1.0), (Netty, 70.0, 20.0)];
    let (results, _) = measured(Workload::Fill, Metric::Bytes, &cells);
    assert_eq!(
        report::losses(&results),
        "- fill, bytes, against tokio: Sleep 1.25×\n"
    );
}

#[test]
fn fewer_requests_a_second_is_a_loss() {
    let cells = [
        (ShardwheelTokio, 80.0, 1.0),
        (Sleep, 120.0, 1.0),
        (Tokio, 100.0, 1.0),
    ];
    let (results, row) = measured(Workload::Server, Metric::Rate, &cells);
    assert_eq!(results.gain(row, Sleep, Tokio).unwrap(), "1.20×");
    assert!(report::losses(&results).ends_with("against tokio: shardwheel-tokio 0.80×\n"));
}

#[test]
fn what_a_timer_adds_is_free_of_the_machines_drift() {
    let cells = [(NoTimer, 400.0, 50.0), (Tokio, 440.0, 50.0)];
    let (results, row) = measured(Workload::Rpc, Metric::Cpu, &cells);
    assert_eq!(results.added(row, Tokio).unwrap().to_string(), "40");
    assert!(report::details(&results).contains("40 (10%)"));
}

#[test]
fn a_servers_share_is_of_the_time_that_a_request_takes() {
    let cells = [
        (NoTimer, 1000.0, 0.0),
        (ShardwheelTokio, 800.0, 0.0),
        (Tokio, 500.0, 0.0),
    ];
    let (results, row) = measured(Workload::Pipelined, Metric::Rate, &cells);
    assert_eq!(results.share(row, ShardwheelTokio, Tokio), Some(0.25));
}

#[test]
fn the_unstable_build_has_its_own_baseline() {
    let cells = [
        (NoTimer, 100.0, 0.0),
        (NoTimerAlt, 120.0, 0.0),
        (TokioAlt, 150.0, 0.0),
    ];
    let (results, row) = measured(Workload::Rpc, Metric::Cpu, &cells);
    assert_eq!(results.added(row, TokioAlt).unwrap().median, 30.0);
}

#[test]
fn a_run_with_a_fault_or_a_gap_is_not_published() {
    let (mut results, (case, _)) = measured(Workload::Server, Metric::Rate, &[(Tokio, 9.0, 1.0)]);
    let latency = latency::Report {
        results: no_results(),
        plots: Vec::new(),
    };
    assert!(report::pieces(&results, &latency).is_ok());
    results.faults.push((case, "1 early".into()));
    assert!(report::pieces(&results, &latency).is_err());

    results.rounds.push(case);
    let gap = report::ensure_complete(&results).unwrap_err().to_string();
    assert!(gap.starts_with("pipelined has not been measured"), "{gap}");
}

#[test]
fn publishing_replaces_every_piece_or_none() {
    let root = tempfile::tempdir().unwrap();
    let [readme, plot] = ["README.md", "docs/plots/p.svg"].map(|file| root.path().join(file));
    fs::create_dir(root.path().join("docs")).unwrap();
    fs::write(root.path().join("docs/benchmarks.md"), "").unwrap();
    let pieces = [
        Piece::Plot("p".into(), "<svg/>".into()),
        Piece::Text("a", "new\n".into()),
    ];

    let unclosed = "<!-- generated: a -->\nKept.\n<!-- generated: b -->\n<!-- end -->\n";
    for page in [unclosed, "No marker.\n"] {
        fs::write(&readme, page).unwrap();
        assert!(publish(root.path(), &pieces).is_err());
        assert_eq!(fs::read_to_string(&readme).unwrap(), page);
        assert!(!plot.exists());
    }
    fs::write(&readme, "A\n<!-- generated: a -->\nold\n<!-- end -->\nZ\n").unwrap();
    publish(root.path(), &pieces).unwrap();
    let page = fs::read_to_string(&readme).unwrap();
    assert_eq!(page, "A\n<!-- generated: a -->\n\nnew\n\n<!-- end -->\nZ\n");
    assert_eq!(fs::read_to_string(&plot).unwrap(), "<svg/>");
}

#[test]
fn early_and_lost_timers_are_counted_apart() {
    let plan = Plan::of(vec![10, 20, 30, 40], &mut Rng::with_seed(0));
    let error = Lateness::of(&plan, &[9, 19, 30, NOT_FIRED]).unwrap_err();
    assert_eq!(error.to_string(), "2 early, 1 lost");
}

#[test]
fn lateness_belongs_to_the_interval_in_which_the_timer_was_due() {
    let plan = Plan::of(vec![0, 99_000_000, 250_000_000], &mut Rng::with_seed(0));
    let lateness = Lateness::of(&plan, &[0, 101_000_000, 250_000_100]).unwrap();
    let counts: Vec<_> = lateness
        .intervals
        .iter()
        .map(|interval| interval.len())
        .collect();
    assert_eq!(counts, [2, 0, 1]);
    assert_eq!(format!("{:.2}", lateness.ms_at(0.99)), "2.00");
}

#[test]
fn each_heartbeat_keeps_its_own_grid() {
    let (period, span) = (Duration::from_secs(1), Duration::from_secs(3));
    let plan = Plan::heartbeats(100, period, span, &mut Rng::with_seed(0));
    assert_eq!((plan.armed.len(), plan.due.len()), (100, 300));
    assert!(
        plan.due
            .iter()
            .zip(&plan.due[100..])
            .all(|(beat, next)| next - beat == 1_000_000_000)
    );
}
