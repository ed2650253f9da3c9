//! Finds the separate file that holds a module's debug information.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::job_files::elf::Elf;
use crate::job_files::{JobFiles, open_on_host};

pub const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Looks where gdb does, in the job's root and then in the host's. `path` is that of `elf`.
pub fn find_debug_file(elf: &Elf, path: &Path, files: &JobFiles) -> Option<Elf> {
    let build_id = elf.build_id();
    let link = DebugLink::read(elf);
    let by_id = build_id.as_ref().and_then(|id| id.split_at_checked(2)).map(|(folder, name)| {
        PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{folder}/{name}.debug"))
    });
    let by_link = link.iter().flat_map(|link| link.candidates(path));
    let candidates: Vec<PathBuf> = by_id.into_iter().chain(by_link).collect();

    let in_job = candidates.iter().map(|path| files.open(path));
    let on_host = candidates.iter().filter(|_| files.root.is_some()).map(|path| open_on_host(path));
    in_job.chain(on_host).flatten().flat_map(Elf::map).find(|candidate| {
        // A link can bear the name of the stripped file itself.
        (candidate.has_dwarf() || candidate.section_header(".symtab").is_some())
            && candidate.bytes().len() != elf.bytes().len()
            && match (&build_id, candidate.build_id()) {
                (Some(wanted), Some(found)) => *wanted == found,
                _ => {
                    link.as_ref().is_some_and(|link| link.crc == crc32fast::hash(candidate.bytes()))
                }
            }
    })
}

/// The contents of `.gnu_debuglink`.
struct DebugLink {
    name: PathBuf,
    crc: u32,
}

impl DebugLink {
    fn read(elf: &Elf) -> Option<Self> {
        let section = elf.section(".gnu_debuglink")?;
        let name = section.split(|&byte| byte == 0).next()?;
        let crc = section.get((name.len() + 1).next_multiple_of(4)..)?.first_chunk()?;
        let name = Path::new(OsStr::from_bytes(name)).file_name()?.into();
        Some(Self { name, crc: u32::from_le_bytes(*crc) })
    }

    fn candidates(&self, module: &Path) -> [PathBuf; 4] {
        let folder = module.parent().unwrap_or(module);
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        [folder, &folder.join(".debug"), &mirrored, Path::new(DEBUG_FOLDER)]
            .map(|folder| folder.join(&self.name))
    }
}
