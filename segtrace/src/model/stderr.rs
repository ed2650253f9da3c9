//! Turns the kernel's rings of a process's stderr into masked lines.

use segtrace_common::StderrRecord;

use super::evidence::LastLines;
use super::{BootTime, secrets};

const LONGEST_LINE: usize = 1000;
const MOST_EARLIER_ERRORS: usize = 8;
const ERROR_WORDS: [&str; 9] =
    ["fatal", "error", "abort", "panic", "fail", "terminat", "cannot", "unable", "could not"];

pub(crate) fn last_lines(record: &StderrRecord, most: usize) -> LastLines {
    let mut before = lines_of(record, 0, 0);
    if oldest_kept(record, 0) != 0 {
        let headings = lines_of(record, 1, 0);
        let older: Vec<_> = headings.into_iter().filter(|it| !before.contains(it)).collect();
        before.splice(..0, older.into_iter().filter(|line| tells_of_error(line)));
    }
    let lines = before.split_off(before.len().saturating_sub(most));
    before.retain(|line| tells_of_error(line));
    before.dedup();
    let earlier_errors = before.split_off(before.len().saturating_sub(MOST_EARLIER_ERRORS));
    let marked = [0, 1].map(|it| lines_of(record, it, record.rings[it].marks[0])).concat();
    let first_final = earlier_errors.iter().chain(&lines).position(|it| marked.contains(it));
    LastLines {
        uid: record.uid,
        not_dumpable: record.not_dumpable != 0,
        written_at: BootTime(record.written_at),
        final_count: first_final.map_or(0, |at| earlier_errors.len() + lines.len() - at),
        lines,
        earlier_errors,
    }
}

/// The type in a line such as `[rank0]: queue.Empty` or `KeyError: 'label'`.
pub(crate) fn python_exception_in(line: &str) -> Option<&str> {
    let line =
        line.strip_prefix("[rank").and_then(|it| it.split_once("]: ")).map_or(line, |it| it.1);
    let path = line.split_once(':').map_or(line, |(path, _)| path);
    let name = path.rsplit('.').next().filter(|_| !path.contains(' '))?;
    let endings = ["Error", "Exception", "Empty", "Iteration", "Pool"];
    endings.iter().any(|it| name.ends_with(it) && name != "Error").then_some(name)
}

fn tells_of_error(line: &str) -> bool {
    let lower = line.to_lowercase();
    ERROR_WORDS.iter().any(|word| lower.contains(word)) || is_fatal_log(line)
}

/// glog and Abseil start such a line with `F` and the date; TensorFlow has the `F` after the time.
pub(crate) fn is_fatal_log(line: &str) -> bool {
    let bytes = line.as_bytes();
    let is_digit = |byte: &u8| byte.is_ascii_digit();
    bytes.first() == Some(&b'F') && bytes.get(1..5).is_some_and(|date| date.iter().all(is_digit))
        || bytes.first().is_some_and(is_digit) && line.contains(": F ")
        || line.starts_with("[F") && line.contains(".c")
}

fn oldest_kept(record: &StderrRecord, which: usize) -> u64 {
    let (ring, (_, size)) = (record.rings[which], StderrRecord::place_of(which));
    ring.furthest.max(ring.end).saturating_sub(size)
}

/// `from` is the start of a line.
fn lines_of(record: &StderrRecord, which: usize, from: u64) -> Vec<String> {
    let (first, (start, size)) =
        (oldest_kept(record, which).max(from), StderrRecord::place_of(which));
    let byte_at = |at: u64| match record.bytes[(start + at % size) as usize] {
        StderrRecord::BREAK => b'\n',
        byte => byte,
    };
    let bytes: Vec<u8> = (first..record.rings[which].end).map(byte_at).collect();
    let pieces: Vec<_> = bytes.split(|&byte| byte == StderrRecord::CUT).collect();
    let mut lines = Vec::new();
    for (index, piece) in pieces.iter().enumerate() {
        // Line by line, since an escape that is never closed would swallow the rest.
        let strip = |line| anstream::adapter::strip_str(line).to_string();
        let text = String::from_utf8_lossy(piece);
        let text = Vec::from_iter(text.split('\n').map(strip)).join("\n");
        // A line that has lost its start may have lost the name of a secret.
        let text = match index == 0 && first == from {
            true => &text,
            false => text.split_once('\n').map_or("", |(_, rest)| rest),
        };
        let is_cut = index + 1 < pieces.len() && !text.is_empty();
        let text = if is_cut { secrets::mask_cut_text(text) } else { secrets::mask_text(text) };
        lines.extend(text.lines().filter_map(as_shown));
    }
    lines
}

/// As a terminal would leave it. None if it is empty.
fn as_shown(line: &str) -> Option<String> {
    let mut line = line.rsplit('\r').map(str::trim_end).find(|it| !it.is_empty())?.to_owned();
    if let Some((end, _)) = line.char_indices().nth(LONGEST_LINE) {
        line.replace_range(end.., "…");
    }
    Some(line)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record_of(text: &str) -> StderrRecord {
        let mut record: StderrRecord = bytemuck::Zeroable::zeroed();
        let headings: String =
            text.split_inclusive('\n').filter(|it| !it.starts_with(' ')).collect();
        for (which, text) in [text, &headings].into_iter().enumerate() {
            let (start, size) = StderrRecord::place_of(which);
            for (at, byte) in (0..).zip(text.bytes()) {
                record.bytes[(start + at % size) as usize] = byte;
            }
            record.rings[which].end = text.len() as u64;
        }
        record
    }

    /// Colours, redrawn bars and empty lines go, and secrets are masked even if they are coloured.
    #[test]
    fn reads_like_a_terminal() {
        let text = "old\n 1%\r50%\r\n\n\x1b[31mHF_TOKEN=\x1b[1mabcdef123456\x1b[0m\nend";
        assert_eq!(last_lines(&record_of(text), 3).lines, ["50%", "HF_TOKEN=***", "end"]);
    }

    /// What is left of a line whose start is gone could be the value of a secret.
    #[test]
    fn drops_lines_that_lost_their_start() {
        let wrapped = format!("password={}\nlast\n", "x".repeat(5000));
        assert_eq!(last_lines(&record_of(&wrapped), 9).lines, ["last"]);
        let cut = "got https://me:hunt\0er2@host\nlast\n";
        assert_eq!(last_lines(&record_of(cut), 9).lines, ["got…", "last"]);
    }

    /// A key is known by its own lines, once its heading has gone.
    #[test]
    fn masks_the_rest_of_a_private_key() {
        let body = format!("{}\n", "MIIJQgIBADANBg+/".repeat(4)).repeat(70);
        let text =
            format!("-----BEGIN PRIVATE KEY-----\n{body}Zm9v==\n-----END PRIVATE KEY-----\n");
        let lines = last_lines(&record_of(&text), 99).lines.concat();
        assert!(
            lines.contains("END") && !lines.contains("MIIJ") && !lines.contains("Zm9v"),
            "{lines}"
        );
    }

    /// A record of the job's data can hold any byte.
    #[test]
    fn an_open_escape_ends_with_its_line() {
        let lines = last_lines(&record_of("bad: \x1bPxy\nFATAL\n"), 9).lines;
        assert_eq!(lines, ["bad:", "FATAL"]);
    }

    /// A fatal message outlives the pages of frames that follow it.
    #[test]
    fn keeps_errors_before_the_last_lines() {
        let text = format!("hello\nF0101 bad flag\n{}", "    @ 0x7f00 frame\n".repeat(999));
        let kept = last_lines(&record_of(&text), 2);
        assert_eq!((kept.earlier_errors, kept.lines.len()), (vec!["F0101 bad flag".into()], 2));
    }

    proptest! {
        /// Threads that write at once can leave any positions.
        #[test]
        fn any_positions_are_read(end: u64, furthest: u64, text in "(?s).{0,300}") {
            let mut record = record_of(&text);
            (record.rings[0].end, record.rings[0].furthest) = (end, furthest);
            prop_assert!(last_lines(&record, 5).lines.len() <= 5);
        }
    }
}
