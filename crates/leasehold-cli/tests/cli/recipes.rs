//! The manual's recipes work as written.

use std::{fs, os::unix::fs::PermissionsExt};

use leasehold_testbed::{Deployment, Topology};

use crate::support::{Job, Site, binary_directory};

const MANUAL: &str = include_str!("../../../../docs/command-line.md");

#[test]
fn a_script_locks_itself() {
    let (site, line) = (Site::new(), MANUAL.lines().find(|line| line.contains("|| exec leasehold")).unwrap());
    site.write("backup.sh", &format!("#!/bin/sh\n{line}\necho \"$1\"; leasehold list\n"));
    site.shell("chmod +x backup.sh; ./backup.sh '-n a'").finish().exits(0).prints("-n a\n").prints("exclusive");
}

#[test]
fn the_crontab_runs_its_job_once_and_sends_no_mail() {
    let crontab = MANUAL.split("```crontab\n").nth(1).unwrap();
    let crontab = crontab.split("```").next().unwrap();

    let redis = Deployment::builder(Topology::Single).password("s3cret").start();
    let site = Site::with(redis, "");
    site.write("password", "s3cret\n");
    site.write("backup.sh", "#!/bin/sh\necho ran >> runs\n");
    fs::set_permissions(site.path("backup.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    let crontab = crontab
        .replace("redis://redis.internal", &format!("{}?grace=off", site.redis.node(0).url()))
        .replace("/etc/leasehold", ".")
        .replace("/usr/local/bin", binary_directory())
        .replace("/opt/backup", ".");
    let (settings, entry) = crontab.trim().rsplit_once('\n').unwrap();
    let line = entry.splitn(6, ' ').last().unwrap();

    // What cron gives a job: /bin/sh, no terminal, and little more than the crontab's variables.
    let machines = [(); 3].map(|()| {
        let variables = settings.lines().filter_map(|line| line.split_once('='));
        Job::start(site.command("/bin/sh").env_clear().envs(variables).args(["-c", line]))
    });
    for machine in machines {
        machine.finish().exits(0).silently();
    }
    assert_eq!(site.read("runs"), "ran\n");
}
