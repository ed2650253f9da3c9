//! Finds the functions with which Python code asks to exit. They have no symbols, but tables point
//! at them.
//!
//! By the time of the exit itself, the frames that asked for it have been freed.

use segtrace_common::CallCookie;

use super::Interpreter;
use crate::job_files::elf::Elf;

const DOCSTRING: &[u8] = b"exit($module, status=None, /)\n--\n";
// In a `PyMethodDef`, after its name.
const FUNCTION: u64 = 8;
const FLAGS: u64 = 16;
const DOCUMENTATION: u64 = 24;
const METH_FASTCALL: u32 = 0x80;

/// Each with its [`CallCookie::function`] and its offset in the file.
pub(crate) fn exit_functions(file: &Elf) -> Option<Vec<(u8, u64)>> {
    let interpreter = Interpreter::recognise(file)?;
    let minor = interpreter.version?.minor();
    let class = file.pointer_at(interpreter.symbols.address("PyExc_SystemExit")?)?;
    let initialiser = class.checked_add(interpreter.landmarks().ok()?.layout.type_init.into())?;
    let mut functions = vec![(CallCookie::SYSTEM_EXIT, file.pointer_at(initialiser)?)];
    if minor < (3, 12) {
        functions.push((CallCookie::SYS_EXIT, sys_exit(file)?));
    }
    functions
        .into_iter()
        .map(|(which, address)| Some((which, file.code_offset(address)?)))
        .collect()
}

/// From 3.8.
fn sys_exit(file: &Elf) -> Option<u64> {
    let docstring = file.address_of(memchr::memmem::find(file.bytes(), DOCSTRING)? as u64)?;
    let entry = file.pointer_to(docstring)?.checked_sub(DOCUMENTATION)?;
    let name = file.loaded_from(file.pointer_at(entry)?)?;
    let flags = file.loaded_from(entry + FLAGS)?;
    (name.starts_with(b"exit\0") && flags.starts_with(&METH_FASTCALL.to_le_bytes()))
        .then(|| file.pointer_at(entry + FUNCTION))?
}
