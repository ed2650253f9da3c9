use std::fs;
use std::process::Command;

use proptest::prelude::*;

use super::*;

/// A library with just the symbols of an interpreter, and what `extra` adds.
fn library(extra: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let source = format!(
        "void PyEval_EvalCode(void) {{}}
         char PyCode_Type[8] = {{1}}, PyUnicode_Type[8] = {{1}};
         void *_PyEval_EvalFrameDefault(void) {{ return PyCode_Type; }}
         {extra}"
    );
    fs::write(folder.path().join("a.c"), source).unwrap();
    let arguments = ["-shared", "-fPIC", "-O1", "-s", "a.c", "-o", "a.so"];
    assert!(Command::new("cc").args(arguments).current_dir(&folder).status().unwrap().success());
    fs::read(folder.path().join("a.so")).unwrap()
}

fn elf(bytes: Vec<u8>) -> Elf {
    Elf::from_bytes(bytes).unwrap()
}

fn landmarks_of(extra: &str) -> Result<PythonLandmarks, Unsupported> {
    Interpreter::recognise(&elf(library(extra))).unwrap().landmarks()
}

fn by_text(version: &str) -> String {
    format!("char _PyRuntime[8]; const char *Py_GetVersion(void) {{ return \"{version}\"; }}")
}

/// The version's text is found without `Py_Version`, and chooses between patch releases.
#[test]
fn patch_releases_get_their_own_layout() {
    let current = |version| landmarks_of(&by_text(version)).unwrap().current.member;
    assert_eq!(["3.7.0", "3.7.3", "3.7.4", "3.7.17+"].map(current), [1392, 1392, 1480, 1480]);
}

/// A variable that the library reaches through its offset table is reached the same way, so a copy
/// in the executable is found.
#[test]
fn follows_the_offset_table_where_the_library_does() {
    let found = landmarks_of(&by_text("3.9.1")).unwrap();
    assert_eq!((found.code_type.indirect, found.interpreters.indirect), (1, 0));
}

/// What cannot be read is refused with its reason.
#[test]
fn says_why_an_interpreter_is_unsupported() {
    let reason = |extra: &str| landmarks_of(extra).unwrap_err().to_string();
    assert!(reason("").contains("does not tell its version"));
    assert!(reason(&by_text("3.5.10")).ends_with("layout of Python 3.5.10"));
    assert!(reason("const long Py_Version = 0x031000f0;").ends_with("Python 3.16.0"));
    assert!(reason("const long Py_Version = 0x030f00b2;").ends_with("Python 3.15.0b2"));
    assert!(reason("const long Py_Version = 0x030d00f0;").ends_with("_Py_DebugOffsets"));
    assert!(reason(&(by_text("3.7.9") + "int _Py_PrintReferences;")).contains("Py_TRACE_REFS"));
}

/// Offsets that the file states win over the table's, and the rest stay.
#[test]
fn prefers_the_stated_offsets() {
    let column = layout::column(Version(0x030d_05f0), false).unwrap();
    let mut stated = [b"xdebugpy".as_slice(), &[0; 1024]].concat();
    stated[usize::from(layout_table::in_debug_offsets(column).thread_id)] = 248;
    let layout = layout::as_stated(column, &stated).unwrap();
    assert_eq!(layout.thread_id, 248);
    assert_eq!(layout.gil_holder, layout_table::from_headers(column).gil_holder);
    assert_eq!(layout::as_stated(column, &stated[..64]), None);
}

/// A program that is no interpreter is not taken for one, though it holds the symbols' names.
#[test]
fn other_files_are_no_interpreters() {
    assert!(Interpreter::recognise(&elf(fs::read("/proc/self/exe").unwrap())).is_none());
}

/// Versions print as they are written.
#[test]
fn versions_survive_parsing() {
    for text in ["2.7.18", "3.9.0rc1", "3.10.0a7", "3.8.0b4"] {
        assert_eq!(Version::parse(text).unwrap().to_string(), text);
    }
    assert_eq!(["3.8", "12.2.0", "%.80s", "3.8.1.2"].map(Version::parse), [None; 4]);
}

/// A damaged file may be refused, but never panics.
#[test]
fn damage_does_not_panic() {
    let sound = library(&by_text("3.8.1"));
    assert!(landmarks(&elf(sound.clone())).is_some());
    let damage = prop::collection::vec((0..sound.len(), any::<u8>()), 1..200);
    proptest!(|(damage in damage)| {
        let mut file = sound.clone();
        damage.into_iter().for_each(|(at, byte)| file[at] = byte);
        _ = Elf::from_bytes(file).map(|file| landmarks(&file));
    });
}
