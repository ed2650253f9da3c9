//! A job in which something has failed.

use super::failure::{Failure, FailureId, ResolvedStacks};
use super::incident::OpenIncident;
use super::process::{Process, ProcessId};

pub struct Job {
    pub root: ProcessId,
    /// Those that belong to no incident yet.
    pub failures: Vec<Failure>,
    /// The latest, while fallout can still come.
    pub incident: Option<OpenIncident>,
    /// Those before it that wait for stacks.
    pub earlier: Vec<OpenIncident>,
}

impl Job {
    pub fn new(root: ProcessId) -> Self {
        Self { root, failures: Vec::new(), incident: None, earlier: Vec::new() }
    }

    pub fn add_stacks(&mut self, id: FailureId, resolved: ResolvedStacks) {
        if let Some(index) = self.failures.iter().position(|failure| failure.id == id) {
            if !self.failures[index].add_stacks(resolved) {
                self.failures.remove(index);
            }
        } else if let Some(incident) =
            self.earlier.iter_mut().find(|it| it.has(id)).or(self.incident.as_mut())
        {
            incident.add_stacks(id, resolved);
        }
    }

    pub fn all_failures(&self) -> impl Iterator<Item = &Failure> {
        self.failures.iter().chain(self.incidents().flat_map(|incident| &incident.failures))
    }

    fn incidents(&self) -> impl Iterator<Item = &OpenIncident> {
        self.earlier.iter().chain(&self.incident)
    }

    /// Those that its report will need.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> {
        let fallout = self.incidents().flat_map(|incident| incident.fallout.iter().copied());
        self.all_failures().map(|failure| failure.process).chain(fallout).chain([self.root])
    }

    /// Its incident, if the process has a part in it.
    pub fn incident_of(&mut self, process: &Process) -> Option<&mut OpenIncident> {
        let incident = self.incident.as_mut()?;
        (process.belongs_to(self.root) || incident.involves(process.id)).then_some(incident)
    }

    /// Whether a failure of one of its processes could be fallout of what has failed already.
    pub fn would_take(&self, failure: &Failure, process: &Process) -> bool {
        !self.failures.is_empty()
            || self.incident.as_ref().is_some_and(|incident| incident.takes(failure, process))
    }
}
