//! Counts the witnesses' answers. Any two majorities of them meet, which is all that exclusion needs of a round.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Endpoint;
use crate::engine::SlotRange;

/// In a large Cluster only those with the lowest ids are witnesses.
pub(super) const MOST_CLUSTER_WITNESSES: usize = 15;

/// A primary as one witness knows it. Witnesses may know one node by several addresses, so they vote on `id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub id: String,
    pub endpoint: Endpoint,
}

/// One witness's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub witness: String,
    /// All the witnesses that it knows, itself among them, by id.
    pub members: BTreeMap<String, Endpoint>,
    /// In slot order.
    pub ranges: Vec<SlotRange<Candidate>>,
    /// How long a sentinel lets the primary be silent.
    pub down_after: Option<Duration>,
    /// A sentinel has begun a failover, and does not name the successor yet.
    pub promoting: bool,
}

/// The slots for which at least `needed` answers name the same primary with the same term, in order.
pub(crate) fn tally<N: Clone>(
    answers: &[&[SlotRange<N>]],
    needed: usize,
    same: impl Fn(&N, &N) -> bool,
) -> Vec<SlotRange<N>> {
    let all = || answers.iter().flat_map(|ranges| ranges.iter());
    let mut edges: Vec<u32> = all().flat_map(|range| [range.first.into(), u32::from(range.last) + 1]).collect();
    edges.sort_unstable();
    edges.dedup();
    let agree = |a: &SlotRange<N>, b: &SlotRange<N>| a.term == b.term && same(&a.node, &b.node);
    let mut agreed: Vec<SlotRange<N>> = Vec::new();
    for stretch in edges.windows(2) {
        let (first, last) = (stretch[0] as u16, (stretch[1] - 1) as u16);
        let votes: Vec<&SlotRange<N>> = answers
            .iter()
            .filter_map(|ranges| ranges.get(ranges.partition_point(|range| range.last < first)))
            .filter(|range| range.first <= first)
            .collect();
        let Some(&winner) = votes.iter().find(|a| votes.iter().filter(|b| agree(a, b)).count() >= needed) else {
            continue;
        };
        match agreed.last_mut() {
            Some(previous) if previous.last + 1 == first && agree(previous, winner) => previous.last = last,
            _ => agreed.push(SlotRange { first, last, ..winner.clone() }),
        }
    }
    agreed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(first: u16, last: u16, node: char, term: u64) -> SlotRange<char> {
        SlotRange { first, last, node, term }
    }

    #[test]
    fn a_slot_needs_a_majority_for_one_node_and_one_term() {
        let before = [range(0, 9, 'a', 1), range(10, 19, 'b', 2)];
        let moved = [range(0, 4, 'a', 1), range(5, 19, 'b', 3)];
        let failed_over = [range(0, 9, 'c', 4), range(10, 19, 'b', 3)];
        assert_eq!(tally(&[&before, &moved, &failed_over], 2, char::eq), [range(0, 4, 'a', 1), range(10, 19, 'b', 3)]);
        assert_eq!(tally(&[&before, &moved, &before], 2, char::eq), before);
        assert_eq!(tally(&[&before], 2, char::eq), []);
    }
}
