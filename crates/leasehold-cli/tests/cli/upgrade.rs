//! This release beside the last one that kept format 1. `.ci/run` builds that one's command and its example `fenced-redis`,
//! and names their directory in `LEASEHOLD_FORMAT_1`.

use leasehold::redis::pipe;
use leasehold::{Error, blocking};
use leasehold_testbed::{Topology, eventually};

use crate::support::{HOLD, PATIENCE, Site};

fn old_program(name: &str) -> String {
    format!("{}/{name}", std::env::var("LEASEHOLD_FORMAT_1").expect("the directory of format 1's programs"))
}

fn exit_code(site: &Site, line: &str) -> Option<i32> {
    site.shell(line).finish().code
}

fn each_excludes_the_other(site: &Site, old: &str) {
    for (holder, rival) in [(old, "leasehold"), ("leasehold", old)] {
        let before = site.read("holding").lines().count();
        let holding = site.shell(&format!("rm -f go; exec {holder} run job -c '{HOLD}'"));
        site.wait_for_lines("holding", before + 1);
        // For longer than a lease, and in either mode.
        let refused = format!("{rival} run -w 3s job true; [ $? = 75 ] && {rival} run -n --shared job true");
        assert_eq!(exit_code(site, &refused), Some(75), "{rival} beside {holder}");
        site.let_go();
        assert_eq!(holding.finish().code, Some(0));
    }
}

/// Each also fails if another is inside at the same time.
fn tokens_rise_across_them(site: &Site, old: &str) {
    let turn = "run job -c 'mkdir inside && echo $LEASEHOLD_TOKEN >> tokens && sleep 0.01 && rmdir inside'";
    let worker = |binary| site.shell(&format!("for _ in $(seq 15); do {binary} {turn} || exit; done"));
    for worker in [old, "leasehold", old, "leasehold"].map(worker) {
        assert_eq!(worker.finish().code, Some(0));
    }
    let tokens: Vec<u64> = site.read("tokens").lines().map(|token| token.parse().unwrap()).collect();
    assert!(tokens.len() == 60 && tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

fn its_parked_names_hold(site: &Site, old: &str) {
    assert_eq!(exit_code(site, &format!("{old} run --min-interval 6s parked true")), Some(0));
    assert!(site.is_busy("parked") && !site.status("parked")["foreign"].is_null());
    eventually(PATIENCE, || !site.is_busy("parked"));
}

fn its_fence_marks_hold(site: &Site) {
    let line = format!("echo old | {} | grep -o '[0-9]*$' > mark", old_program("fenced-redis"));
    assert_eq!(exit_code(site, &line), Some(0));
    let mark: u64 = site.read("mark").trim().parse().unwrap();
    let client = blocking::Client::connect(&site.url).unwrap();
    let write = |token| client.fenced::<()>("banner", token, pipe().set("banner", "new"));
    assert!(matches!(write((mark - 1).into()), Err(Error::Fenced { seen, .. }) if seen.get() == mark));
    write(client.mutex("editing:banner").lock().unwrap().token()).unwrap();
}

#[test]
#[ignore = "needs LEASEHOLD_FORMAT_1"]
fn format_1_runs_beside_this_release() {
    let old = old_program("leasehold");
    for topology in Topology::ALL {
        let site = Site::on(topology);
        // Each serves a grace period of its own.
        assert_eq!(exit_code(&site, &format!("{old} run job true && leasehold run job true")), Some(0));
        each_excludes_the_other(&site, &old);
        tokens_rise_across_them(&site, &old);
        its_parked_names_hold(&site, &old);
        if !matches!(topology, Topology::Quorum(_)) {
            its_fence_marks_hold(&site);
        }
    }
}
