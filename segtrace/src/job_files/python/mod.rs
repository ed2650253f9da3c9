//! Recognises CPython in a file of code, by its symbols and never by its name.

mod exits;
mod layout;
pub(crate) mod layout_table;
mod operands;
#[cfg(test)]
mod tests;
mod version;

pub(crate) use exits::exit_functions;
use segtrace_common::{PythonLandmarks, PythonLayout, PythonVariable};
pub(crate) use version::Version;

use super::elf::{Elf, Function, Symbols};

/// A file that holds an interpreter.
pub(crate) struct Interpreter<'file> {
    pub symbols: Symbols<'file>,
    /// The C function that runs bytecode.
    pub evaluator: Function<'file>,
    pub version: Option<Version>,
}

/// Why an interpreter's frames cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unsupported {
    #[error("the interpreter's file does not tell its version")]
    NoVersion,
    #[error("this segtrace does not know the layout of Python {0}")]
    UnknownVersion(Version),
    #[error("the interpreter is a debug build with Py_TRACE_REFS, which has another layout")]
    TracesReferences,
    #[error("the interpreter's file has no usable {0}")]
    Lacks(&'static str),
}

/// What the kernel side needs to read Python frames, if `file` is a supported interpreter.
pub(crate) fn landmarks(file: &Elf) -> Option<PythonLandmarks> {
    Interpreter::recognise(file)?.landmarks().ok()
}

impl<'file> Interpreter<'file> {
    /// Costs one hash look-up for a library that is no interpreter.
    pub(crate) fn recognise(file: &'file Elf) -> Option<Self> {
        // Every version defines this. As a function, it is never copied to another file.
        let defining = |table: Symbols<'file>| table.address("PyEval_EvalCode").map(|_| table);
        // A program that embeds a static interpreter need not export it.
        let embedded = || defining(file.is_program().then(|| file.all_symbols())?);
        let symbols =
            defining(file.is_x86_64().then(|| file.exported_symbols())?).or_else(embedded)?;
        let evaluator = symbols
            .function("_PyEval_EvalFrameDefault")
            .or_else(|| symbols.function("PyEval_EvalFrameEx"))?;
        Some(Self { version: Version::of(&symbols), evaluator, symbols })
    }

    pub(crate) fn landmarks(&self) -> Result<PythonLandmarks, Unsupported> {
        let version = self.version.ok_or(Unsupported::NoVersion)?;
        let layout = layout::of(version, &self.symbols)?;
        let mut landmarks = PythonLandmarks {
            evaluator_offset: self.evaluator.file_offset,
            version: version.0.into(),
            code_type: self.variable("PyCode_Type")?,
            string_type: self.variable(match version.minor() {
                (2, _) => "PyString_Type",
                _ => "PyUnicode_Type",
            })?,
            cell_type: self.variable("PyCell_Type").unwrap_or_default(),
            none: self.variable("_Py_NoneStruct").unwrap_or_default(),
            layout,
            ..PythonLandmarks::default()
        };
        if layout.runtime_interpreters == PythonLayout::NONE {
            landmarks.interpreters = self.returned_by("PyInterpreterState_Head")?;
            landmarks.current = self.variable("_PyThreadState_Current")?;
            landmarks.finalizing = self.variable("_Py_Finalizing").unwrap_or_default();
        } else {
            let runtime = self.variable("_PyRuntime")?;
            let member = |offset: u16| match offset {
                PythonLayout::NONE => PythonVariable::default(),
                _ => PythonVariable { member: offset.into(), ..runtime },
            };
            landmarks.interpreters = member(layout.runtime_interpreters);
            landmarks.current = member(layout.runtime_current);
            landmarks.finalizing = member(layout.runtime_finalizing);
        }
        Ok(landmarks)
    }

    fn variable(&self, name: &'static str) -> Result<PythonVariable, Unsupported> {
        Ok(match self.symbols.address_slot(name) {
            Some(slot) => PythonVariable { indirect: 1, ..self.at(slot) },
            None => self.at(self.symbols.address(name).ok_or(Unsupported::Lacks(name))?),
        })
    }

    /// A static variable, which a stripped file has no symbol for, by the function that returns it.
    fn returned_by(&self, getter: &'static str) -> Result<PythonVariable, Unsupported> {
        let address = self.symbols.function(getter).and_then(operands::first_load);
        Ok(self.at(address.ok_or(Unsupported::Lacks(getter))?))
    }

    fn at(&self, address: u64) -> PythonVariable {
        let distance = address.wrapping_sub(self.evaluator.address).cast_signed();
        PythonVariable { distance, ..PythonVariable::default() }
    }
}
