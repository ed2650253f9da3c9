//! What is counted as it happens.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::report::Cause;
use crate::service::Outcome;
use crate::service::on_incident::Ending;

/// A counter for each value of one label.
#[derive(Clone)]
pub(crate) struct Labelled {
    label: &'static str,
    pub family: Family<[(&'static str, String); 1], Counter>,
}

impl Labelled {
    /// Each value starts at 0, since Prometheus sees no increase in a series that has just appeared.
    pub(crate) fn new<'a>(label: &'static str, values: impl IntoIterator<Item = &'a str>) -> Self {
        let labelled = Self { label, family: Family::default() };
        values.into_iter().for_each(|value| _ = labelled.of(value));
        labelled
    }

    pub(crate) fn of(&self, value: &str) -> Counter {
        self.family.get_or_create_owned(&[(self.label, value.into())])
    }
}

/// Clones count together.
#[derive(Clone)]
pub(crate) struct Counters {
    pub(super) incidents: Labelled,
    pub(super) not_stored: Labelled,
    pub(super) hook_runs: Labelled,
}

impl Counters {
    pub(crate) fn new() -> Self {
        let schema = schemars::schema_for!(Cause);
        let causes = schema.get("enum").and_then(|names| names.as_array()).into_iter().flatten();
        Self {
            incidents: Labelled::new("cause", causes.filter_map(|name| name.as_str())),
            not_stored: Labelled::new("reason", [Outcome::Repeat.name(), Outcome::Error.name()]),
            hook_runs: Labelled::new("outcome", Ending::ALL.map(Ending::name)),
        }
    }

    pub(crate) fn count_incidents(&self, cause: &str, outcome: &Outcome, count: u64) {
        self.incidents.of(cause).inc_by(count);
        if !matches!(outcome, Outcome::Stored(_)) {
            self.not_stored.of(outcome.name()).inc_by(count);
        }
    }

    pub(crate) fn count_hook_run(&self, ending: Ending) {
        self.hook_runs.of(ending.name()).inc();
    }

    #[cfg(test)]
    pub(crate) fn incidents_of(&self, cause: &str) -> u64 {
        self.incidents.of(cause).get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every cause has a series before its first incident.
    #[test]
    fn starts_with_every_cause() {
        let incidents = Counters::new().incidents.family;
        for cause in ["null-dereference", "oom-kill", "gpu-fault", "unknown"] {
            assert!(incidents.get(&[("cause", cause.into())]).is_some(), "{cause}");
        }
    }
}
