use leasehold_testbed::Mode::{Exclusive, Shared};
use leasehold_testbed::ViolationKind::{Overlap, TokenOrder, TooManyPermits};
use leasehold_testbed::{Ending, FaultSpan, History, Hold, Mode, ViolationKind};
use std::time::Duration;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A hold that was asked for at time zero.
fn hold(mode: Mode, token: u64, entered: u64, until: u64) -> Hold {
    Hold {
        worker: format!("worker-{}", token % 100),
        name: "job".into(),
        mode,
        token: Some(token),
        asked: Duration::ZERO,
        entered: ms(entered),
        valid_until: Some(ms(until)),
        ending: Ending::Released,
    }
}

fn permits(held: u32) -> Mode {
    Mode::Permits { held, of: 3 }
}

fn history(holds: impl IntoIterator<Item = Hold>) -> History {
    let history = History::new();
    holds.into_iter().for_each(|hold| history.push(hold));
    history
}

fn verdict<const N: usize>(holds: [Hold; N]) -> Vec<ViolationKind> {
    history(holds).check().violations.iter().map(|violation| violation.kind).collect()
}

#[test]
fn a_writer_beside_anyone_is_rejected() {
    for (first, second) in [(Exclusive, Exclusive), (Exclusive, Shared), (Shared, Exclusive), (permits(1), Exclusive)] {
        assert_eq!(verdict([hold(first, 1, 0, 10), hold(second, 2, 9, 20)]), [Overlap]);
        assert_eq!(verdict([hold(first, 1, 0, 10), hold(second, 2, 5, 5)]), [Overlap]);
        assert_eq!(verdict([hold(first, 1, 0, 10), hold(second, 2, 10, 20)]), []);
    }
}

#[test]
fn readers_and_other_names_may_overlap() {
    let other_name = Hold { name: "other".into(), ..hold(Exclusive, 1, 0, 10) };
    assert_eq!(verdict([hold(Shared, 2, 0, 10), hold(Shared, 3, 1, 9), other_name]), []);
}

#[test]
fn more_permits_than_exist_are_rejected() {
    assert_eq!(verdict([hold(permits(2), 1, 0, 9), hold(permits(1), 2, 1, 3), hold(permits(1), 3, 4, 9)]), []);
    assert_eq!(verdict([hold(permits(2), 1, 0, 9), hold(permits(2), 2, 8, 20)]), [TooManyPermits]);
}

#[test]
fn tokens_that_repeat_or_fall_are_rejected() {
    for (first, second) in [(Exclusive, Exclusive), (Exclusive, Shared), (Shared, Exclusive)] {
        for token in [4, 5] {
            assert_eq!(verdict([hold(first, 5, 0, 1), hold(second, token, 2, 3)]), [TokenOrder]);
        }
    }
}

#[test]
fn readers_tokens_are_ordered_only_if_one_left_before_the_other_asked() {
    let second = |asked| Hold { asked: ms(asked), ..hold(Shared, 4, 10, 11) };
    assert_eq!(verdict([hold(Shared, 5, 0, 5), second(4)]), []);
    assert_eq!(verdict([hold(Shared, 5, 0, 5), second(6)]), [TokenOrder]);
}

#[test]
fn a_guard_that_was_never_valid_proves_nothing() {
    let woke_late = Hold { valid_until: None, ending: Ending::Lost, ..hold(Exclusive, 1, 5, 5) };
    assert_eq!(verdict([hold(Exclusive, 2, 0, 10), woke_late]), []);
}

#[test]
#[should_panic(expected = "0 grants")]
fn an_empty_history_does_not_pass() {
    History::new().check().assert_ok();
}

#[test]
fn the_sweep_agrees_with_comparing_every_pair() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut seen = [0; 3];
    for _ in 0..2000 {
        let holds: Vec<_> = (0..6)
            .map(|place| {
                let mode = [Exclusive, Shared, permits(1), permits(2)][random.usize(..4)];
                let entered = place * 4 + random.u64(..4);
                let asked = ms(random.u64(..=entered));
                Hold { asked, ..hold(mode, place + random.u64(..3), entered, entered + random.u64(..8)) }
            })
            .collect();
        let mut expected = [0; 3];
        for (place, late) in holds.iter().enumerate() {
            let earlier = || holds[..place].iter();
            let inside = || earlier().filter(|early| early.valid_until > Some(late.entered));
            let conflicts = |early: &Hold| early.mode == Exclusive || late.mode == Exclusive;
            let count = |hold: &Hold| {
                if let Mode::Permits { held, .. } = hold.mode { held } else { 0 }
            };
            let precedes = |early: &&Hold| conflicts(early) || early.valid_until < Some(late.asked);
            expected[0] += usize::from(inside().any(conflicts));
            expected[1] += usize::from(count(late) > 0 && inside().chain([late]).map(count).sum::<u32>() > 3);
            expected[2] += usize::from(earlier().filter(precedes).any(|early| early.token >= late.token));
        }
        let report = history(holds.iter().rev().cloned()).check();
        assert_eq!([Overlap, TooManyPermits, TokenOrder].map(|kind| report.count(kind)), expected, "{holds:#?}");
        seen = std::array::from_fn(|kind| seen[kind] + expected[kind]);
    }
    assert!(seen.iter().all(|count| *count > 100), "{seen:?}");
}

#[test]
fn the_report_counts_survivors_losses_and_the_longest_pause() {
    let history = history([
        hold(Exclusive, 1, 0, 10),
        Hold { ending: Ending::Lost, ..hold(Exclusive, 2, 11, 20) },
        hold(Exclusive, 3, 50, 60),
        Hold { asked: ms(499), ..hold(Exclusive, 4, 500, 510) },
    ]);
    for began in [5, 15] {
        history.push_fault(FaultSpan { label: "flush".into(), began: ms(began), ended: ms(began + 1) });
    }
    let report = history.check();
    assert_eq!((report.grants, report.faults, report.survived, report.lost), (4, 2, 1, 1));
    assert_eq!(report.longest_pause, ms(30));
}

#[test]
fn writers_of_one_file_are_judged_together_even_if_one_never_leaves() {
    let directory = tempfile::tempdir().unwrap();
    let (path, copy) = (directory.path().join("history"), directory.path().join("copy"));
    let [first, second] = [(); 2].map(|()| History::append_to(&path).unwrap());
    let name = "a b\n%20é";
    let mut killed = first.attempt("", name, Exclusive).enter(Some(1), || true);
    let stay = second.attempt("second", name, permits(2)).enter(None, || true);
    second.fault("a fault", || killed.confirm(|| true));
    assert!(!stay.leave(|| false));

    let loaded = History::load(&path).unwrap();
    assert_eq!(loaded.holds(), [first.holds(), second.holds()].concat());
    assert_eq!(loaded.faults(), second.faults());
    assert_eq!(loaded.check().count(Overlap), 1);
    loaded.save(&copy).unwrap();
    assert_eq!(History::load(&copy).unwrap().holds(), loaded.holds());

    std::fs::write(&path, "fault x 1 2\nhold nonsense\n").unwrap();
    assert!(History::load(&path).unwrap_err().to_string().contains("line 2"));
}

#[test]
fn a_long_history_draws_small_and_shows_its_one_violation() {
    let history = history((0..100_000).map(|turn| hold(Exclusive, turn, turn * 3, turn * 3 + 2)));
    history.push(Hold { worker: "<b>&\u{1}".into(), token: None, ..hold(Exclusive, 0, 3001, 3001) });
    history.push_fault(FaultSpan { label: "</svg>".into(), began: ms(1), ended: ms(2) });
    let svg = history.to_svg();
    assert!(svg.len() < 200_000, "{} bytes", svg.len());
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert!(document.descendants().any(|node| node.text() == Some("</svg>")));
    let red = document.descendants().find(|node| node.attribute("stroke") == Some("#d7191c"));
    assert_eq!(red.unwrap().attribute("d").unwrap().matches('M').count(), 2);
    roxmltree::Document::parse(&History::new().to_svg()).unwrap();
}
