//! The targets themselves.

use super::Bound::{self, Above, AtLeast, AtMost, Below};
use super::{Verdict, best_peer, bytes, cpu, p99_ms, paired, ratio};
use crate::catalog::{Subject, Workload};
use crate::results::{Case, Cell, Metric, Results};

/// One verdict for each target on each of shardwheel's cells.
pub fn verdicts(results: &Results) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for (&case, cells) in &results.cases {
        for (&subject, cell) in cells.iter().filter(|(subject, _)| !subject.is_peer()) {
            judge(
                results,
                case,
                subject,
                cell,
                |measure, value, must_reach, goal| {
                    let measure = measure.to_owned();
                    verdicts.push(Verdict {
                        case,
                        subject,
                        measure,
                        value,
                        must_reach,
                        goal,
                    });
                },
            );
        }
    }
    verdicts
}

fn judge(
    results: &Results,
    case: Case,
    subject: Subject,
    cell: &Cell,
    mut target: impl FnMut(&str, Option<f64>, Option<Bound>, Option<Bound>),
) {
    use Workload as W;
    let ours = Some(cell);
    let ours_on = |workload| {
        results.cell(
            Case {
                workload,
                threads: 1,
            },
            subject,
        )
    };
    let peer = |peer| results.cell(case, peer);
    let closures = subject == Subject::Shardwheel;

    let against_best = match (case.workload, case.threads) {
        (W::Churn | W::Window | W::Reset, 1) if closures => Some((AtLeast(3.0), AtLeast(5.0))),
        (W::Churn | W::Window | W::Reset, 1) => Some((AtLeast(2.0), AtLeast(4.0))),
        (W::Mixed | W::Swing | W::Fill, 1) | (W::Handoff, _) => Some((Above(1.0), AtLeast(2.0))),
        _ => None,
    };
    if let Some((must_reach, goal)) = against_best {
        let best = best_peer(results, case);
        let name = best.map_or("none".into(), |(name, _)| name.to_string());
        let value = ratio(best.map(|(_, cell)| cell), ours, cpu);
        target(
            &format!("CPU, best peer ({name}) / ours"),
            value,
            Some(must_reach),
            Some(goal),
        );
    }

    match (case.workload, case.threads) {
        (W::Churn | W::Window | W::Reset, 2) => {
            let value = ratio(ours, ours_on(case.workload), cpu);
            target(
                "CPU, 2 threads / 1 thread",
                value,
                Some(AtMost(1.25)),
                Some(AtMost(1.05)),
            );
        }
        (W::Fill, 1) if closures => {
            target(
                "bytes per timer",
                cell.median(bytes),
                Some(AtMost(80.0)),
                Some(AtMost(56.0)),
            );
        }
        (W::FillHuge, 1) => {
            let (must_reach, goal) = (Some(AtMost(1.5)), Some(AtMost(1.1)));
            target(
                "CPU / fill's",
                ratio(ours, ours_on(W::Fill), cpu),
                must_reach,
                goal,
            );
            target(
                "bytes / fill's",
                ratio(ours, ours_on(W::Fill), bytes),
                must_reach,
                goal,
            );
        }
        (W::Expiry, 1) => {
            let wrong = cell.total(Metric::Early) + cell.total(Metric::Lost);
            let netty = peer(Subject::Netty);
            target("timers early or lost", Some(wrong), Some(AtMost(0.0)), None);
            target(
                "p99 / netty's",
                ratio(ours, netty, p99_ms),
                Some(Below(1.0)),
                None,
            );
            target("p99, ms", cell.median(p99_ms), None, Some(AtMost(1.1)));
            target(
                "CPU / netty's",
                ratio(ours, netty, cpu),
                Some(Below(1.0)),
                Some(AtMost(0.5)),
            );
        }
        (W::SparseFine, 1) => {
            let value = ratio(ours, peer(Subject::AsyncIo), p99_ms);
            let must_reach = AtMost(if closures { 2.0 } else { 1.25 });
            target(
                "p99 / async-io's",
                value,
                Some(must_reach),
                Some(Below(1.0)),
            );
        }
        (W::Idle, _) => {
            let switches = cell.median_of(Metric::ContextSwitches);
            target("context switches", switches, Some(AtMost(0.0)), None);
        }
        (W::SlowTask, 1) => {
            let added = paired((ours, ours_on(W::NoSlowTask)), p99_ms, |a, b| a - b);
            target(
                "p99 less no-slow-task's, ms",
                added,
                Some(AtMost(1.0)),
                None,
            );
        }
        _ => {}
    }
}
