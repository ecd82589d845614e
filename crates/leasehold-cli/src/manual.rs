//! Completions and the man page. Both come from the grammar, so they cannot drift from it.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

use crate::{
    args::Args,
    exit::{Exit, Failure},
    output::print,
};

pub fn completions(shell: Shell) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "leasehold", &mut script);
    print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Success)
}

/// One page, with a section for each subcommand.
pub fn man_page() -> Result<Exit, Failure> {
    let command = Args::command();
    let mut page = Vec::new();
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    verbatim(command.get_after_help()).to_writer(&mut page)?;
    for subcommand in command.get_subcommands() {
        section(subcommand, &mut page)?;
    }
    print(&String::from_utf8_lossy(&page))?;
    Ok(Exit::Success)
}

fn section(subcommand: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let title = format!("leasehold {}", subcommand.get_name());
    let mut subcommand = subcommand.clone().bin_name(&title).disable_help_flag(true);
    let about = subcommand.get_long_about().or(subcommand.get_about());
    Roff::new()
        .control("SH", [title.to_uppercase().as_str()])
        .text([roman(about.map(ToString::to_string).unwrap_or_default())])
        .to_writer(page)?;
    verbatim(Some(subcommand.render_usage())).to_writer(page)?;
    let mut options = Vec::new();
    Man::new(subcommand.clone()).render_options_section(&mut options)?;
    page.write_all(String::from_utf8_lossy(&options).replace(".SH OPTIONS\n", "").as_bytes())?;
    verbatim(subcommand.get_after_help()).to_writer(page)
}

fn verbatim(text: Option<impl ToString>) -> Roff {
    let mut roff = Roff::new();
    if let Some(text) = text {
        roff.control("PP", []).control("nf", []);
        roff.text([roman(text.to_string())]).control("fi", []);
    }
    roff
}
