//! The checker: one sweep over each name's holds, in order of entry. It reads nothing else.

use super::{Ending, FaultSpan, Hold, Mode};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

/// Which promise was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViolationKind {
    /// An exclusive holder was beside another holder.
    Overlap,
    /// More permits were held than exist.
    TooManyPermits,
    /// A token was not above that of a grant known to be earlier: one that it conflicts with and
    /// that entered first, or any that entered before this worker began to wait and has left.
    /// Shared holders that waited at the same time may see their grants in any order.
    TokenOrder,
}

/// A grant that should not have been made as it was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// What is wrong with it.
    pub kind: ViolationKind,
    /// The grant.
    pub hold: Hold,
    /// An earlier one that it clashes with.
    pub earlier: Hold,
}

/// The verdict on a history.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Report {
    /// How many grants there were.
    pub grants: usize,
    /// How many faults there were.
    pub faults: usize,
    /// At most one of each kind for each grant, in order of time.
    pub violations: Vec<Violation>,
    /// Holds that were valid when a fault began, and still were when their worker left.
    pub survived: usize,
    /// Holds that ended in a loss.
    pub lost: usize,
    /// The longest time for which a name had a waiter, later served, and no holder.
    pub longest_pause: Duration,
}

impl Report {
    /// Whether there is no violation.
    pub fn is_ok(&self) -> bool {
        self.violations.is_empty()
    }

    /// How many violations are of this kind.
    pub fn count(&self, kind: ViolationKind) -> usize {
        self.violations.iter().filter(|violation| violation.kind == kind).count()
    }

    /// Panics if there is a violation, or no grant at all, since an empty history proves nothing.
    #[track_caller]
    pub fn assert_ok(&self) {
        assert!(self.is_ok() && self.grants > 0, "{self}");
    }
}

pub(super) fn check(holds: &[Hold], faults: &[FaultSpan]) -> Report {
    let mut report = Report { grants: holds.len(), faults: faults.len(), ..Report::default() };
    let mut fault_times: Vec<_> = faults.iter().map(|fault| fault.began).collect();
    fault_times.sort_unstable();

    let mut names = BTreeMap::<&str, Vec<(&Hold, Duration)>>::new();
    for hold in holds {
        report.lost += usize::from(hold.ending == Ending::Lost);
        // A guard that was never seen valid may have been granted long before its worker woke.
        let Some(until) = hold.valid_until else {
            continue;
        };
        names.entry(&hold.name).or_default().push((hold, until));
        let next_fault = fault_times.get(fault_times.partition_point(|&time| time < hold.entered));
        let met_fault = next_fault.is_some_and(|&time| time <= until);
        report.survived += usize::from(met_fault && hold.ending == Ending::Released);
    }
    for holds in names.values_mut() {
        holds.sort_by_key(|(hold, until)| (hold.entered, *until));
        sweep(holds, &mut report);
    }
    report.violations.sort_by_key(|violation| violation.hold.entered);
    report
}

fn sweep(holds: &[(&Hold, Duration)], report: &mut Report) {
    // Those inside, as (end, index).
    let mut inside = BTreeSet::<(Duration, usize)>::new();
    let mut writers_inside = BTreeSet::<(Duration, usize)>::new();
    let mut permits_out = 0;
    // Those who left, in that order, each with the highest token up to then.
    let mut left = Vec::<(Duration, Option<&Hold>)>::new();
    let (mut top, mut top_writer) = (None, None);
    let mut held_until = Duration::ZERO;

    for (index, &(hold, until)) in holds.iter().enumerate() {
        while let Some(&(end, gone)) = inside.first().filter(|(end, _)| *end <= hold.entered) {
            inside.pop_first();
            writers_inside.remove(&(end, gone));
            permits_out -= permits(holds[gone].0);
            left.push((end, higher(left.last().and_then(|last| last.1), Some(holds[gone].0))));
        }
        let mut blame = |kind, earlier: &Hold| {
            report.violations.push(Violation { kind, hold: hold.clone(), earlier: earlier.clone() });
        };

        let exclusive = hold.mode == Mode::Exclusive;
        if let Some(&(_, rival)) = if exclusive { &inside } else { &writers_inside }.last() {
            blame(ViolationKind::Overlap, holds[rival].0);
        }
        permits_out += permits(hold);
        if matches!(hold.mode, Mode::Permits { of, .. } if permits_out > u64::from(of)) {
            blame(ViolationKind::TooManyPermits, inside.last().map_or(hold, |&(_, rival)| holds[rival].0));
        }
        let left_before_asking = left[..left.partition_point(|(end, _)| *end < hold.asked)].last();
        let floor = if exclusive { top } else { higher(top_writer, left_before_asking.and_then(|last| last.1)) };
        if let Some(earlier) = floor.filter(|earlier| hold.token.is_some() && hold.token <= earlier.token) {
            blame(ViolationKind::TokenOrder, earlier);
        }

        let pause = hold.entered.saturating_sub(hold.asked.max(held_until));
        report.longest_pause = report.longest_pause.max(pause);
        held_until = held_until.max(until);
        inside.insert((until, index));
        top = higher(top, Some(hold));
        if exclusive {
            writers_inside.insert((until, index));
            top_writer = higher(top_writer, Some(hold));
        }
    }
}

fn permits(hold: &Hold) -> u64 {
    match hold.mode {
        Mode::Permits { held, .. } => held.into(),
        Mode::Exclusive | Mode::Shared => 0,
    }
}

fn higher<'a>(a: Option<&'a Hold>, b: Option<&'a Hold>) -> Option<&'a Hold> {
    a.into_iter().chain(b).max_by_key(|hold| hold.token)
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {:?}:", self.kind, self.hold.name)?;
        for (hold, joint) in [(&self.earlier, ""), (&self.hold, ", then")] {
            let Hold { worker, mode, entered, .. } = hold;
            let until = hold.valid_until.unwrap_or(*entered);
            write!(f, "{joint} {worker:?} ({mode:?}) from {entered:.6?} to {until:.6?}")?;
            if let Some(token) = hold.token {
                write!(f, " with token {token}")?;
            }
        }
        Ok(())
    }
}

/// One line of totals, then the first ten violations.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { grants, faults, violations, survived, lost, longest_pause } = self;
        write!(
            f,
            "{grants} grants, {faults} faults, {} violations, {survived} holders survived a fault, \
             {lost} lost their lock, longest pause {longest_pause:.2?}",
            violations.len()
        )?;
        violations.iter().take(10).try_for_each(|violation| write!(f, "\n  {violation}"))
    }
}
