//! Where a peer wins.

use std::collections::BTreeMap;

use crate::figure::Figure;
use crate::results::{Metric, Results};

/// A list of every figure of ours that a peer clearly beats, under the best peer that does.
pub fn losses(results: &Results) -> String {
    let mut list = String::new();
    for row @ (case, metric) in results.rows() {
        let beats = |a: Figure, b: Figure| match metric {
            Metric::Rate => b.is_clearly_below(a),
            _ => a.is_clearly_below(b),
        };
        let mut peers: Vec<_> = results
            .figures(row)
            .filter(|(subject, _)| subject.is_peer())
            .collect();
        peers.sort_by(|a, b| a.1.median.total_cmp(&b.1.median));
        if metric == Metric::Rate {
            peers.reverse();
        }
        let mut losers = BTreeMap::<_, Vec<_>>::new();
        for (ours, figure) in results
            .figures(row)
            .filter(|(subject, _)| subject.is_ours())
        {
            if let Some(&(peer, best)) = peers.iter().find(|peer| beats(peer.1, figure)) {
                let loss = match metric {
                    // The peer's count is usually zero, which gives no ratio.
                    Metric::Switches => format!("{ours} {figure}"),
                    _ => format!("{ours} {}", figure.times(best)),
                };
                losers.entry(peer).or_default().push(loss);
            }
        }
        for (peer, ours) in losers {
            let (metric, ours) = (metric.label(), ours.join(", "));
            list += &format!("- {case}, {metric}, against {peer}: {ours}\n");
        }
    }
    if list.is_empty() {
        return "No peer is ahead by more than the noise.\n".into();
    }
    list
}
