//! How full the file systems were that refused a write.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::statvfs::fstatvfs;

use crate::job_files::JobFiles;
use crate::model::capture::Capture;
use crate::model::secrets;
use crate::report::{Fault, FileSystem, Usage};

/// A file server is asked, and must not hold up the stacks.
const PATIENCE: Duration = Duration::from_millis(250);
const MOST_FILES: usize = 4;

pub(crate) fn look_at(
    capture: &Capture,
    fault: Option<&Fault>,
    files: &JobFiles,
) -> Vec<FileSystem> {
    let bus_error = fault.filter(|fault| fault.code == "BUS_ADRERR");
    let mapped = bus_error.and_then(|fault| fault.mapping.as_ref()?.file.as_ref());
    let paths = mapped.map(|file| PathBuf::from(&file.path)).into_iter();
    let paths: Vec<_> =
        paths.chain(capture.refused_files.iter().map(Into::into)).take(MOST_FILES).collect();
    let Some(Ok(root)) = files.root.as_ref().filter(|_| !paths.is_empty()).map(|it| it.try_clone())
    else {
        return Vec::new();
    };
    let (tell, answer) = mpsc::channel();
    let folder = capture.working_folder.clone().map(PathBuf::from);
    let look = move || {
        let files = JobFiles { root: Some(root), ..JobFiles::default() };
        tell.send(Vec::from_iter(
            paths.iter().filter_map(|it| measure(it, folder.as_deref(), &files)),
        ))
    };
    _ = std::thread::Builder::new().spawn(look);
    answer.recv_timeout(PATIENCE).unwrap_or_default()
}

fn measure(path: &Path, working_folder: Option<&Path>, files: &JobFiles) -> Option<FileSystem> {
    let whole = if path.is_absolute() { path.to_owned() } else { working_folder?.join(path) };
    // The file may never have been made, or have been removed since.
    let place = whole.ancestors().take(3).find_map(|it| files.locate(it).ok())?;
    let status = fstatvfs(&place).ok().filter(|status| status.blocks() != 0)?;
    let bytes = |blocks: u64| blocks.saturating_mul(status.fragment_size());
    let used = bytes(status.blocks().saturating_sub(status.blocks_free()));
    Some(FileSystem {
        path: secrets::mask_text(&path.to_string_lossy()),
        usage: Usage {
            used_bytes: used.into(),
            limit_bytes: used.saturating_add(bytes(status.blocks_available())).into(),
        },
        out_of_inodes: status.files() != 0 && status.files_available() == 0,
    })
}
