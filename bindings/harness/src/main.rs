//! The testbed for tests in any language. As befits a test, it panics and says why when it cannot do its job.

mod contend;
mod serve;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use leasehold_testbed::{Deployment, Topology};

/// Starts real Redis servers on loopback, and stops them as it ends.
#[derive(Parser)]
struct Args {
    topology: Shape,
    /// Speak only TLS. The address carries the authority.
    #[arg(long)]
    tls: bool,
    /// Require this password. The address carries it.
    #[arg(long)]
    password: Option<String>,
    #[command(subcommand)]
    task: Task,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    Single,
    Sentinel,
    Cluster,
    Quorum,
}

#[derive(Subcommand)]
enum Task {
    /// Print the address, then answer each line of input with one line, until the input ends.
    ///
    /// kill                kill every data node
    /// pause               freeze every data node
    /// recover             resume or restart them, and wait until all is healthy
    /// restart             kill, then recover: all data is gone
    /// flush               FLUSHALL on every primary
    /// failover KEY        promote a replica of that key's primary (Sentinel and Cluster)
    /// query KEY WORD...   run a command on that key's primary, and print the reply
    ///
    /// All but `query` answer `ok`. A KEY includes the prefix, as in `lock:orders`.
    #[command(verbatim_doc_comment)]
    Serve,
    /// Let Rust, the command and other programs contend for one name. Fail if two overlap or a token does not rise.
    ///
    /// Each program repeats this: lock the name `contended` at $LEASEHOLD_URL, print the token on a line, read a line,
    /// and unlock. It exits with 0 when its input ends.
    Contend {
        /// The `leasehold` command.
        command: PathBuf,
        /// A shell command line for each other contender.
        programs: Vec<String>,
    },
}

fn main() {
    let args = Args::parse();
    let topology = match args.topology {
        Shape::Single => Topology::Single,
        Shape::Sentinel => Topology::Sentinel,
        Shape::Cluster => Topology::Cluster,
        Shape::Quorum => Topology::Quorum(3),
    };
    // It fails over only when told to, however busy the machine is.
    let mut builder = Deployment::builder(topology).failover_timeout(Duration::from_secs(30));
    if args.tls {
        builder = builder.tls();
    }
    if let Some(password) = &args.password {
        builder = builder.password(password);
    }
    let deployment = builder.start();
    match args.task {
        Task::Serve => serve::run(&deployment),
        Task::Contend { command, programs } => contend::run(&deployment, &command, &programs),
    }
}
