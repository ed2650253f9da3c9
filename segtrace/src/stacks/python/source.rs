//! Quotes lines of the job's source files.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;

use super::notebook::{self, Cell};
use crate::job_files::JobFiles;
use crate::model::capture::Capture;
use crate::model::secrets;

const LARGEST_FILE: u64 = 8 << 20;
const LONGEST_QUOTE: usize = 200;

pub(crate) struct Sources<'a> {
    capture: &'a Capture,
    files: Option<&'a JobFiles>,
    contents: HashMap<Vec<u8>, Option<String>>,
    cells: OnceCell<HashMap<u32, Cell>>,
}

impl<'a> Sources<'a> {
    pub(crate) fn new(capture: &'a Capture, files: Option<&'a JobFiles>) -> Self {
        Self { capture, files, contents: HashMap::new(), cells: OnceCell::new() }
    }

    pub(crate) fn quote(&mut self, path: &[u8], line: u32) -> Option<String> {
        if !self.contents.contains_key(path) {
            self.contents.insert(path.to_vec(), self.read(path));
        }
        quote(self.contents.get(path)?.as_ref()?, line)
    }

    /// The number of the notebook's cell that `path` stands for.
    pub(crate) fn cell_number(&self, path: &[u8]) -> Option<u32> {
        notebook::number_in(str::from_utf8(path).ok()?).or_else(|| Some(self.cell(path)?.number))
    }

    fn cell(&self, path: &[u8]) -> Option<&Cell> {
        let hash = notebook::hash_in(str::from_utf8(path).ok()?)?;
        let read = || notebook::read_history(self.files?, self.capture.notebook_history.as_ref()?);
        self.cells.get_or_init(|| read().unwrap_or_default()).get(&hash)
    }

    fn read(&self, path: &[u8]) -> Option<String> {
        if let Some(cell) = self.cell(path) {
            return Some(cell.source.clone());
        }
        let mut path = Path::new(OsStr::from_bytes(path)).to_owned();
        if path.is_relative() {
            path = Path::new(self.capture.working_folder.as_ref()?).join(path);
        }
        let file = self.files?.open(&path).ok()?;
        // Files of /proc and /sys have no true size, and reading some has an effect.
        let size = file.metadata().ok()?.size().min(LARGEST_FILE);
        let mut contents = Vec::new();
        (&file).take(size).read_to_end(&mut contents).ok()?;
        // The inode's time, because `cp -p`, `mv` and `rsync` leave an old time on new contents.
        let status = file.metadata().ok()?;
        let changed = Timestamp::new(status.ctime(), status.ctime_nsec().try_into().ok()?).ok()?;
        (changed <= self.capture.job_started?)
            .then(|| encoding_rs::UTF_8.decode(&contents).0.into_owned())
    }
}

fn quote(contents: &str, line: u32) -> Option<String> {
    let mut text =
        secrets::mask_source(contents.lines().nth(line.checked_sub(1)? as usize)?.trim_ascii());
    if let Some((end, _)) = text.char_indices().nth(LONGEST_QUOTE) {
        text.replace_range(end.., "…");
    }
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lines count from 1, and lose their indentation and the file's byte-order mark.
    #[test]
    fn quotes_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!("\u{feff}a = 1\r\n\tb = '值'\r\n\n{}\n", "é".repeat(999));
        std::fs::write(&file, [text.as_bytes(), b"'\xe9'"].concat()).unwrap();
        let capture = Capture { job_started: Some(Timestamp::MAX), ..Capture::default() };
        let (host, unknown) = (JobFiles::of_this_host().unwrap(), JobFiles::default());
        let path = file.path().as_os_str().as_bytes();
        let quote = |files, line| Sources::new(&capture, Some(files)).quote(path, line);
        let quotes = [1, 2, 4, 5].map(|line| quote(&host, line).unwrap());
        assert_eq!(quotes, ["a = 1", "b = '值'", &("é".repeat(200) + "…"), "'\u{fffd}'"]);
        assert_eq!([0, 3, 9].map(|line| quote(&host, line)), [None, None, None]);
        assert_eq!(quote(&unknown, 1), None);
    }
}
