//! Judges a round from the times that its workers noted. Workers give up when the round ends,
//! so nothing after its end counts, for speed or for exclusion.

use crate::clock::{MICROSECOND, MILLISECOND, Nanos, seconds};
use crate::plan::Shape;
use crate::protocol::{Cycle, Primitive};
use crate::results::{Metric, Sample, Spread};
use std::ops::Range;

#[derive(Debug, thiserror::Error)]
#[error("broke exclusion: {holders} conflicting holders at once")]
pub struct Overlap {
    holders: usize,
}

pub struct History {
    cycles: Vec<Cycle>,
    /// The measured part of the round. Exclusion is checked before it as well.
    window: Range<Nanos>,
}

impl History {
    pub fn new(mut cycles: Vec<Cycle>, window: Range<Nanos>) -> Self {
        let clip = |time: Nanos| {
            if time == 0 { window.end } else { time.min(window.end) }
        };
        for cycle in &mut cycles {
            (cycle.granted, cycle.released) = (clip(cycle.granted), clip(cycle.released));
        }
        Self { cycles, window }
    }

    fn granted(&self) -> impl Iterator<Item = &Cycle> {
        self.cycles.iter().filter(|cycle| self.window.contains(&cycle.granted))
    }

    pub fn grants_in(&self, stretch: &Range<Nanos>) -> usize {
        self.granted().filter(|cycle| stretch.contains(&cycle.granted)).count()
    }

    /// Grants a second, if there were any.
    pub fn rate(&self) -> Option<f64> {
        let grants = self.granted().count();
        (grants > 0).then(|| grants as f64 / seconds(self.window.end - self.window.start))
    }

    /// Checks that the holders of one name never conflicted, and returns the most at once.
    pub fn check_exclusion(&self, shape: &Shape) -> Result<usize, Overlap> {
        let capacity = match shape.primitive {
            Primitive::Semaphore => shape.permits as usize,
            _ => 1,
        };
        let mut events = Vec::new();
        for cycle in self.cycles.iter().filter(|cycle| cycle.granted < cycle.released) {
            events.extend([(cycle.granted, true, cycle.shared), (cycle.released, false, cycle.shared)]);
        }
        // At equal times a release sorts first.
        events.sort_unstable();
        let (mut readers, mut others, mut peak) = (0, 0, 0);
        for (_, begins, shared) in events {
            let count = if shared { &mut readers } else { &mut others };
            *count = if begins { *count + 1 } else { *count - 1 };
            if others > capacity || (others > 0 && readers > 0) {
                return Err(Overlap { holders: readers + others });
            }
            peak = peak.max(readers + others);
        }
        Ok(peak)
    }

    /// Waits, holds and idle time, for a round on one name.
    pub fn contention(&self, round_trip: Nanos) -> Sample {
        let mut sample = Sample::new();
        // A wait that the round cut short counts with its length so far, or starving would pay.
        let waited = self.cycles.iter().filter(|cycle| cycle.granted >= self.window.start);
        let wait = |cycle: &Cycle| (cycle.granted - cycle.asked, cycle.granted == self.window.end);
        let mut waits: Vec<(Nanos, bool)> = waited.map(wait).collect();
        waits.sort_unstable();
        let rank = (waits.len() * 99).div_ceil(100).saturating_sub(1);
        if let Some(&(p99, cut_short)) = waits.get(rank) {
            sample.insert(Metric::WaitP99, p99 as f64 / MILLISECOND as f64);
            sample.insert(Metric::WaitP99CutShort, f64::from(cut_short));
            sample.insert(Metric::WaitMost, waits[waits.len() - 1].0 as f64 / MILLISECOND as f64);
        }

        let mut holds: Vec<_> = self.granted().map(|cycle| (cycle.granted, cycle.released)).collect();
        holds.sort_unstable();
        let lengths = holds.iter().map(|(from, to)| ((to - from) / MICROSECOND) as f64);
        sample.extend(Spread::of(lengths).map(|spread| (Metric::Hold, spread.median)));
        if holds.len() > 1 {
            let idle: Nanos = holds.windows(2).map(|pair| (pair[1].0 - pair[0].1).max(0)).sum();
            sample.insert(Metric::Idle, idle as f64 / (holds.len() - 1) as f64 / round_trip as f64);
        }
        sample
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(primitive: Primitive, holds: &[(Nanos, Nanos, bool)]) -> Option<usize> {
        let cycle = |&(granted, released, shared)| Cycle { asked: 1, granted, released, shared };
        let shape = Shape { primitive, permits: 2, ..Shape::SOLO };
        History::new(holds.iter().map(cycle).collect(), 50..100).check_exclusion(&shape).ok()
    }

    #[test]
    fn a_mutex_has_one_holder() {
        assert_eq!(check(Primitive::Mutex, &[(20, 30, false), (10, 20, false)]), Some(1));
        assert_eq!(check(Primitive::Mutex, &[(10, 21, false), (20, 30, false)]), None);
    }

    #[test]
    fn a_hold_that_was_never_released_lasts_to_the_end_and_no_longer() {
        assert_eq!(check(Primitive::Mutex, &[(10, 0, false), (90, 95, false)]), None);
        assert_eq!(check(Primitive::Mutex, &[(10, 0, false), (101, 105, false), (0, 0, false)]), Some(1));
    }

    #[test]
    fn readers_share_with_readers_only() {
        assert_eq!(check(Primitive::RwLock, &[(10, 30, true), (20, 40, true)]), Some(2));
        assert_eq!(check(Primitive::RwLock, &[(10, 30, true), (20, 40, false)]), None);
        assert_eq!(check(Primitive::RwLock, &[(10, 30, false), (20, 40, true)]), None);
    }

    #[test]
    fn a_semaphore_has_no_more_holders_than_permits() {
        let holds = [(10, 40, false), (20, 40, false), (30, 40, false)];
        assert_eq!(check(Primitive::Semaphore, &holds[..2]), Some(2));
        assert_eq!(check(Primitive::Semaphore, &holds), None);
    }

    #[test]
    fn a_starved_task_counts_towards_the_wait_but_not_the_rate() {
        let ms = MILLISECOND;
        let served = Cycle { asked: 199 * ms, granted: 200 * ms, released: 201 * ms, shared: false };
        let starved = Cycle { asked: 50 * ms, ..Cycle::default() };
        let history = History::new(vec![served, starved], 100 * ms..600 * ms);
        assert_eq!(history.rate(), Some(2.0));
        let sample = history.contention(ms);
        assert_eq!((sample[&Metric::WaitP99], sample[&Metric::WaitP99CutShort]), (550.0, 1.0));
    }
}
