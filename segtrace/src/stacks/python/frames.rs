//! Names the frames that the kernel side found, and groups them by call of the evaluator.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use segtrace_common::{PythonFrame, PythonLayout, PythonThread, WalkEnd};

use super::lines::Format;
use super::objects::{Code, Objects, Text};
use super::source::Sources;
use crate::job_files::python::Version;
use crate::report::{Frame, FrameKind, Local};
use crate::stacks::Entry;

/// The Python frames that one call of the evaluator runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    /// Innermost first.
    pub entries: Vec<Entry>,
    /// An address in that call's part of the C stack.
    pub anchor: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct PythonStack {
    /// Innermost first.
    pub calls: Vec<Call>,
    /// Whether this version gives its calls anchors.
    pub anchored: bool,
    /// Whether the last frame is the thread's outermost.
    pub complete: bool,
    pub notes: Vec<String>,
}

/// Remembers what it has decoded, so one serves all the threads of a process.
pub(crate) struct Namer<'a> {
    objects: Objects<'a>,
    sources: Sources<'a>,
    decoded: Decoded,
    /// By the address of the frame.
    pub locals: HashMap<u64, Vec<Local>>,
}

/// By the addresses of code objects.
#[derive(Default)]
pub(crate) struct Decoded {
    codes: HashMap<u64, Option<Rc<Code>>>,
    frames: HashMap<(u64, i32), Rc<[Frame]>>,
}

impl Decoded {
    pub(crate) fn len(&self) -> usize {
        self.codes.len() + self.frames.len()
    }

    pub(crate) fn forget(&mut self, mut codes: HashSet<u64>) {
        codes.retain(|code| self.codes.remove(code).is_some());
        if !codes.is_empty() {
            self.frames.retain(|(code, _), _| !codes.contains(code));
        }
    }
}

impl<'a> Namer<'a> {
    pub(crate) fn new(objects: Objects<'a>, sources: Sources<'a>) -> Self {
        Self::resume(objects, sources, Decoded::default())
    }

    pub(crate) fn resume(objects: Objects<'a>, sources: Sources<'a>, decoded: Decoded) -> Self {
        Self { objects, sources, decoded, locals: HashMap::new() }
    }

    pub(crate) fn objects(&self) -> &Objects<'a> {
        &self.objects
    }

    /// None if its code object was not copied.
    pub(crate) fn entry(&mut self, frame: &PythonFrame) -> Option<Entry> {
        let code = self.code(frame.code)?;
        let mut frames = self.name(frame, &code);
        if let Some(locals) = self.locals.get(&frame.address) {
            frames =
                frames.iter().map(|it| Frame { locals: locals.clone(), ..it.clone() }).collect();
        }
        Some(Entry { frames, physical: None })
    }

    pub(crate) fn into_decoded(self) -> Decoded {
        self.decoded
    }

    /// `may_be_suspended`: whether to believe a frame which says that it has no call of its own.
    pub(crate) fn stack(
        &mut self,
        thread: &PythonThread,
        frames: &[PythonFrame],
        may_be_suspended: bool,
    ) -> PythonStack {
        let layout = &self.objects.runtime.layout;
        let anchored = [layout.thread_cframe, layout.owner_evaluator] != [PythonLayout::NONE; 2];
        let has_call_per_frame = layout.frame_owner == PythonLayout::NONE;
        let mut anchors = frames.iter().map(|frame| frame.anchor).filter(|&anchor| anchor != 0);
        let mut stack = PythonStack { anchored, ..PythonStack::default() };
        let mut ending = ending(thread, frames.len());
        let (mut seen, mut call) = (HashSet::new(), Call::default());
        for frame in frames {
            // The kernel side notices a cycle only after some turns.
            if !seen.insert(frame.address) {
                ending = Some(cycle(frame.address));
                break;
            }
            if frame.code != 0 {
                let Some(code) = self.code(frame.code) else {
                    ending = Some(format!("the code object at {:#x} was not copied", frame.code));
                    break;
                };
                let is_set_up = code.first_traceable.is_none_or(|first| frame.instruction >= first);
                if is_set_up || frame.flags & PythonFrame::GENERATOR != 0 {
                    call.entries.extend(self.entry(frame));
                }
            }
            let is_suspended = may_be_suspended && frame.flags & PythonFrame::SUSPENDED != 0;
            if !is_suspended && (has_call_per_frame || frame.anchor != 0) {
                call.anchor = anchors.next();
                stack.calls.push(std::mem::take(&mut call));
            }
        }
        stack.calls.extend((!call.entries.is_empty()).then_some(call));
        stack.complete = ending.is_none();
        stack.notes.extend(ending.map(|why| format!("The Python frames end early: {why}.")));
        stack
    }

    fn code(&mut self, address: u64) -> Option<Rc<Code>> {
        self.decoded
            .codes
            .entry(address)
            .or_insert_with(|| self.objects.code(address).map(Rc::new))
            .clone()
    }

    fn name(&mut self, frame: &PythonFrame, code: &Code) -> Rc<[Frame]> {
        let name = || {
            let format = Format::of(Version(self.objects.runtime.version as u32));
            let line = (code.lines.as_ref())
                .and_then(|table| format.line(table, code.first_line, frame.instruction));
            let place = code.file.as_ref().zip(line);
            let unnamed = "the code object's name is damaged or could not be read";
            Rc::from([Frame {
                kind: FrameKind::Python,
                function: code.name.as_ref().map(Text::readable),
                unnamed_because: code.name.is_none().then(|| unnamed.into()),
                file: code.file.as_ref().map(Text::readable),
                line,
                cell: code.file.as_ref().and_then(|file| self.sources.cell_number(&file.0)),
                source: place.and_then(|(file, line)| self.sources.quote(&file.0, line)),
                ..Frame::default()
            }])
        };
        self.decoded.frames.entry((frame.code, frame.instruction)).or_insert_with(name).clone()
    }
}

/// Why the kernel side stopped, unless it reached the outermost frame.
fn ending(thread: &PythonThread, frames: usize) -> Option<String> {
    let at = thread.bad_pointer;
    Some(match bytemuck::checked::try_cast(thread.end) {
        Ok(WalkEnd::Outermost) => return None,
        Ok(WalkEnd::BrokenThreadList) => {
            format!("the interpreter's list of threads is damaged or unreadable at {at:#x}")
        }
        Ok(WalkEnd::Unreadable) => format!("the next frame, at {at:#x}, cannot be read"),
        Ok(WalkEnd::NotAFrame) => format!("the next frame, at {at:#x}, has no code object"),
        Ok(WalkEnd::Cycle) => cycle(at),
        Ok(WalkEnd::TooDeep) | Err(_) => format!("there was room for only {frames} of them"),
    })
}

fn cycle(address: u64) -> String {
    format!("they form a cycle, back to the frame at {address:#x}")
}
