//! `segtrace generate`: writes the man pages and the shells' completions.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

/// Where each shell looks, below a `share` folder.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/segtrace"),
    (Shell::Fish, "fish/vendor_completions.d/segtrace.fish"),
    (Shell::Zsh, "zsh/site-functions/_segtrace"),
];
const SOURCE: &str = concat!("segtrace ", env!("CARGO_PKG_VERSION"));
const MANUAL: &str = "The manual: share/doc/segtrace, in /usr or /usr/local.";

pub(crate) fn run(command: &Command, share: &Path) -> Result<()> {
    let mut public = public_part(command);
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public, "segtrace", &mut script);
        write(&share.join(path), &script)?;
    }
    let top = public.clone().override_usage(usage(command));
    for command in [&top].into_iter().chain(public.get_subcommands()) {
        let name = command.get_display_name().unwrap_or("segtrace");
        write(&share.join(format!("man/man1/{name}.1")), &man_page(command)?)?;
    }
    Ok(())
}

/// With the synopsis of `--help`: clap_mangen's own leaves out the values and the `--`.
fn man_page(command: &Command) -> Result<Vec<u8>> {
    let (man, mut page) = (Man::new(command.clone()).source(SOURCE), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    let mut synopsis = Roff::new();
    synopsis.control("SH", ["SYNOPSIS"]);
    for line in usage(command).lines() {
        synopsis.text([roman(line.trim())]).control("br", []);
    }
    synopsis.to_writer(&mut page)?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    let mut end = Roff::new();
    if let Some(notes) = command.get_after_long_help().or(command.get_after_help()) {
        end.control("SH", ["NOTES"]).text([roman(notes.to_string())]);
    }
    end.control("SH", ["SEE ALSO"]).text([roman(MANUAL)]).to_writer(&mut page)?;
    Ok(page)
}

fn usage(command: &Command) -> String {
    command.clone().render_usage().to_string().trim_start_matches("Usage: ").to_owned()
}

/// The completions would offer hidden subcommands too.
fn public_part(command: &Command) -> Command {
    Command::new("segtrace")
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments().cloned())
        .subcommands(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned())
        .disable_help_subcommand(true)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, bytes))
        .with_context(|| format!("cannot write {}", path.display()))
}
