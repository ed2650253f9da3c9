//! Which job a process belongs to.
//!
//! A named job is its root and all that descends from it. On a whole host nobody names the jobs, and
//! they can lie within each other, as a notebook server's kernels do. There a job is one user's.

use super::process::{Process, ProcessId, Processes};

/// torchrun gives each rank a session of its own, and sets this for it.
const SET_BY_TORCHRUN: &str = "TORCHELASTIC_RUN_ID";

impl Process {
    pub(crate) fn belongs_to(&self, root: ProcessId) -> bool {
        match self.named_root {
            Some(named) => named == root,
            None => self.id == root || self.own_ancestors().any(|id| id == root),
        }
    }

    fn own_ancestors(&self) -> impl Iterator<Item = ProcessId> {
        self.ancestors.iter().copied().take_while(|&id| Some(id) != self.foreign_ancestor)
    }

    fn is_started_by_torchrun(&self, parent: &Process) -> bool {
        let has_variable =
            |process: &Process| process.program.environment.contains_key(SET_BY_TORCHRUN);
        has_variable(self) && !has_variable(parent)
    }
}

impl Processes {
    /// Nearest first.
    pub(crate) fn ancestors_of<'a>(
        &'a self,
        process: &'a Process,
    ) -> impl Iterator<Item = &'a Process> {
        process.ancestors.iter().filter_map(|&id| self.get(id))
    }

    pub(crate) fn ancestors_in_job<'a>(
        &'a self,
        process: &'a Process,
    ) -> impl Iterator<Item = &'a Process> {
        let root = self.root_of(process).id;
        self.ancestors_of(process).filter(move |ancestor| ancestor.belongs_to(root))
    }

    /// The topmost Python or CUDA process of the same user and session, or else the process itself.
    pub(crate) fn root_of<'a>(&'a self, process: &'a Process) -> &'a Process {
        if let Some(named) = process.named_root {
            return self.get(named).unwrap_or(process);
        }
        let (mut root, mut below, mut session) = (process, process, process.identity.session);
        for ancestor in process.own_ancestors().filter_map(|id| self.get(id)) {
            if ancestor.has_runtime && below.is_started_by_torchrun(ancestor) {
                session = ancestor.identity.session;
            }
            if ancestor.has_runtime && ancestor.identity.session == session {
                root = ancestor;
            }
            below = ancestor;
        }
        root
    }
}
