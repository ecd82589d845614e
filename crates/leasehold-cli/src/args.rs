//! The grammar of the command line. Arguments are checked here, before any work starts.

use std::{env, ffi::OsString, time::Duration};

use clap::{ArgAction, Parser, Subcommand, ValueHint, value_parser};

use crate::{
    exit::{Exit, Failure},
    text::{escape, without_address},
};

const EXAMPLES: &str = "\
Examples:
  export LEASEHOLD_URL=redis://127.0.0.1
  leasehold run nightly-backup -- ./backup.sh   # wait for the lock, then run
  leasehold run -n report -c 'make | tee log'   # skip if it runs elsewhere
  leasehold run --once 20h backup ./backup.sh   # on every machine; one succeeds
  leasehold acquire --for 2h deploy             # hold a name across a pipeline
  leasehold status nightly-backup               # who holds it, and who waits
  leasehold doctor                              # check the deployment";

const RUN_EXAMPLES: &str = "\
Examples:
  leasehold run nightly-backup -- ./backup.sh
  leasehold run --once 20h report ./report.sh
  leasehold run -w 10m --max-runtime 1h migrate -c './migrate up'
  leasehold run --permits 4 exports ./export.sh

Exit status:
  the command's own, or 128 + signal, if it ran
  0         --once found the job done
  75        busy (or the status given with -E)
  76        the lock was lost, and the command was stopped
  69        Redis is unreachable or unfit
  77        credentials or permissions were refused
  64        bad usage, address or option
  71        a system call failed
  124       --max-runtime ran out
  126, 127  the command is not runnable, or was not found";

const RESERVATION_EXAMPLES: &str = "\
Example:
  token=$(leasehold acquire --for 2h deploy)
  leasehold extend --for 1h deploy \"$token\"
  leasehold release deploy \"$token\"

Exit status:
  75  busy (or the status given with -E)
  76  the token no longer holds the name, and nothing was changed";

/// Run commands under a distributed lock on Redis, and see who holds it
#[derive(Parser)]
#[command(name = "leasehold", version, args_override_self = true, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Address of Redis: redis://, redis+unix://, redis+sentinel://, redis+cluster:// or
    /// redis+quorum:// (rediss for TLS)
    #[arg(long, global = true, env = "LEASEHOLD_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// Read the Redis password from this file
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(env = "LEASEHOLD_PASSWORD_FILE", hide_env_values = true)]
    pub password_file: Option<OsString>,
    /// Log what happens to stderr; twice for debug detail
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock
    ///
    /// The lock is held until the command and everything it started have ended. If the lock is
    /// lost, they get SIGTERM, then SIGKILL, before anyone else can be granted it. The command
    /// finds LEASEHOLD_NAME and the fencing token LEASEHOLD_TOKEN in its environment.
    #[command(after_help = RUN_EXAMPLES)]
    #[command(override_usage = "leasehold run [OPTIONS] NAME [--] COMMAND [ARG...]
       leasehold run [OPTIONS] NAME -c 'SHELL LINE'")]
    Run(Run),
    /// Reserve a name, with no process behind it, and print its token
    ///
    /// The reservation lasts until it is released or runs out, unless Redis loses its data.
    #[command(after_help = RESERVATION_EXAMPLES)]
    Acquire(Acquire),
    /// Give a reservation another end
    #[command(after_help = RESERVATION_EXAMPLES)]
    Extend {
        /// How long from now the reservation ends (90s, 2h)
        #[arg(long = "for", value_name = "DURATION", value_parser = period, allow_hyphen_values = true)]
        time: Duration,
        #[command(flatten)]
        reserved: Reserved,
    },
    /// End a reservation
    #[command(after_help = RESERVATION_EXAMPLES)]
    Release(Reserved),
    /// Show who holds a lock, who waits for it, and its last run
    #[command(after_help = "Example:\n  leasehold status backup --json | jq '.holders[].host'")]
    Status {
        /// Name of the lock
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the locks in use
    #[command(after_help = "Example:\n  leasehold list 'orders:*'")]
    List {
        /// Only names that match this Redis pattern
        #[arg(default_value = "*")]
        glob: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print a line for each change of holder
    #[command(after_help = "Example:\n  leasehold watch scheduler")]
    Watch {
        /// Name of the lock
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Revoke a lock, and wait until its holders have stopped
    #[command(after_help = "Example:\n  leasehold break nightly-backup")]
    Break {
        /// Name of one lock; not a pattern
        name: String,
        /// Free the name at once; the old holder may overlap with the next
        #[arg(long)]
        force: bool,
    },
    /// Check what this deployment guarantees, and say how to fix what it doesn't
    ///
    /// The exit status is 69 if any finding is serious.
    #[command(after_help = "Example:\n  leasehold doctor --url redis+cluster://h1:7000,h2:7000")]
    Doctor {
        #[command(flatten)]
        format: Format,
    },
    /// Print a completion script
    #[command(after_help = "Example:\n  source <(leasehold completions bash)")]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(after_help = "Example:\n  leasehold man > /usr/local/share/man/man1/leasehold.1")]
    Man,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Waiting {
    /// Give up at once if the lock is busy, even with --wait
    #[arg(short, long, visible_aliases = ["nb", "nonblocking"])]
    nonblock: bool,
    /// Give up after this long (5, 0.5, 90s, 2m) [default: wait]
    #[arg(short, long, visible_alias = "timeout", value_name = "DURATION")]
    #[arg(value_parser = duration, allow_negative_numbers = true)]
    wait: Option<Duration>,
    /// Exit status when the lock is busy [default: 75]
    #[arg(short = 'E', long, value_name = "N")]
    pub conflict_exit_code: Option<u8>,
}

impl Waiting {
    pub fn limit(&self) -> Option<Duration> {
        self.nonblock.then_some(Duration::ZERO).or(self.wait)
    }
}

#[derive(clap::Args)]
pub struct Acquire {
    #[command(flatten)]
    pub waiting: Waiting,
    /// How long the name stays reserved (90s, 2h)
    #[arg(long = "for", value_name = "DURATION", value_parser = period, allow_hyphen_values = true)]
    pub time: Duration,
    /// Text that others see beside this reservation
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// Name of the lock
    pub name: String,
}

#[derive(clap::Args)]
pub struct Reserved {
    /// Name of the lock
    pub name: String,
    /// The number that `acquire` printed
    #[arg(value_parser = token, allow_negative_numbers = true)]
    pub token: u64,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub waiting: Waiting,
    /// Skip the command if a run that succeeded began less than this long ago; take over from one that fails
    #[arg(long, value_name = "DURATION", value_parser = period, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["shared", "permits", "min_interval"])]
    pub once: Option<Duration>,
    /// Share the lock with other --shared holders
    #[arg(short, long, overrides_with = "exclusive")]
    pub shared: bool,
    /// Hold the lock alone (the default)
    #[arg(short = 'x', visible_short_alias = 'e', long)]
    pub exclusive: bool,
    /// Take one of N permits, so that at most N commands run at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(conflicts_with_all = ["shared", "exclusive"])]
    pub permits: Option<u32>,
    /// Change the count on purpose: take turns with runs that still give this one
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), requires = "permits")]
    pub permits_were: Option<u32>,
    /// How long the lock outlives its last renewal [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub lease: Option<Duration>,
    /// Stop the command after this long
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    pub max_runtime: Option<Duration>,
    /// Time from SIGTERM to SIGKILL after --max-runtime or a break
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5s")]
    pub kill_after: Duration,
    /// Keep the name busy until this long after the command began
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub min_interval: Option<Duration>,
    /// Text that others see beside this holder [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// Run this line with /bin/sh
    #[arg(short = 'c', long = "command", value_name = "SHELL LINE")]
    #[arg(conflicts_with = "command")]
    pub shell_line: Option<OsString>,
    /// Name of the lock
    pub name: String,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "shell_line")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

impl Args {
    /// Parses the arguments, or prints help or the mistake.
    pub fn from_command_line() -> Result<Self, Failure> {
        let mut args = Self::try_parse().map_err(|error| {
            // An error quotes arguments, so it is made again from ones that are fit to be shown.
            let shown = env::args_os().map(|argument| escape(&without_address(&argument.to_string_lossy())));
            let error = Self::try_parse_from(shown).err().unwrap_or(error);
            let _ = error.print();
            Failure::quiet(if error.use_stderr() { Exit::Usage } else { Exit::Success })
        })?;
        // A name that begins with a dash has used up the first `--`.
        if let Action::Run(Run { command, .. }) = &mut args.action
            && matches!(&command[..], [first, _, ..] if first == "--")
        {
            command.remove(0);
        }
        Ok(args)
    }
}

/// Keeps every sum of a clock reading and an option far from overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed
        .filter(|duration| *duration <= LONGEST)
        .ok_or("give seconds (5, 0.5) or a number with a unit (90s, 2m, 1h), up to 100 years")
}

fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or("give more than zero, or leave the option out for no limit")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or("give more than zero")
}

fn token(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map_err(|_| "give the number that `leasehold acquire` printed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_seconds_or_have_a_unit() {
        for (text, ms) in [("5", 5000), ("0.5", 500), ("90s", 90_000), ("2m", 120_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["", "-1", "nan", "inf", "1e18", "5 parsecs", "1000years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn everything_after_the_program_belongs_to_the_command() {
        let command = ["sh", "-c", "--url", "--", "-n", "--help"];
        for before in [&["leasehold", "run", "x"][..], &["leasehold", "run", "x", "--"]] {
            let args = Args::parse_from([before, &command].concat());
            let Action::Run(run) = args.action else {
                panic!("not parsed as run");
            };
            assert_eq!(run.command, command);
            assert!(!run.waiting.nonblock && run.shell_line.is_none());
        }
    }
}
