//! The safety rules that are written in Rust, and how to take each out.
//!
//! The library has no switch for that. The test at the end builds a copy of it in which each of these pieces of source
//! has one, and runs [`rules`](super::rules) there.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;

/// Whether this is that copy.
pub const ARE_BUILT_IN: bool = option_env!("LEASEHOLD_MUTANTS").is_some();

/// An expression in a file under `src`, and what to put in its place.
#[derive(Clone, Copy, Debug)]
pub struct Mutant {
    file: &'static str,
    text: &'static str,
    replacement: &'static str,
}

macro_rules! mutants {
    ($($name:ident: $file:literal, $text:literal => $replacement:literal;)+) => {
        $(pub const $name: Mutant = Mutant { file: $file, text: $text, replacement: $replacement };)+
        const ALL: &[Mutant] = &[$($name),+];
    };
}

mutants! {
    DRIFT: "engine/trust.rs", "duration.saturating_sub(duration / 100 + Duration::from_millis(2))" => "duration";
    SEND_TIME: "engine/trust.rs", "self.request.sent + less_drift(lease)" => "self.arrived + less_drift(lease)";
    FRESH_ROUND: "engine/trust.rs", "witnesses.is_fresh_for(lease, self.arrived)" => "true";
    FINAL_LOSS: "engine/ticket/holding.rs", "self.has_run_out(view.now)" => "false";
    NAMED_REQUEST: "engine/ticket/seeking.rs", "request.number == named" => "true";
    WITNESS_CAP: "engine/witnesses.rs", "began + less_drift(shortest_grace)" => "Time::NEVER";
    CAP_BY_LEASE: "engine/witnesses.rs", "lease.min(own_grace)" => "own_grace";
    FRESH_BY_LEASE: "engine/witnesses.rs", "freshness_of(lease.min(grace))" => "freshness_of(grace)";
    MARGIN_BY_GRACE: "engine/witnesses.rs", "self.grace.map(freshness_of)" => "self.freshness()";
    SAME_PRIMARY: "engine/witnesses.rs", "self.map.primary(slot) == Some(primary)" => "true";
    MOVE_MARGIN: "engine/witnesses.rs", "self.changed + freshness + freshness / 50 <= trust" => "true";
    WRITE_BACK: "engine/quorum.rs", "grant.agreed &= self.0.is_none_or(|agreed| agreed == grant.tokens)"
        => "if let Some(tokens) = self.write_back(grant) { (grant.tokens, grant.agreed) = (tokens, true) }";
    NO_TOKEN_AFTER_RENEWAL: "engine/quorum.rs", "!was_renewed" => "true";
    MAJORITY_OF_COPIES: "engine/quorum.rs", "copies_reaching(instant) >= topology.majority()" => "true";
    VOUCHER_WAS_AWAKE: "vouch.rs", "self.unseen_for() >= less_drift(shortest_grace.saturating_sub(freshness_of(shortest_grace)))" => "false";
    SEAL_IS_CHECKED_AGAIN: "vouch.rs", "self.seal(epoch, cutoff_ms).await?" => "0";
    HOLD_BACK: "engine/batcher.rs", "view.changes.holds_back(node, view.now)" => "false";
    MAJORITY_OF_WITNESSES: "topology/round.rs", "size / 2 + 1" => "1";
}

thread_local! {
    /// The text that is taken out.
    pub static ACTIVE: Cell<Option<&'static str>> = const { Cell::new(None) };
}

impl Mutant {
    pub fn text(self) -> &'static str {
        self.text
    }

    /// The source with this one's switch in it.
    fn applied_to(self, source: &str) -> String {
        let Self { file, text, replacement } = self;
        assert_eq!(source.matches(text).count(), 1, "{file} must have {text:?} once");
        let is_active = format!("crate::simulation::mutants::ACTIVE.get() == Some({text:?})");
        source.replace(text, &format!("(if {is_active} {{ {replacement} }} else {{ {text} }})"))
    }
}

#[test]
fn each_mutant_has_its_place_in_the_source() {
    for mutant in ALL {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(mutant.file);
        mutant.applied_to(&fs::read_to_string(file).unwrap());
    }
}

#[test]
#[ignore = "it builds the library again; .ci/run runs it"]
fn each_mutant_breaks_a_promise() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let copy = workspace.join("target/mutants");
    fs::create_dir_all(&copy).unwrap();
    let _ = fs::remove_dir_all(copy.join("crates"));
    let mut cp = Command::new("cp");
    assert!(
        cp.current_dir(&workspace)
            .args(["-R", "Cargo.toml", "Cargo.lock", "crates"])
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    // The bindings are left out, so the copy's lock file loses their dependencies.
    let manifest = fs::read_to_string(copy.join("Cargo.toml")).unwrap();
    let members = manifest.lines().find(|line| line.starts_with("members = ")).unwrap();
    fs::write(copy.join("Cargo.toml"), manifest.replace(members, r#"members = ["crates/*"]"#)).unwrap();
    for mutant in ALL {
        let file = copy.join("crates/leasehold/src").join(mutant.file);
        fs::write(&file, mutant.applied_to(&fs::read_to_string(&file).unwrap())).unwrap();
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&copy).env("LEASEHOLD_MUTANTS", "1").env("CARGO_TARGET_DIR", copy.join("target"));
    let output = cargo.args(["test", "--offline", "-p", "leasehold", "--lib", "simulation::rules::"]).output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && !stdout.contains(" 0 passed"), "{stdout}\n{stderr}");
}
