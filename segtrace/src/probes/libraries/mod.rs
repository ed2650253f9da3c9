//! The files of code that watched processes have mapped: held open, inspected and probed, each once.
//!
//! Holding a file lets its frames be named after it is deleted, or after its container has ended.

pub mod catalogue;
pub mod return_check;
pub mod uprobes;

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use segtrace_common::{CallCookie, FileInfo, FileKey, Landmarks, limits};
use uprobes::{Maps, Order, Prober, Target};

use self::catalogue::Catalogue;
use super::kernel::Kernel;
use crate::job_files::HeldFiles;
use crate::job_files::hold::{self, Root};
use crate::job_files::inspect::Findings;
use crate::job_files::inspector::{Inspected, Inspector, Request};
use crate::live;
use crate::model::User;
use crate::model::capture::Region;
use crate::model::event::{MappedFile, Mapping};
use crate::model::files::{InUse, same_content};
use crate::model::gpu::functions::Function;

pub struct Libraries {
    files: HashMap<FileKey, Library>,
    /// By [`FileInfo::root`].
    roots: HashMap<u64, Arc<Root>>,
    inspector: Inspector,
    prober: Prober,
    pub catalogue: Catalogue,
    /// The files with probes, by [`CallCookie::library`].
    probed: HashMap<u16, Probed>,
    last_number: u16,
    pub new_runtimes: Vec<FileKey>,
}

struct Library {
    held: Arc<OwnedFd>,
    /// As it was when it was inspected.
    info: FileInfo,
    has_landmarks: bool,
    /// Its key in `probed`.
    number: Option<u16>,
}

struct Probed {
    path: String,
    /// The functions whose probes fired too often.
    detached: Vec<&'static Function>,
}

impl Libraries {
    pub(crate) fn new(inspector: Inspector, kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            files: HashMap::new(),
            roots: HashMap::new(),
            inspector,
            prober: Prober::start(Maps::of(kernel)?)?,
            catalogue: Catalogue::default(),
            probed: HashMap::new(),
            last_number: 0,
            new_runtimes: Vec::new(),
        })
    }

    pub fn on_mapped(
        &mut self,
        pid: u32,
        mapping: &Mapping,
        file: &MappedFile,
        user: &User,
        proc: &live::Reader,
        kernel: &mut Kernel,
    ) {
        let info = file.info;
        if !self.roots.contains_key(&info.root) {
            let root = proc.read(user.uid, pid, move || hold::root(pid)).flatten();
            self.roots.extend(root.map(|root| (info.root, Arc::new(root))));
        }
        let held = match self.files.get(&info.key) {
            Some(known) if same_content(&known.info, &info) => return,
            // Rewritten in place: its probes and landmarks now point at other things.
            Some(known) => Arc::clone(&known.held),
            None => {
                let root = self.roots.get(&info.root).cloned();
                let (mapping, mapped) = (mapping.clone(), file.clone());
                let hold = move || hold::mapped_file(pid, &mapping, &mapped, root.as_deref());
                let Some(held) = proc.read(user.uid, pid, hold).flatten() else {
                    return log::debug!("{:?} was gone before it could be held", file.path);
                };
                Arc::new(held)
            }
        };
        let library = Library { held: Arc::clone(&held), info, has_landmarks: false, number: None };
        let replaced = self.files.insert(info.key, library);
        self.release(replaced, kernel);
        let (path, user) = (file.path.clone(), user.clone());
        self.inspector.submit(Request { path, info, user, file: held, fresh_worker: false });
    }

    pub fn is_idle(&self) -> bool {
        self.inspector.is_idle() && self.prober.is_idle()
    }

    /// Waits for a file to be inspected or probed, and acts on it. Safe to cancel.
    pub async fn progress(&mut self, kernel: &mut Kernel) {
        tokio::select! {
            inspected = self.inspector.next() => self.on_inspected(inspected, kernel),
            warnings = self.prober.next() => warnings.into_iter().for_each(|text| kernel.warn(text)),
        }
    }

    fn on_inspected(&mut self, Inspected { request, findings }: Inspected, kernel: &mut Kernel) {
        let name = Path::new(&request.path).display();
        match findings {
            Ok(findings) => {
                if let Err(error) = self.apply(&request.info, name.to_string(), findings, kernel) {
                    kernel.warn(format!(
                        "cannot probe {name} ({error:#}): its calls are not recorded"
                    ));
                }
            }
            Err(error) => kernel
                .warn(format!("cannot look into {name} ({error}): its calls are not recorded")),
        }
    }

    fn apply(
        &mut self,
        info: &FileInfo,
        path: String,
        findings: Findings,
        kernel: &mut Kernel,
    ) -> Result<()> {
        let Some(library) =
            self.files.get_mut(&info.key).filter(|known| same_content(&known.info, info))
        else {
            return Ok(());
        };
        if findings.landmarks.python.version != 0 || !findings.gpu.functions.is_empty() {
            self.new_runtimes.push(info.key);
        }
        if findings.landmarks != Landmarks::default() {
            kernel.set_landmarks(info.key, Some(findings.landmarks))?;
            library.has_landmarks = true;
            if findings.landmarks.python.version != 0 {
                kernel.note_interpreter()?;
            }
        }
        self.catalogue.note(info.key, &path, &findings.gpu.libraries);
        if !findings.gpu.functions.is_empty() && library.number.is_none() {
            let mut numbers = (1..=u16::MAX).map(|step| self.last_number.wrapping_add(step));
            let number = numbers.find(|number| !self.probed.contains_key(number));
            self.last_number = number.context("too many files have probes")?;
            library.number = number;
            self.probed
                .insert(self.last_number, Probed { path: path.clone(), detached: Vec::new() });
            let target = Target {
                path,
                file: Arc::clone(&library.held),
                info: *info,
                symbols: findings.gpu,
            };
            self.prober.order(Order::Attach(self.last_number, target));
        }
        Ok(())
    }

    pub fn detach_hot_probe(&mut self, cookie: CallCookie, kernel: &mut Kernel) -> Option<()> {
        let (probed, function) = (self.probed.get_mut(&cookie.library)?, Function::of(cookie)?);
        if !probed.detached.contains(&function) {
            probed.detached.push(function);
            self.prober.order(Order::DetachFunction(cookie.library, cookie.function));
            kernel.warn(format!(
                "the probe on {} in {} was detached, as a process called it {} times within {} s: \
                 later calls are not recorded{}",
                function.name,
                probed.path,
                limits::HOT_PROBE_CALLS,
                limits::HOT_PROBE_SECONDS,
                if function.changes_memory() { ", and GPU memory is not counted" } else { "" }
            ));
        }
        Some(())
    }

    pub fn held_for(&self, regions: &[Region]) -> HeldFiles {
        let mapped = || regions.iter().filter_map(|region| Some(region.file.as_ref()?.info));
        let keys: HashSet<FileKey> = mapped().map(|info| info.key).collect();
        HeldFiles {
            files: keys
                .into_iter()
                .filter_map(|key| Some((key, Arc::clone(&self.files.get(&key)?.held))))
                .collect(),
            root: mapped().find_map(|info| self.roots.get(&info.root)).cloned(),
        }
    }

    /// Lets go of the rest: one open descriptor keeps a volume from being unmounted.
    pub fn keep_only(&mut self, in_use: &InUse, kernel: &mut Kernel) {
        self.roots.retain(|root, _| in_use.roots.contains(root));
        let unused = self.files.extract_if(|key, _| !in_use.files.contains(key));
        let unused: Vec<Library> = unused.map(|(_, library)| library).collect();
        self.release(unused, kernel);
    }

    fn release(&mut self, libraries: impl IntoIterator<Item = Library>, kernel: &mut Kernel) {
        for library in libraries {
            if library.has_landmarks
                && let Err(error) = kernel.set_landmarks(library.info.key, None)
            {
                log::debug!("cannot remove a file's landmarks: {error:#}");
            }
            if let Some(number) = library.number {
                self.probed.remove(&number);
                self.prober.order(Order::Detach(number));
            }
        }
    }

    /// Whether every allocation and every free of this probe's file is still seen.
    pub fn sees_all_memory(&self, cookie: CallCookie) -> bool {
        let mut detached =
            self.probed.get(&cookie.library).into_iter().flat_map(|file| &file.detached);
        !detached.any(|function| function.changes_memory())
    }
}
