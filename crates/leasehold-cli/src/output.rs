//! All writing to stdout and stderr. A closed stream never causes a panic.

use std::{
    fmt::Display,
    io::{self, Write},
};

use rustix::event::{PollFd, PollFlags, poll};
use tracing::Level;
use tracing_subscriber::{field::MakeExt, fmt::format::debug_fn};

use crate::{
    exit::{Exit, Failure},
    text::escape,
};

/// Writes to stdout, keeping styles only on a terminal and without `NO_COLOR`.
pub fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = anstream::stdout();
    match stdout.write_all(text.as_bytes()).and(stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::quiet(Exit::Success)),
        written => Ok(written?),
    }
}

/// Resolves once the reader of stdout has gone, which a write would show only at the next line.
pub async fn stdout_closed() {
    let hangs_up = || {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        poll(&mut watched, None).is_ok() && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    };
    if !tokio::task::spawn_blocking(hangs_up).await.unwrap_or(false) {
        std::future::pending().await
    }
}

/// Writes one line to stderr, in one piece, as the command may be writing there too.
pub fn say(message: impl Display) {
    let line = format!("leasehold: {}\n", escape(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Runs `write` on another thread, so that renewals and signals go on while nobody reads stderr.
pub async fn aside(write: impl FnOnce() + Send + 'static) {
    let _ = tokio::task::spawn_blocking(write).await;
}

/// Shows the library's warnings, and more with each `-v`.
pub fn log_to_stderr(verbose: u8) {
    let level = match verbose {
        0 => Level::WARN,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    let fields = debug_fn(|line, field, value| {
        if field.name() != "message" {
            write!(line, "{field}=")?;
        }
        line.write_str(&escape(&format!("{value:?}")))
    });
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .fmt_fields(fields.delimited(" "))
        .init();
}
