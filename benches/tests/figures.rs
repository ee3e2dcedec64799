//! From runs to printed figures, to the pages that show them, and to the exit status.

use std::fs;
use std::time::Duration;

use shardwheel_benches::catalog::{Scale, Subject, Workload};
use shardwheel_benches::plan::Load;
use shardwheel_benches::report;
use shardwheel_benches::results::{Case, Metric, Results, Run};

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
        seconds: Default::default(),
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

/// The lines of the named table below its header, without their padding.
#[cfg(target_os = "linux")]
fn printed(results: &Results, table: &str) -> Option<Vec<String>> {
    let out = tempfile::tempdir().unwrap();
    report::write(results, out.path()).unwrap();
    let text = fs::read_to_string(out.path().join(format!("tables/{table}.md"))).ok()?;
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    Some(text.lines().skip(2).map(squeezed).collect())
}

#[test]
#[cfg(target_os = "linux")]
fn a_ratio_is_the_quotient_of_two_printed_medians() {
    // The median of the rounds' ratios would be 3.98, and the ratio of unrounded medians 5.01.
    let cells = [
        (Subject::Shardwheel, [10.0, 20.04, 50.0]),
        (Subject::ShardwheelId, [80.0; 3]),
        (Subject::Tokio, [1.0, 900.0, 900.0]),
        (Subject::Netty, [39.8, 200.0, 100.4]),
    ];
    let results = results(Workload::Churn, Metric::CpuNs, &cells);
    assert_eq!(
        printed(&results, "loops").unwrap(),
        ["| churn | 20 | 80 | 900 | 100 |"]
    );
    assert_eq!(
        printed(&results, "loop-ratios").unwrap(),
        [
            "| churn | Netty | 5 | - |",
            "| churn | closures | - | 0.250 |"
        ]
    );
    assert_eq!(
        printed(&results, "losses").unwrap(),
        ["| none | - | - | - |"]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_losses_are_those_of_ours_that_cost_more_than_the_best_peer() {
    let cells = [
        (Subject::Shardwheel, [40.0; 3]),
        (Subject::ShardwheelSleep, [100.0; 3]),
        (Subject::Tokio, [200.0; 3]),
        (Subject::Go, [50.0; 3]),
    ];
    let results = results(Workload::Fill, Metric::CpuNs, &cells);
    assert_eq!(
        printed(&results, "losses").unwrap(),
        ["| fill | Sleep | Go | 0.500 |"]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_net_cost_subtracts_the_program_with_no_timer() {
    let cells = [
        (Subject::NoTimer, [200.0, 190.0, 700.0]),
        (Subject::ShardwheelSleep, [240.0; 3]),
        (Subject::Tokio, [300.0; 3]),
        (Subject::TokioAlt, [260.0; 3]),
    ];
    let results = results(Workload::Rpc, Metric::CpuNs, &cells);
    assert_eq!(
        printed(&results, "programs").unwrap(),
        ["| rpc, net | 40 | 100 | 60 |"]
    );
    assert_eq!(
        printed(&results, "program-ratios").unwrap(),
        [
            "| rpc, net | tokio | 2.50 |",
            "| rpc, net | tokio alt | 1.50 |"
        ]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn there_is_no_ratio_without_a_peer_or_with_a_net_cost_below_zero() {
    let alone = [(Subject::Shardwheel, [1e9; 3])];
    let alone = results(Workload::Churn, Metric::CpuNs, &alone);
    assert_eq!(printed(&alone, "loop-ratios"), None);
    assert!(alone.faults().is_empty());

    let noisy = [
        (Subject::NoTimer, [200.0; 3]),
        (Subject::ShardwheelSleep, [199.0; 3]),
        (Subject::Tokio, [300.0; 3]),
    ];
    let noisy = results(Workload::Rpc, Metric::CpuNs, &noisy);
    assert_eq!(
        printed(&noisy, "programs").unwrap(),
        ["| rpc, net | -1 | 100 |"]
    );
    assert_eq!(printed(&noisy, "program-ratios"), None);
}

#[test]
#[cfg(target_os = "linux")]
fn publishing_replaces_tables_and_plots_or_changes_nothing() {
    let [out, docs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let run = |workload| {
        let results = results(workload, Metric::CpuNs, &[(Subject::Tokio, [7.0; 3])]);
        report::write(&results, out.path()).unwrap();
    };
    let pages = [docs.path().join("page.md")];
    let plot = docs.path().join("plots/cost.svg");
    fs::create_dir(docs.path().join("plots")).unwrap();
    let head = "Before.\n![Cost](plots/cost.svg)\n<!-- table: loops -->\n";

    run(Workload::Churn);
    let unclosed = format!("{head}Text.\n<!-- table: setting -->\n<!-- end -->\n");
    fs::write(&pages[0], &unclosed).unwrap();
    let error = report::publish(out.path(), &pages).unwrap_err();
    assert!(format!("{error:#}").contains("loops has no `<!-- end -->`"));
    assert_eq!(fs::read_to_string(&pages[0]).unwrap(), unclosed);
    assert!(!plot.exists());

    fs::write(&pages[0], format!("{head}stale\n<!-- end -->\nAfter.\n")).unwrap();
    let table = "| workload | tokio |\n|----------|------:|\n| churn    |     7 |\n";
    let expected = format!("{head}\n{table}\n<!-- end -->\nAfter.\n");
    for _ in 0..2 {
        report::publish(out.path(), &pages).unwrap();
        assert_eq!(fs::read_to_string(&pages[0]).unwrap(), expected);
    }
    assert!(fs::read_to_string(&plot).unwrap().contains("churn: CPU ns"));

    // The earlier run's files are not taken for this one's.
    run(Workload::Touch);
    let error = report::publish(out.path(), &pages).unwrap_err();
    assert!(format!("{error:#}").contains("has no plots/cost.svg"));
    assert_eq!(fs::read_to_string(&pages[0]).unwrap(), expected);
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
