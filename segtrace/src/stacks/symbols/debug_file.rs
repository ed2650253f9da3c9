//! Finds the separate file that holds a module's debug information.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use gimli::{EndianSlice, LittleEndian, Reader};

use crate::job_files::elf::{Elf, hex};
use crate::job_files::{JobFiles, open_on_host};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Looks where gdb does. `path` is that of `elf`.
pub(crate) fn find_debug_file(elf: &Elf, path: &Path, files: &JobFiles) -> Option<Elf> {
    let build_id = elf.build_id();
    let link = DebugLink::read(elf);
    let by_link = link.iter().flat_map(|link| link.candidates(path));
    let candidates: Vec<PathBuf> =
        build_id.as_deref().and_then(by_id).into_iter().chain(by_link).collect();
    open_each(&candidates, files).find(|candidate| {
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

/// The file in which `dwz` has put what `dwarf` shares with others. `path` is its module's.
pub(crate) fn find_supplement(dwarf: &Elf, path: &Path, files: &JobFiles) -> Option<Elf> {
    let by_altlink = || {
        let section = dwarf.section(".gnu_debugaltlink")?;
        let (name, id) = section.split_at(memchr::memchr(0, &section)?);
        Some((PathBuf::from(OsStr::from_bytes(name)), hex(&id[1..])))
    };
    let (name, id) = by_altlink().or_else(|| debug_sup(dwarf))?;
    let (folder, installed) = (path.parent()?, Path::new(DEBUG_FOLDER).join(".dwz"));
    let by_name =
        [folder.join(&name), folder.join(".debug").join(&name), installed.join(name.file_name()?)];
    let candidates: Vec<PathBuf> = by_id(&id).into_iter().chain(by_name).collect();
    let id_of = |elf: &Elf| debug_sup(elf).map(|(_, id)| id).or_else(|| elf.build_id());
    open_each(&candidates, files).find(|candidate| id_of(candidate).as_ref() == Some(&id))
}

/// DWARF 5's form of that link: a name, and a checksum that both files have.
fn debug_sup(elf: &Elf) -> Option<(PathBuf, String)> {
    let section = elf.section(".debug_sup")?;
    // A version and a flag come first.
    let mut rest = EndianSlice::new(section.get(3..)?, LittleEndian);
    let name = OsStr::from_bytes(rest.read_null_terminated_slice().ok()?.slice());
    let length = rest.read_uleb128().ok()?;
    Some((name.into(), hex(rest.slice().get(..length as usize)?)))
}

fn by_id(id: &str) -> Option<PathBuf> {
    let (folder, name) = id.split_at_checked(2)?;
    Some(format!("{DEBUG_FOLDER}/.build-id/{folder}/{name}.debug").into())
}

/// In the job's root, and then among the debug files that the host has installed for everybody.
fn open_each(candidates: &[PathBuf], files: &JobFiles) -> impl Iterator<Item = Elf> {
    let is_installed = |path: &&PathBuf| {
        path.starts_with(DEBUG_FOLDER) && path.components().all(|it| it != Component::ParentDir)
    };
    let in_job = candidates.iter().map(|path| files.open(path));
    let on_host = candidates.iter().filter(|_| files.root.is_some()).filter(is_installed);
    in_job.chain(on_host.map(|path| open_on_host(path))).flatten().flat_map(Elf::map)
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
