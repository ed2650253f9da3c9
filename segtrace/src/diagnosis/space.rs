//! The origin's address space at its death, and what had left it lately.

use std::ops::Range;

use segtrace_common::vm;

use crate::report::{Process, Region, Unmapped};

#[derive(Clone, Debug, Default)]
pub(crate) struct Space {
    /// In order of address. Empty if the capture was lost.
    pub spans: Vec<Span>,
    /// An address in the stack that the failing thread was started on.
    pub own_stack: Option<u64>,
    /// Oldest first.
    pub unmapped: Vec<Gone>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Span {
    pub range: Range<u64>,
    /// Bits of [`vm`].
    pub flags: u64,
    /// The path of the library or program that this is a part of.
    pub module: Option<String>,
}

/// Memory that the process unmapped.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gone {
    pub range: Range<u64>,
    /// How long before the failure.
    pub ago_ns: u64,
    pub tid: u32,
    pub path: Option<String>,
}

impl Span {
    pub(crate) fn is_writable(&self) -> bool {
        self.flags & vm::WRITE != 0
    }

    pub(crate) fn is_code(&self) -> bool {
        self.flags & vm::EXEC != 0
    }

    /// False for a guard page, and for addresses that are only reserved.
    pub(crate) fn is_accessible(&self) -> bool {
        self.flags & (vm::READ | vm::WRITE | vm::EXEC) != 0
    }
}

impl Space {
    pub(crate) fn of(origin: &Process) -> Self {
        let stored = origin.fault.as_ref().and_then(|fault| fault.address_space.as_ref());
        let Some(stored) = stored else { return Self::default() };
        let span = |region: &Region| {
            let letters = [('r', vm::READ), ('w', vm::WRITE), ('x', vm::EXEC), ('s', vm::SHARED)];
            let given = letters.iter().filter(|(letter, _)| region.permissions.contains(*letter));
            let module = region.module.and_then(|index| origin.modules.get(index as usize));
            Span {
                range: region.start.0..region.end.0.max(region.start.0),
                flags: given.map(|(_, flag)| flag).sum(),
                module: module.map(|module| module.path.clone()),
            }
        };
        let gone = |unmapped: &Unmapped| Gone {
            range: unmapped.start.0..unmapped.end.0.max(unmapped.start.0),
            ago_ns: unmapped.time_ns.unsigned_abs(),
            tid: unmapped.tid,
            path: unmapped.name.clone(),
        };
        let mut spans: Vec<Span> = stored.regions.iter().map(span).collect();
        // A stored report may have been edited.
        spans.sort_by_key(|span| span.range.start);
        spans.dedup_by(|next, kept| next.range.start < kept.range.end);
        let unmapped = stored.unmapped.iter().map(gone).collect();
        Self { spans, own_stack: Some(stored.own_stack.0), unmapped }
    }

    pub(crate) fn at(&self, address: u64) -> Option<&Span> {
        self.from(address).next().filter(|span| span.range.start <= address)
    }

    /// The span that holds `address`, and those above it.
    pub(crate) fn from(&self, address: u64) -> impl Iterator<Item = &Span> {
        self.spans.iter().skip(self.spans.partition_point(|span| span.range.end <= address))
    }

    /// The nearest memory below `address` that could be used.
    pub(crate) fn below(&self, address: u64) -> Option<&Span> {
        self.spans.iter().rfind(|span| span.range.end <= address && span.is_accessible())
    }

    pub(crate) fn unmapped_at(&self, address: u64) -> Option<&Gone> {
        self.unmapped.iter().rfind(|gone| gone.range.contains(&address))
    }
}
