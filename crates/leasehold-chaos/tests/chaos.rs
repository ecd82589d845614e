//! The command, run briefly and seeded.

use std::path::Path;
use std::process::{Command, Output};

use leasehold_testbed::{History, Topology, ViolationKind};

fn chaos(out: &Path, arguments: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leasehold-chaos"));
    let Output { status, stdout, stderr } = command.arg("--out").arg(out).args(arguments.split(' ')).output().unwrap();
    (status.code(), String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned())
}

#[test]
fn random_faults_break_no_promise_on_any_topology() {
    // Not a temporary directory, so that a failed run's history is kept.
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("chaos");
    let (status, output) = chaos(&out, "--seed 1 --faults 5 --lease 1500ms");
    assert_eq!(status, Some(0), "{output}");
    for topology in Topology::ALL {
        let totals = output.lines().find(|line| line.starts_with(&format!("{topology}: "))).expect(&output);
        assert!(totals.contains(" 5 faults, 0 violations"), "{output}");
        assert!(std::fs::read_to_string(out.join(format!("{topology}-1.svg"))).unwrap().starts_with("<svg"));
    }
}

#[test]
fn the_usual_recipe_is_caught_and_its_history_kept() {
    let out = tempfile::tempdir().unwrap();
    let (status, output) = chaos(out.path(), "--seed 1 --faults 10 --lease 1500ms --topology single --control");
    assert_eq!(status, Some(1), "{output}");
    let history = History::load(out.path().join("single-control-1.history")).unwrap();
    assert!(history.check().count(ViolationKind::Overlap) > 0, "{output}");
}

#[test]
fn bad_options_name_the_fix() {
    let out = tempfile::tempdir().unwrap();
    for (arguments, fix) in [("--topology ring", "use single, sentinel"), ("--lease 1ms", "use 500ms to 20s")] {
        let (status, output) = chaos(out.path(), arguments);
        assert!(status == Some(2) && output.contains(fix), "{output}");
    }
}
