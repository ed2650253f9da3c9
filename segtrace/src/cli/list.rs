//! `segtrace list`

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::stored;
use crate::service::say;
use crate::store;
use crate::views::json;
use crate::views::text::listing;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Folders of incidents, such as one from each host [default: the output folder]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// List every incident and every distributed job, not just the newest
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args, output: &Path) -> Result<()> {
    let options = listing::Options { all: args.all, paths: !args.folders.is_empty() };
    let (found, folders) = if args.folders.is_empty() {
        (stored::scan_output(output)?, vec![output.to_owned()])
    } else {
        (store::scan(&args.folders)?, args.folders)
    };
    let overview = listing::group(&found.incidents);
    if args.json {
        stored::print_bytes(|out| json::write(&overview, out))?;
    } else if found.incidents.is_empty() {
        say(stored::none_in(&folders, &found));
    } else {
        stored::print_text(|out| listing::write(&overview, options, out))?;
    }
    stored::mention_skipped(&found);
    Ok(())
}
