//! Quotes lines of the job's source files.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;

use crate::job_files::JobFiles;
use crate::model::capture::Capture;

const LARGEST_FILE: u64 = 8 << 20;
const LONGEST_QUOTE: usize = 200;

pub struct Sources<'a> {
    capture: &'a Capture,
    files: Option<&'a JobFiles>,
    contents: HashMap<Vec<u8>, Option<Vec<u8>>>,
}

impl<'a> Sources<'a> {
    pub fn new(capture: &'a Capture, files: Option<&'a JobFiles>) -> Self {
        Self { capture, files, contents: HashMap::new() }
    }

    pub fn quote(&mut self, path: &[u8], line: u32) -> Option<String> {
        if !self.contents.contains_key(path) {
            self.contents.insert(path.to_vec(), self.read(path));
        }
        quote(self.contents.get(path)?.as_ref()?, line)
    }

    fn read(&self, path: &[u8]) -> Option<Vec<u8>> {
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
        (changed <= self.capture.job_started?).then_some(contents)
    }
}

fn quote(contents: &[u8], line: u32) -> Option<String> {
    let contents = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents);
    let mut lines = contents.split(|&byte| byte == b'\n');
    let is_latin_1 = lines.clone().take(2).any(|line| {
        let line = String::from_utf8_lossy(line).to_lowercase();
        line.contains("coding") && (line.contains("latin") || line.contains("8859-1"))
    });
    let line = lines.nth(line.checked_sub(1)? as usize)?.trim_ascii();
    let mut text: String = match is_latin_1 {
        true => line.iter().copied().map(char::from).collect(),
        false => String::from_utf8_lossy(line).into_owned(),
    };
    if let Some((end, _)) = text.char_indices().nth(LONGEST_QUOTE) {
        text.replace_range(end.., "…");
    }
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lines count from 1, lose their indentation, and are read in the file's own encoding.
    #[test]
    fn quotes_a_line() {
        let file = "\u{feff}a = 1\r\n\tb = '值'\r\n\n".as_bytes();
        let quotes = [0, 1, 2, 3, 9].map(|line| quote(file, line));
        assert_eq!(quotes, [None, Some("a = 1".into()), Some("b = '值'".into()), None, None]);
        assert_eq!(quote(b"# coding: latin-1\n'\xe9'", 2).unwrap(), "'é'");
        assert_eq!(quote("é".repeat(999).as_bytes(), 1).unwrap(), "é".repeat(200) + "…");
    }
}
