//! Mistakes get a status of their own and a message, and never run the command.

use leasehold_testbed::{Deployment, Topology, eventually};

use crate::support::{PATIENCE, Site};

#[test]
fn bad_usage_is_64_and_names_the_cause() {
    let site = Site::new();
    for (line, cause) in [
        ("leasehold", "Usage"),
        ("leasehold run job", "required"),
        ("leasehold run job -c true extra", "cannot be used"),
        ("leasehold run -s --permits 2 job true", "cannot be used"),
        ("leasehold run --permits-were 2 job true", "--permits"),
        ("leasehold run --once 1h -s job true", "cannot be used"),
        ("leasehold run --once 0 job true", "more than zero"),
        ("leasehold run --once -1h job true", "90s"),
        ("leasehold run --once daily job true", "90s"),
        ("leasehold acquire job", "--for"),
        ("leasehold acquire --for 0 job", "more than zero"),
        ("leasehold acquire --for 1000y job", "100 years"),
        ("leasehold extend --for 1h job ''", "printed"),
        ("leasehold release job -1", "printed"),
        ("leasehold release job 0", "not a token"),
        ("leasehold run -w soon job true", "90s"),
        ("leasehold run -w -1 job true", "90s"),
        ("leasehold run -E 256 job true", "256"),
        ("leasehold run --permits 0 job true", "--permits"),
        ("leasehold run --max-runtime 0 job true", "more than zero"),
        ("leasehold run --lease 1ms job true", "lease"),
        ("leasehold run '' true", "name"),
        ("leasehold status ''", "name"),
        ("leasehold run $'\\xff' true", "UTF-8"),
        ("LEASEHOLD_URL= leasehold run job true", "LEASEHOLD_URL"),
        ("leasehold run --url \"$LEASEHOLD_URL&leese=1s\" job true", "leese"),
        ("leasehold doctor --url http://127.0.0.1", "redis"),
    ] {
        let outcome = site.shell(line).finish().exits(64).says(cause);
        assert_eq!(outcome.stdout, "");
    }
    assert!(!site.is_busy("job"));
}

#[test]
fn the_address_goes_before_or_after_the_subcommand() {
    let site = Site::new();
    let line = r#"url=$LEASEHOLD_URL; export LEASEHOLD_URL=wrong
        leasehold --url "$url" run job true && leasehold run --url "$url" job true"#;
    site.shell(line).finish().exits(0).silently();
}

#[test]
fn an_address_given_as_an_option_does_not_reach_the_command() {
    let line = r#"url=$LEASEHOLD_URL; unset LEASEHOLD_URL; leasehold run --url "$url" job env"#;
    let outcome = Site::new().shell(line).finish().exits(0).prints("LEASEHOLD_TOKEN");
    assert!(!outcome.stdout.contains("redis://"), "{outcome:?}");
}

#[test]
fn an_empty_password_file_variable_counts_as_unset() {
    Site::new().shell("LEASEHOLD_PASSWORD_FILE= leasehold run job true").finish().exits(0);
}

#[test]
fn a_name_may_begin_with_a_dash() {
    let site = Site::new();
    for line in ["-- -job printenv", "-- -job -- printenv", "-c printenv -- -job"] {
        site.shell(&format!("leasehold run {line}")).finish().exits(0).prints("LEASEHOLD_NAME=-job");
    }
}

#[test]
fn an_unreachable_server_is_69_and_never_busy() {
    let site = Site::new();
    site.redis.node(0).kill();
    let address = site.redis.node(0).address().to_string();
    for args in [&["run", "-n", "-E", "0", "job", "true"][..], &["run", "job", "true"], &["list"]] {
        site.run(args).exits(69).says(&address);
    }
}

#[test]
fn the_password_can_come_from_a_file_and_is_never_shown() {
    let redis = Deployment::builder(Topology::Single).password("s3cret word").start();
    let mut site = Site::with(redis, "grace=off");
    let with_password = site.url.clone();
    let mut outcomes = vec![
        site.run(&["--help"]).exits(0),
        site.run(&["run", "-vv", "job", "true"]).exits(0).says("token"),
        site.run(&[&with_password, "list"]).exits(64),
        site.run(&["--url", &with_password[.."redis://".len() + 1], "list", "*", &with_password]).exits(64),
        site.run(&["list", "--password-file", &with_password]).exits(64),
        site.run(&["list", "*", "localhost:6380,Password=s3cret"]).exits(64),
        site.run(&["run", "job", &with_password]).exits(127),
        site.run(&["list", "--url", &with_password.replace("word", "typo")]).exits(77),
    ];
    site.url = format!("{}?grace=off", site.redis.node(0).url());
    site.run(&["run", "job", "true"]).exits(77);
    for (text, code) in [
        ("s3cret word", 0),
        ("s3cret word\n", 0),
        ("\u{feff}s3cret word\r\n  \r\n", 0),
        ("s3cret typo\n", 77),
        ("user\ns3cret word\n", 64),
        ("\n", 64),
    ] {
        site.write("password", text);
        outcomes.push(site.run(&["run", "--password-file", "password", "job", "true"]).exits(code));
    }
    site.write("password", "s3cret word \n");
    outcomes.push(site.run(&["list", "--password-file", "password"]).exits(77).says("spaces around"));
    site.run(&["list", "--password-file", "missing"]).exits(64).says("missing");
    site.run(&["list", "--password-file", "/dev/zero"]).exits(64).says("too long");
    assert!(!format!("{outcomes:?}").contains("s3cret"), "{outcomes:?}");
}

#[test]
fn a_job_follows_its_password_file_and_is_told_when_that_is_out_of_date() {
    let redis = Deployment::builder(Topology::Single).user("app", "first", "~* &* +@all").start();
    let mut site = Site::with(redis, "grace=off&lease=2s");
    site.url = site.url.replace(":first@", "@");
    site.write("password", "first\n");
    site.shell("leasehold run --password-file <(echo first) job true").finish().exits(0);
    let job = site.hold(&["--password-file", "password", "job"]);
    let rotate = |password| {
        site.redis.run("", &["ACL", "SETUSER", "app", "resetpass", password]);
        site.redis.kill_connections();
    };

    site.write("password", "second\n");
    rotate(">second");
    site.redis.run("", &["DEL", "lock:job"]);
    eventually(PATIENCE, || site.redis.query("", &["EXISTS", "lock:job"]));

    // While it is being replaced, the password from before the last does not come back.
    site.write("password", "");
    site.redis.kill_connections();
    site.redis.run("", &["DEL", "lock:job"]);
    eventually(PATIENCE, || site.redis.query("", &["EXISTS", "lock:job"]));

    rotate(">third");
    let outcome = job.finish().exits(76);
    let last_line = outcome.stderr.lines().last().unwrap();
    assert!(last_line.contains("refused the credentials") && last_line.contains("password file"), "{outcome:?}");
}

#[cfg(feature = "tls")]
#[test]
fn tls_works() {
    let site = Site::with(Deployment::builder(Topology::Single).mutual_tls().start(), "grace=off");
    site.run(&["run", "job", "true"]).exits(0).silently();
}

#[test]
fn help_completions_and_the_man_page_need_no_server() {
    let mut site = Site::new();
    site.url.clear();
    site.run(&["--help"]).exits(0).prints("Examples:");
    site.run(&["run", "--help"]).exits(0).prints("Examples:").prints("Exit status:");
    site.run(&["man"]).exits(0).prints(".TH leasehold 1").prints(r"\-\-min\-interval");
    for shell in ["zsh", "fish"] {
        site.run(&["completions", shell]).exits(0).prints("min-interval");
    }
    let line = r#"source <(leasehold completions bash); COMP_WORDS=(leasehold run --min) COMP_CWORD=2
        _leasehold leasehold --min run; echo "${COMPREPLY[@]}""#;
    assert_eq!(site.shell(line).finish().stdout, "--min-interval\n");
}
