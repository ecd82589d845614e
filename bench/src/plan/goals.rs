//! Goals are judged on medians, and only on what was measured: a missing row meets nothing.

use super::contenders::Role;
use crate::results::{Metric, Row};

#[derive(Clone, Debug)]
pub enum Rival {
    /// The peer at its defaults with the best figure for the goal's own metric.
    BestPeer,
    /// The peer at its defaults with the most grants a second.
    FastestPeer,
    BestThreadPeer,
    Row(String),
}

#[derive(Clone, Debug)]
pub enum Bound {
    /// At least this many times better: higher for a rate, lower for anything else.
    Ahead(f64, Rival),
    /// At most this many times worse.
    Within(f64, Rival),
    Under(f64),
    /// Under this in every round, not only the median one.
    AlwaysUnder(f64),
}

#[derive(Clone, Debug)]
pub struct Goal {
    pub row: String,
    pub metric: Metric,
    pub bound: Bound,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub figure: String,
    pub met: bool,
}

impl Rival {
    fn find<'a>(&self, rows: &'a [Row], metric: Metric) -> Option<&'a Row> {
        let best = |metric: Metric, eligible: fn(Role) -> bool| {
            let rows = rows.iter().filter(|row| eligible(row.role));
            let figures = rows.filter_map(|row| Some((row, metric.advantage(row.median(metric)?, 1.0))));
            figures.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(row, _)| row)
        };
        match self {
            Self::BestPeer => best(metric, Role::is_peer),
            Self::FastestPeer => best(Metric::Rate, Role::is_peer),
            Self::BestThreadPeer => best(metric, |role| role == Role::ThreadPeer),
            Self::Row(label) => rows.iter().find(|row| row.label == *label),
        }
    }

    fn describe(&self) -> &str {
        match self {
            Self::BestPeer => "the best peer",
            Self::FastestPeer => "the peer with the most grants",
            Self::BestThreadPeer => "the best peer on threads",
            Self::Row(label) => label,
        }
    }
}

/// The most grants a second of any peer at its defaults.
pub fn best_peer_rate(rows: &[Row]) -> Option<f64> {
    Rival::BestPeer.find(rows, Metric::Rate)?.median(Metric::Rate)
}

impl Goal {
    pub fn new(row: impl Into<String>, metric: Metric, bound: Bound) -> Self {
        Self { row: row.into(), metric, bound }
    }

    pub fn describe(&self) -> String {
        let title = self.metric.title();
        match (&self.bound, self.metric) {
            (Bound::Ahead(factor, rival), Metric::Rate) => {
                format!("{title}: {factor}x {}", rival.describe())
            }
            (Bound::Ahead(factor, rival), _) => {
                format!("{title}: {factor}x lower than {}", rival.describe())
            }
            (Bound::Within(factor, rival), Metric::Rate) => {
                format!("time per cycle: at most {factor}x {}", rival.describe())
            }
            (Bound::Within(factor, rival), _) => {
                format!("{title}: at most {factor}x {}", rival.describe())
            }
            (Bound::Under(bound), _) => format!("{title}: under {bound}"),
            (Bound::AlwaysUnder(bound), _) => format!("{title}: under {bound} in every round"),
        }
    }

    /// `None` if a figure that it needs is missing.
    pub fn judge(&self, rows: &[Row]) -> Option<Verdict> {
        let metric = self.metric;
        let ours = rows.iter().find(|row| row.label == self.row)?.spread(metric)?;
        let against = |rival: &Rival| {
            let row = rival.find(rows, metric)?;
            let named = match rival {
                Rival::Row(_) => String::new(),
                _ => format!(" ({})", row.label),
            };
            Some((metric.advantage(ours.median, row.median(metric)?), named))
        };
        let (figure, met) = match &self.bound {
            Bound::Ahead(factor, rival) => {
                let (lead, named) = against(rival)?;
                (format!("{lead:.2}x{named}"), lead >= *factor)
            }
            Bound::Within(factor, rival) => {
                let (lead, named) = against(rival)?;
                (format!("{:.2}x{named}", lead.recip()), lead.recip() <= *factor)
            }
            Bound::Under(bound) => (metric.show(ours.median), ours.median < *bound),
            Bound::AlwaysUnder(bound) => (metric.show(ours.most), ours.most < *bound),
        };
        Some(Verdict { figure, met })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(label: &str, role: Role, rate: f64, wait: f64) -> Row {
        let rounds = vec![[(Metric::Rate, rate), (Metric::WaitP99, wait)].into()];
        Row { label: label.into(), role, run: String::new(), rounds, failure: None }
    }

    fn judge(rows: &[Row], metric: Metric, bound: Bound) -> Option<(String, bool)> {
        Goal::new("ours", metric, bound).judge(rows).map(|verdict| (verdict.figure, verdict.met))
    }

    #[test]
    fn the_best_peer_is_chosen_for_each_metric_among_those_at_their_defaults() {
        let rows = [
            row("ours", Role::Ours, 900.0, 10.0),
            row("quick", Role::TaskPeer, 450.0, 400.0),
            row("fair", Role::ThreadPeer, 300.0, 30.0),
            row("eager", Role::Tuned, 2000.0, 1.0),
        ];
        let ahead = |metric, factor, rival| judge(&rows, metric, Bound::Ahead(factor, rival));
        assert_eq!(ahead(Metric::Rate, 1.8, Rival::BestPeer), Some(("2.00x (quick)".into(), true)));
        assert_eq!(ahead(Metric::WaitP99, 10.0, Rival::BestPeer), Some(("3.00x (fair)".into(), false)));
        assert_eq!(ahead(Metric::WaitP99, 10.0, Rival::FastestPeer), Some(("40.00x (quick)".into(), true)));
        let within = Bound::Within(1.5, Rival::Row("eager".into()));
        assert_eq!(judge(&rows, Metric::Rate, within), Some(("2.22x".into(), false)));
    }

    #[test]
    fn a_peer_that_did_not_finish_is_not_beaten() {
        let failed = Row { failure: Some("did not finish".into()), ..row("peer", Role::TaskPeer, 1.0, 1.0) };
        let rows = [row("ours", Role::Ours, 900.0, 10.0), failed];
        assert_eq!(judge(&rows, Metric::Rate, Bound::Ahead(1.0, Rival::BestPeer)), None);
    }
}
