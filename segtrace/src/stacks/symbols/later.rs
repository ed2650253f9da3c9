//! Names the frames of a stored report from a debug file that has turned up since.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::{combine, dwarf, find_supplement, table};
use crate::job_files::elf::Elf;
use crate::job_files::{JobFiles, path_of};
use crate::report::{Frame, Thread};

/// Somebody has asked for these names, and waits for them.
const DWARF_PATIENCE: Duration = Duration::from_secs(60);

/// None for a file that is no ELF file, or has no build id.
pub(crate) fn build_id_of(file: File) -> Option<String> {
    Elf::map(file).ok()?.build_id()
}

/// Gives functions, lines and inlined calls to the frames of `module` that lack them.
pub(crate) fn name_later(threads: &mut [Thread], module: &str, debug_file: File) -> io::Result<()> {
    let path = std::fs::read_link(path_of(&debug_file))?;
    let elf = Elf::map(debug_file)?;
    let wanted = |frame: &Frame| {
        let lacks = !frame.inlined && (frame.function.is_none() || frame.file.is_none());
        Some(frame.offset?.0).filter(|_| lacks && frame.module.as_deref() == Some(module))
    };
    let mut offsets: Vec<u64> =
        threads.iter().flat_map(|it| &it.frames).filter_map(wanted).collect();
    offsets.sort_unstable();
    offsets.dedup();
    let supplement = find_supplement(&elf, &path, &JobFiles::of_this_host()?);
    let reading = dwarf::start_looking_up(&elf, supplement, &offsets);
    let symbols = table::look_up(&[&elf], &offsets, |_| None);
    // The symbol table alone still gives names.
    let sources = reading.and_then(|it| it.result(Instant::now() + DWARF_PATIENCE).ok()?.ok());
    let mut sources = sources.unwrap_or_default();
    sources.resize(offsets.len(), Vec::new());
    let named: BTreeMap<_, _> = offsets.into_iter().zip(combine(symbols, sources, "")).collect();

    for thread in threads {
        let groups = thread.frames.iter().map(|frame| {
            let found = wanted(frame).and_then(|offset| named.get(&offset));
            match found.filter(|found| found.iter().all(|it| it.function.is_some())) {
                Some(found) => expand(frame, found),
                None => vec![frame.clone()],
            }
        });
        thread.frames = keep_cycles(groups.collect());
    }
    Ok(())
}

/// The marks of a cycle or a gap stay on the innermost frame.
fn expand(frame: &Frame, found: &[Frame]) -> Vec<Frame> {
    let mut marked = Some(frame.clone());
    let unmarked = || Frame {
        repeat: None,
        cycle_length: None,
        after_gap: false,
        called: None,
        ..frame.clone()
    };
    let named = found.iter().cloned().map(|Frame { function, file, line, inlined, .. }| Frame {
        function,
        file,
        line,
        inlined,
        unnamed_because: None,
        ..marked.take().unwrap_or_else(unmarked)
    });
    named.collect()
}

/// Each group stood for one frame, so a cycle grows by the calls that were inlined in it.
fn keep_cycles(mut groups: Vec<Vec<Frame>>) -> Vec<Frame> {
    let lengths: Vec<usize> = groups.iter().map(Vec::len).collect();
    for (at, group) in groups.iter_mut().enumerate() {
        if let Some(length) = group.first_mut().and_then(|first| first.cycle_length.as_mut()) {
            *length = lengths[at..].iter().take(*length as usize).sum::<usize>() as u32;
        }
    }
    groups.concat()
}
