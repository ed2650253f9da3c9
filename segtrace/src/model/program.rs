//! A process's arguments, and the few variables of its environment that a report may hold.

use segtrace_common::limits::ARGUMENT_BYTES;

use super::event::{CUT, Program};
use super::secrets;

/// Marks what an `--on-incident` command has started, with the id that it was run for.
pub const HOOK_VARIABLE: &str = "SEGTRACE_INCIDENT";

/// The rest place a process in a distributed job. Any other variable could be a secret.
const KEPT_VARIABLES: [&str; 20] = [
    HOOK_VARIABLE,
    "CUDA_VISIBLE_DEVICES",
    "GROUP_RANK",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK",
    "PMI_SIZE",
    "RANK",
    "SLURM_JOB_ID",
    "SLURM_LOCALID",
    "SLURM_PROCID",
    "SLURM_STEP_ID",
    "SLURM_STEP_NUM_TASKS",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID",
    "WORLD_SIZE",
];

/// Strings as the kernel keeps them, each ended by a zero.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub bytes: &'a [u8],
    /// The process has more than these.
    pub is_cut: bool,
}

impl<'a> Block<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, is_cut: false }
    }

    /// Without the piece that the cut went through: half a secret no longer looks like one.
    fn up_to_last(self, is_boundary: fn(&u8) -> bool) -> &'a [u8] {
        let end = self.bytes.iter().rposition(is_boundary).map_or(0, |last| last + 1);
        if self.is_cut { &self.bytes[..end] } else { self.bytes }
    }
}

pub fn parse(mut arguments: Block, environment: Block) -> Program {
    // A process that rewrites its title leaves a run of zeros behind it.
    if let Some(padded) = arguments.bytes.strip_suffix(b"\0\0\0") {
        let end = padded.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        arguments.bytes = &padded[..end];
    }
    if arguments.bytes.len() > ARGUMENT_BYTES as usize {
        arguments = Block { bytes: &arguments.bytes[..ARGUMENT_BYTES as usize], is_cut: true };
    }
    let words = arguments.up_to_last(|&byte| byte == 0 || byte.is_ascii_whitespace());
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(memchr::memchr(b'=', entry)?);
        let name = KEPT_VARIABLES.iter().find(|kept| kept.as_bytes() == name)?;
        Some(((*name).to_owned(), String::from_utf8_lossy(&value[1..]).into_owned()))
    };
    Program {
        cmdline: secrets::mask(strings(words))
            .map(|text| String::from_utf8_lossy(&text).into_owned())
            .chain((arguments.is_cut && !words.is_empty()).then(|| CUT.into()))
            .collect(),
        environment: strings(environment.up_to_last(|&byte| byte == 0))
            .filter_map(variable)
            .collect(),
        arguments_cut: arguments.is_cut,
        environment_cut: environment.is_cut,
    }
}

fn strings(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    block.split_inclusive(|&byte| byte == 0).map(|text| text.strip_suffix(b"\0").unwrap_or(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Empty arguments stay, a title needs no zero at its end, and unlisted variables go.
    #[test]
    fn keeps_arguments_and_listed_variables() {
        let program = parse(
            Block::whole(b"python\0\0a title"),
            Block::whole(b"HF_TOKEN=x\0RANK=3\0RANKS=9\0junk\0"),
        );
        assert_eq!(program.cmdline, ["python", "", "a title"]);
        assert_eq!(program.environment, [("RANK".into(), "3".into())].into());
    }

    /// A cut is marked, and leaves neither half a password nor half a rank.
    #[test]
    fn drops_what_a_cut_went_through() {
        let cut = |bytes| Block { bytes, is_cut: true };
        let program = parse(cut(b"sh\0-c\0curl https://user:hunte"), cut(b"WORLD_SIZE=16\0RANK=1"));
        assert_eq!(program.cmdline, ["sh", "-c", "curl ", "..."]);
        assert_eq!(program.environment, [("WORLD_SIZE".into(), "16".into())].into());
    }

    /// The zeros behind a rewritten title are not arguments.
    #[test]
    fn drops_the_padding_of_a_title() {
        assert_eq!(
            parse(Block::whole(b"ray::Trainer\0\0\0\0\0\0"), Block::whole(b"")).cmdline,
            ["ray::Trainer"]
        );
    }
}
