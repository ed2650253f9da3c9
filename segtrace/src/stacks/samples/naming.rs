//! Names the native places of a profile, reading each file once however many processes map it.

use std::collections::HashMap;

use segtrace_common::{FileKey, vm};

use super::Code;
use crate::job_files::JobFiles;
use crate::model::capture::{Capture, Region, RegionFile, ThreadCapture};
use crate::report::{FoundBy, Frame};
use crate::stacks::modules::Modules;
use crate::stacks::python::Python;
use crate::stacks::symbols::{Depth, Symbols};
use crate::stacks::unwind::{CodeAddress, PhysicalFrame, Walk};

/// Each file gets this much of a made-up address space, the vDSO the first.
const SLOT: u64 = 1 << 40;

/// The frames that each place stands for: its inlined calls, then its function. With an error in
/// place of the files, they get no names but say why.
pub(crate) fn name_code(
    places: &[Code],
    depth: Depth,
    mapped: &[RegionFile],
    files: Result<&JobFiles, &str>,
) -> Vec<Vec<Frame>> {
    let slot = |index: usize, file: Option<&RegionFile>| Region {
        range: SLOT * (index as u64 + 1)..SLOT * (index as u64 + 2),
        flags: vm::EXEC,
        offset: 0,
        key: file.map(|file| file.info.key),
        file: file.cloned(),
    };
    let regions = [None].into_iter().chain(mapped.iter().map(Some)).enumerate();
    let regions: Vec<Region> = regions.map(|(index, file)| slot(index, file)).collect();
    let starts: HashMap<FileKey, u64> =
        regions.iter().filter_map(|region| Some((region.key?, region.range.start))).collect();
    let process = Capture { regions, vdso: SLOT, ..Capture::default() };

    let frame = |place: &Code| {
        let address = match *place {
            Code::File(key, offset) => starts.get(&key).map_or(0, |start| start + offset % SLOT),
            Code::Vdso(offset) => SLOT + offset % SLOT,
            Code::Elsewhere => 0,
        };
        let address = CodeAddress::Instruction(address);
        PhysicalFrame { address, stack_pointer: 0, cfa: 0, found_by: FoundBy::Registers, gap: None }
    };
    let walks = [Walk { frames: places.iter().map(frame).collect(), ..Walk::default() }];
    let modules = Modules::new(&process, files);
    let symbols = Symbols::look_up(&modules, &walks, depth);
    let python = Python::find(&process, &modules, None, &walks);
    let [walk] = walks;
    let mut stack = symbols.name(walk);
    if let Some(mut python) = python {
        // With no Python state in the thread, this only marks the interpreter's own frames.
        python.merge_into(&mut stack, &ThreadCapture::default(), false, false);
    }
    let placeless = |frame: &Frame| match frame.module {
        Some(_) => Frame { address: None, ..frame.clone() },
        None => Frame {
            unnamed_because: Some("the code belongs to no file".into()),
            ..Frame::default()
        },
    };
    stack.entries.iter().map(|entry| entry.frames.iter().map(placeless).collect()).collect()
}
