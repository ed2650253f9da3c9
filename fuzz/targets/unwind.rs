//! Any registers over any stack give a thread with frames, by the real tables of the C library.

#![no_main]

use std::fs::File;
use std::sync::LazyLock;

use procfs::process::{MMPermissions, MMapPath, Process};
use segtrace::fuzzing::{
    Capture, JobFiles, Modules, Region, RegionFile, ThreadCapture, Unwinder, resolve_without_files,
};
use segtrace_common::{FileKey, Registers, vm};

const STACK: u64 = 0x1_0000;
const REGISTERS: usize = size_of::<Registers>() / 8;
const STACK_WORDS: usize = 64;
/// Fixed, so that an input means the same in every run.
const CODE: u64 = 0x7000_0000;

/// A process with a stack and the C library.
static PROCESS: LazyLock<(Capture, JobFiles)> = LazyLock::new(|| {
    let maps = Process::myself().unwrap().maps().unwrap();
    let mut code = maps.into_iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
    let found = code.find_map(|map| match &map.pathname {
        MMapPath::Path(path) if path.ends_with("libc.so.6") => Some((path.clone(), map)),
        _ => None,
    });
    let (path, map) = found.expect("the C library is not mapped");
    let held = [(FileKey::default(), File::open(&path).unwrap().into())].into();
    let stack =
        Region { range: STACK..2 * STACK, flags: vm::READ | vm::WRITE, ..Region::default() };
    let code = Region {
        range: CODE..CODE + (map.address.1 - map.address.0),
        flags: vm::READ | vm::EXEC,
        offset: map.offset,
        key: Some(FileKey::default()),
        file: Some(RegionFile { path: path.into(), ..RegionFile::default() }),
    };
    (
        Capture { regions: vec![stack, code], ..Capture::default() },
        JobFiles { held, ..JobFiles::default() },
    )
});

thread_local! {
    /// Opening the library and reading its symbols would take a thousand times as long as a walk.
    static MODULES: Modules<'static> = Modules::new(&PROCESS.0, Ok(&PROCESS.1));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut capture = PROCESS.0.clone();
    let code_bytes = capture.regions[1].range.end - CODE;
    let word = |&[sort, ref value @ ..]: &[u8; 9]| match (sort % 3, u64::from_le_bytes(*value)) {
        (0, value) => CODE + value % code_bytes,
        (1, value) => STACK + value % STACK_WORDS as u64 * 8,
        (_, value) => value,
    };
    // Repeated, so that a short input is a whole stack too.
    let input = bytes.as_chunks().0;
    let words = input.iter().cycle().take(input.len().max(REGISTERS + STACK_WORDS));
    let words: Vec<u64> = words.map(word).collect();
    let Some((registers, stack)) = words.split_at_checked(REGISTERS) else { return };
    let mut thread = ThreadCapture::default();
    thread.stop.registers = *bytemuck::from_bytes(bytemuck::cast_slice(registers));
    capture.memory.write(STACK, bytemuck::cast_slice(stack));
    let walk = MODULES.with(|it| Unwinder::new(it).walk(&thread.stop.registers, &capture.memory));
    assert!(walk.complete || !walk.notes.is_empty(), "a stack ends early and does not say why");

    capture.threads.push(thread);
    assert!(!resolve_without_files(&capture, "").threads[0].frames.is_empty());
});
