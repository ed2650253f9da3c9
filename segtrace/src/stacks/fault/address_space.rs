//! Lists a process's mappings for the diagnosis of its fault.

use std::collections::HashMap;

use super::details::permissions;
use crate::model::capture::{Capture, Region};
use crate::report::{self, Address, AddressSpace};

/// `tid` is the failing thread's. The recorder adds what was unmapped.
pub(crate) fn address_space(
    capture: &Capture,
    tid: u32,
    modules: &[report::Module],
) -> AddressSpace {
    let module_of: HashMap<_, _> = (modules.iter().zip(0..))
        .filter_map(|(module, index)| Some((capture.region_at(module.start.0)?.key?, index)))
        .collect();
    let describe = |region: &Region| report::Region {
        start: Address(region.range.start),
        end: Address(region.range.end),
        permissions: permissions(region),
        module: region.key.and_then(|key| module_of.get(&key).copied()),
    };
    // A thread's control block lies at the top of its stack. The main thread's does not.
    let thread = capture.threads.iter().find(|it| it.tid == tid && tid != capture.pid);
    AddressSpace {
        regions: capture.regions.iter().map(describe).collect(),
        own_stack: Address(thread.map_or(capture.stack_start, |it| it.thread_pointer)),
        unmapped: Vec::new(),
    }
}
