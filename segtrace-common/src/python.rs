//! Where CPython keeps its state, and the records that the walker makes of it.

use crate::{Header, plain};

plain! {
    /// Offsets in the structures of one build of CPython, and a few of its constants. A field that
    /// the build lacks is [`PythonLayout::NONE`].
    #[derive(Default)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct PythonLayout {
        pub runtime_interpreters: u16,
        pub runtime_finalizing: u16,
        /// The state that holds the GIL, until 3.12 made that a thread-local variable.
        pub runtime_current: u16,

        pub interpreter_next: u16,
        pub interpreter_threads: u16,
        pub interpreter_gil: u16,
        pub gil_locked: u16,
        pub gil_holder: u16,
        /// Only in a free-threaded build.
        pub gil_enabled: u16,

        pub thread_next: u16,
        /// A `pthread_t`, which is the thread pointer.
        pub thread_id: u16,
        pub thread_status: u16,
        pub status_active_bit: u16,
        pub thread_frame: u16,
        /// From 3.10 to 3.12, each call of the evaluator has a `CFrame` on the C stack.
        pub thread_cframe: u16,
        pub cframe_frame: u16,
        pub cframe_previous: u16,

        pub frame_code: u16,
        /// A pointer into the bytecode where there is a `code_bytecode`; before that an `int`.
        pub frame_instruction: u16,
        pub frame_previous: u16,
        pub frame_owner: u16,
        pub owner_generator: u16,
        /// From this owner on, a frame is the evaluator's own and lies on the C stack.
        pub owner_evaluator: u16,
        /// A byte that is `state_running` while an evaluator runs the frame.
        pub frame_state: u16,
        pub state_running: u16,
        /// Free-threaded builds give each thread its own copy of the bytecode.
        pub frame_copy_index: u16,
        pub code_copies: u16,
        pub copies_entries: u16,

        pub object_type: u16,
        pub object_size: u16,
        pub bytes_data: u16,
        pub type_dict: u16,

        pub code_size: u16,
        pub code_name: u16,
        pub code_file: u16,
        pub code_first_line: u16,
        pub code_lines: u16,
        pub code_bytecode: u16,
        /// `_Py_DebugOffsets` lacks this member, so it counts back from one that it has.
        pub first_traceable_before_bytecode: u16,

        /// None in 2.7, whose names are bytes.
        pub string_length: u16,
        pub string_state: u16,
        pub string_ascii_data: u16,
        /// How much later the characters of any other string start, or the pointer to them lies.
        pub string_wide_extra: u16,
        pub state_kind_bit: u16,
        pub state_compact_bit: u16,
        pub state_ascii_bit: u16,

        // The rest serve exceptions and values, which 2.7 goes without.
        pub thread_interpreter: u16,
        pub interpreter_sys: u16,
        /// A list of the exceptions that are being handled, the innermost first. None in 3.6.
        pub thread_handled: u16,
        pub handled_exception: u16,
        pub handled_previous: u16,

        /// From 3.11 a traceback's frame is an object that only points at the frame's data.
        pub frame_object_data: u16,
        pub frame_globals: u16,
        pub frame_slots: u16,
        /// Names a frame's slots. Before 3.11 the next two go on from there.
        pub code_slot_names: u16,
        pub code_cell_names: u16,
        pub code_free_names: u16,
        /// Those of globals and attributes.
        pub code_other_names: u16,

        pub type_name: u16,
        pub type_flags: u16,
        pub type_base: u16,
        pub type_init: u16,
        pub tuple_items: u16,
        pub dict_keys: u16,
        pub keys_count: u16,
        pub keys_indices: u16,
        /// Before 3.11, how many indices there are; from then on, a byte with the logarithm of
        /// their size.
        pub keys_size: u16,
        /// From 3.11, a byte that is not 0 where entries have no hash.
        pub keys_kind: u16,
        /// The list in a `pathlib.PurePath` whose items, joined, give the path.
        pub path_parts: u16,

        pub exception_arguments: u16,
        pub exception_traceback: u16,
        pub exception_context: u16,
        /// The byte for `from None` follows.
        pub exception_cause: u16,
        /// Where an `OSError` has its number, its text and its file's name.
        pub exception_size: u16,
        pub padding: [u16; 2],
    }

    /// How to find one of the interpreter's variables.
    #[derive(Default)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct PythonVariable {
        /// From the evaluator's first instruction; 0 if there is no such variable.
        pub distance: i64,
        /// Non-zero if that place holds the variable's address. A library reaches its exported
        /// variables this way, because the executable may have moved them to itself.
        pub indirect: u32,
        /// Added last, for a member of `_PyRuntime`.
        pub member: u32,
    }

    /// What user space has learnt from an interpreter's file.
    #[derive(Default)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct PythonLandmarks {
        /// Where in the file the evaluator starts.
        pub evaluator_offset: u64,
        /// `PY_VERSION_HEX`.
        pub version: u64,
        /// Points at the newest interpreter's state.
        pub interpreters: PythonVariable,
        /// Points at the thread state that holds the GIL.
        pub current: PythonVariable,
        /// Non-zero from when shutdown stops other threads.
        pub finalizing: PythonVariable,
        pub code_type: PythonVariable,
        pub string_type: PythonVariable,
        pub cell_type: PythonVariable,
        pub none: PythonVariable,
        pub layout: PythonLayout,
    }

    /// What it takes to decode the frames of one process.
    #[derive(Default)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct PythonRuntime {
        pub evaluator: u64,
        pub version: u64,
        pub string_type: u64,
        pub layout: PythonLayout,
    }

    #[derive(Default)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct PythonFrame {
        pub address: u64,
        /// 0 for a frame that only marks where the evaluator was entered.
        pub code: u64,
        /// In the outermost frame of a call of the evaluator, an address in that call's part of the
        /// C stack. In 3.10 the n-th frame has that of the n-th call; before, it is 0.
        pub anchor: u64,
        /// The offset of the current instruction in bytes; negative before the first.
        pub instruction: i32,
        /// Bits of the constants below.
        pub flags: u32,
    }

    #[derive(Default)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct PythonThread {
        /// Its `PyThreadState`, or 0.
        pub state: u64,
        /// Tells apart the GILs of sub-interpreters; 0 if the GIL could not be read.
        pub gil: u64,
        /// The thread pointer of the GIL's holder, or 0.
        pub gil_holder: u64,
        /// The pointer that the walk could not follow.
        pub bad_pointer: u64,
        /// A [`WalkEnd`].
        pub end: u32,
        /// Bits of the constants below.
        pub flags: u32,
    }

    pub struct PythonRuntimeRecord {
        pub header: Header,
        pub runtime: PythonRuntime,
    }

    /// The path follows.
    pub struct WorkingFolderRecord {
        pub header: Header,
        pub path: crate::PathInfo,
    }

    /// A thread's frames come innermost first.
    pub struct PythonFrameRecord {
        pub header: Header,
        pub frame: PythonFrame,
    }

    /// Follows the thread's frames.
    pub struct PythonThreadRecord {
        pub header: Header,
        pub thread: PythonThread,
    }
}

impl PythonLayout {
    pub const NONE: u16 = u16::MAX;

    /// Where the `index`-th word after an object's head lies.
    #[inline(always)]
    pub fn word(&self, index: u16) -> u16 {
        self.object_size.wrapping_add(index.wrapping_mul(8))
    }
}

impl PythonFrame {
    /// The frame of a generator or coroutine, from 3.11.
    pub const GENERATOR: u32 = 1;
    /// Before 3.11, a frame that is not running: a generator that `throw` passes through, which has
    /// no call of the evaluator, or a frame that a tracing function is being told about.
    pub const SUSPENDED: u32 = 2;
}

impl PythonThread {
    pub const FINALIZING: u32 = 1;
    pub const GIL_DISABLED: u32 = 2;
    /// Only in a free-threaded build.
    pub const ATTACHED: u32 = 4;
}

/// Why a thread has no further frames.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::CheckedBitPattern)]
pub enum WalkEnd {
    Outermost,
    /// The lists of interpreters and threads broke off before the thread was found.
    BrokenThreadList,
    Unreadable,
    /// What should be a frame has no code object.
    NotAFrame,
    Cycle,
    /// It has more frames than its limit, or than there was room for.
    TooDeep,
}
