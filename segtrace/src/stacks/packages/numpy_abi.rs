//! Tells extensions that know only NumPy 1's table of C functions.
//!
//! NumPy 2 refuses those that check its version. Old pybind11 does not check, and calls slots of
//! the table that are now empty.

use memchr::memmem;

use crate::report::{Module, Package, Thread, names};
use crate::stacks::modules::Modules;

pub(crate) fn mark_old_builds(
    listed: &mut [Module],
    thread: &Thread,
    packages: &[Package],
    modules: &Modules,
) -> Option<()> {
    let numpy = packages.iter().find(|package| package.name == "numpy")?;
    numpy.version.split('.').next()?.parse::<u32>().ok().filter(|&major| major >= 2)?;
    let caller = thread.frames.iter().find(|frame| {
        let is_numpys = |path: &String| path.contains("/numpy/");
        frame.module.as_ref().is_some_and(|path| !is_numpys(path))
            && !names::is_plumbing(frame)
            && !names::is_in_c_library(frame)
    })?;
    let elf = modules.locate(caller.address?.0)?.0.elf().ok()?;
    // Rules out large libraries that know nothing of Python, before their constants are read.
    memmem::find(&elf.section(".dynstr")?, b"PyCapsule_GetPointer")?;
    let constants = elf.section(".rodata")?;
    let has = |text: &str| memmem::find(&constants, text.as_bytes()).is_some();
    let module = listed.iter_mut().find(|module| Some(&module.path) == caller.module.as_ref())?;
    module.built_for_numpy_1 = has("_ARRAY_API") && has("numpy.core.") && !has("numpy._core");
    Some(())
}
