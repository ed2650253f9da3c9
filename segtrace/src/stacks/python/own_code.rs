//! Tells which code in an interpreter's file is the interpreter's.

use super::evaluator::Evaluator;
use crate::job_files::python::Interpreter;
use crate::stacks::modules::Module;

/// CPython's own `main` only hands over to `Py_BytesMain`.
const TRIVIAL_MAIN_BYTES: u64 = 64;

pub(crate) struct OwnCode<'a> {
    pub module: &'a Module<'a>,
    pub interpreter: Interpreter<'a>,
    /// The start of each global function, and whether it is CPython's. Empty if all of them are.
    globals: Vec<(u64, bool)>,
    evaluator: Evaluator,
}

impl<'a> OwnCode<'a> {
    pub(crate) fn of(module: &'a Module<'a>) -> Option<Self> {
        let interpreter = Interpreter::recognise(module.elf().ok()?)?;
        let (mut globals, mut is_embedded) = (Vec::new(), false);
        for (name, address, size) in interpreter.symbols.global_functions() {
            // CPython's build checks that it exports no other names. A module's initialiser may
            // be anyone's.
            let is_own = name.starts_with(b"Py") || name.starts_with(b"_Py");
            if !name.starts_with(b"PyInit_") {
                globals.push((address, is_own));
            }
            is_embedded |= !is_own && !comes_with_any_build(name, size);
        }
        globals.retain(|_| is_embedded);
        globals.sort_unstable();
        Some(Self {
            module,
            evaluator: Evaluator::new(interpreter.evaluator),
            interpreter,
            globals,
        })
    }

    /// Where a program embeds CPython, the linker keeps each one's object files together. So a
    /// static function is CPython's if the global ones on both sides of it are.
    pub(crate) fn is_interpreter(&self, offset: u64) -> bool {
        let start = self.module.function_start(offset).unwrap_or(offset);
        let next = self.globals.partition_point(|&(address, _)| address <= start);
        match (next.checked_sub(1).and_then(|at| self.globals.get(at)), self.globals.get(next)) {
            (Some(&(address, is_own)), _) if address == start => is_own,
            (before, after) => before.into_iter().chain(after).all(|&(_, is_own)| is_own),
        }
    }

    pub(crate) fn is_evaluator(&self, offset: u64) -> bool {
        self.evaluator.holds(self.module, offset)
    }
}

/// The C runtime's entry points, and the interpreter's own `main`.
fn comes_with_any_build(name: &[u8], size: u64) -> bool {
    matches!(name, b"_start" | b"_init" | b"_fini" | b"_dl_relocate_static_pie")
        || name.starts_with(b"__")
        || (name == b"main" && size <= TRIVIAL_MAIN_BYTES)
}
