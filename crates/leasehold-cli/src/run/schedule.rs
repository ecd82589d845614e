//! When the tree gets SIGTERM and SIGKILL. SIGKILL always comes one margin before trust ends.
//!
//! Time is passed in, and nothing here does I/O.

use std::time::Duration;

use super::channel::Cause;

/// The time that SIGKILL is given to work, and that SIGTERM is given before it when trust runs out.
///
/// It is small so that a holder outlasts a long outage, with a floor for a busy machine.
pub fn margin(lease: Duration) -> Duration {
    let floor = Duration::from_millis(100).min(lease / 8);
    floor.max(lease / 50)
}

#[derive(Debug, PartialEq)]
pub enum Step {
    WaitUntil(Duration),
    /// `wake` says that there is time for stopped processes to be continued and clean up.
    Terminate {
        wake: bool,
    },
    Kill,
}

pub struct Schedule {
    pub trust_ends: Duration,
    margin: Duration,
    kill_after: Duration,
    planned: Option<(Duration, Cause)>,
    /// Stopping is final, even if a late renewal arrives.
    begun: Option<(Duration, Cause)>,
}

impl Schedule {
    pub fn new(lease: Duration, trust_ends: Duration, kill_after: Duration) -> Self {
        Self { trust_ends, margin: margin(lease), kill_after, planned: None, begun: None }
    }

    /// Plans a stop, unless an earlier one is planned.
    pub fn stop_at(&mut self, at: Duration, cause: Cause) {
        if self.planned.is_none_or(|(planned, _)| at < planned) {
            self.planned = Some((at, cause));
        }
    }

    /// Why the tree is being stopped, if it is.
    pub fn cause(&self) -> Option<Cause> {
        self.begun.map(|(_, cause)| cause)
    }

    pub fn step(&mut self, now: Duration) -> Step {
        let last_kill = self.trust_ends.saturating_sub(self.margin);
        let last_term = last_kill.saturating_sub(self.margin);
        if let Some((begun, _)) = self.begun {
            let kill = last_kill.min(begun + self.kill_after);
            return if now < kill { Step::WaitUntil(kill) } else { Step::Kill };
        }
        let planned = self.planned.filter(|(at, _)| *at < last_term);
        let (term, cause) = planned.unwrap_or((last_term, Cause::Lock));
        if now < term {
            return Step::WaitUntil(term);
        }
        self.begun = Some((now, cause));
        if now < last_kill {
            let wake = now < last_term;
            Step::Terminate { wake }
        } else {
            Step::Kill
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(ms: u64) -> Duration {
        Duration::from_millis(ms)
    }

    fn default_lease() -> Schedule {
        Schedule::new(ms(15_000), ms(15_000), ms(5000))
    }

    #[test]
    fn running_out_of_trust_takes_the_last_four_percent() {
        let mut schedule = default_lease();
        assert_eq!(schedule.step(ms(0)), Step::WaitUntil(ms(14_400)));
        assert_eq!(schedule.step(ms(14_400)), Step::Terminate { wake: false });
        assert_eq!(schedule.step(ms(14_400)), Step::WaitUntil(ms(14_700)));
        assert_eq!(schedule.step(ms(14_700)), Step::Kill);
        assert_eq!(schedule.cause(), Some(Cause::Lock));
    }

    #[test]
    fn a_planned_stop_leaves_time_but_never_more_than_trust_allows() {
        for (at, kill) in [(1000, 6000), (12_000, 14_700)] {
            let mut schedule = default_lease();
            schedule.stop_at(ms(at), Cause::Overtime);
            schedule.stop_at(ms(at + 1), Cause::Lock);
            assert_eq!(schedule.step(ms(at)), Step::Terminate { wake: true });
            assert_eq!(schedule.step(ms(at)), Step::WaitUntil(ms(kill)));
            assert_eq!(schedule.cause(), Some(Cause::Overtime));
        }
    }

    #[test]
    fn waking_up_late_goes_straight_to_the_kill() {
        assert_eq!(default_lease().step(ms(60_000)), Step::Kill);
    }

    #[test]
    fn a_late_renewal_delays_the_kill_but_does_not_cancel_it() {
        let mut schedule = default_lease();
        schedule.step(ms(14_400));
        schedule.trust_ends = ms(29_000);
        assert_eq!(schedule.step(ms(14_800)), Step::WaitUntil(ms(19_400)));
    }

    #[test]
    fn short_leases_have_a_floor_that_leaves_room_to_renew() {
        assert_eq!(margin(ms(2000)), ms(100));
        assert_eq!(margin(ms(400)), ms(50));
    }
}
