//! Finds a process's mappings.
//!
//! `bpf_find_vma` is too new, and works once per program while interrupts are off, so the kernel's
//! tree is searched by hand, with no lock. A search that meets a node in the middle of a change is
//! checked against the mapping that it finds, and repeated.

use segtrace_common::{limits, red_black_tree, vm};

use super::file::File;
use super::{has_direct_reads, read, word};

/// Two nested loops of this many turns visit [`limits::REGIONS`] mappings.
pub const BATCH: u32 = limits::REGIONS.isqrt();

const MAPLE_NODE_MASK: u64 = 0xff;
const MAPLE_RANGE_PIVOTS: usize = 15;
const MAPLE_GAP_RANGE_PIVOTS: u64 = 9;
/// For a helper's call. They fill the 32 bytes that any frame costs, at the end of the deepest chains.
const PIVOTS_AT_ONCE: usize = 4;
const MAPLE_DEPTH: u32 = 10;

/// A `vm_area_struct`.
#[derive(Clone, Copy)]
pub struct Vma(pub u64);

impl Vma {
    /// The mapping that holds `address`, or else the next one above it.
    #[inline(always)]
    pub fn from(memory: u64, address: u64) -> Option<Self> {
        let found = find_vma(memory, address);
        (found != 0).then_some(Self(found))
    }

    #[inline(always)]
    pub fn at(memory: u64, address: u64) -> Option<Self> {
        Self::from(memory, address).filter(|vma| vma.start() <= address)
    }

    #[inline(always)]
    pub fn start(self) -> u64 {
        member!(self.0, vma_start)
    }

    #[inline(always)]
    pub fn end(self) -> u64 {
        member!(self.0, vma_end)
    }

    #[inline(always)]
    pub fn flags(self) -> u64 {
        member!(self.0, vma_flags)
    }

    #[inline(always)]
    pub fn file(self) -> u64 {
        member!(self.0, vma_file)
    }

    #[inline(always)]
    pub fn file_offset(self) -> u64 {
        word(self.0 + offset!(vma_page_offset)) << 12
    }

    #[inline(always)]
    pub fn is_code_file(self) -> bool {
        self.flags() & vm::EXEC != 0 && self.file() != 0
    }

    #[inline(always)]
    pub fn is_shared_memory(self) -> bool {
        self.flags() & vm::SHARED != 0 && File(self.file()).is_in_memory()
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_vma(memory: u64, mut address: u64) -> u64 {
    if has!(vma_rb_node) {
        return search_red_black_tree(member!(memory, mm_tree_root), address);
    }
    for _ in 0..4 {
        let (entry, last) = search_maple_tree(member!(memory, mm_tree_root), address);
        if entry != 0 && Vma(entry).end() > address {
            return entry;
        }
        if entry == 0 {
            // A gap is an entry too; the next mapping starts right after it.
            let Some(next) = last.checked_add(1) else { break };
            address = next;
        }
    }
    0
}

/// The entry for `address`, and the last address that it covers.
#[inline(always)]
fn search_maple_tree(mut entry: u64, address: u64) -> (u64, u64) {
    let mut last = u64::MAX;
    for _ in 0..MAPLE_DEPTH {
        let (node, node_type) = (entry & !MAPLE_NODE_MASK, (entry >> 3) & 0xf);
        let (pivot_count, slots) = if node_type == offset!(maple_gap_range_type) {
            (MAPLE_GAP_RANGE_PIVOTS, offset!(maple_gap_range_slots))
        } else {
            (MAPLE_RANGE_PIVOTS as u64, offset!(maple_range_slots))
        };
        let pivots = node + offset!(maple_range_pivots);
        let slot = first_pivot_from(pivots, address).min(pivot_count);
        if slot < pivot_count {
            last = word(pivots + 8 * slot);
        }
        entry = word(node + slots + 8 * slot);
        if node_type == offset!(maple_leaf_type) {
            return (entry, last);
        }
    }
    (0, u64::MAX)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn first_pivot_from(pivots: u64, address: u64) -> u64 {
    if has_direct_reads() {
        let mut slots = 0..MAPLE_RANGE_PIVOTS as u64;
        return slots.find(|slot| word(pivots + 8 * slot) >= address).unwrap_or(slots.end);
    }
    for first in (0..MAPLE_RANGE_PIVOTS as u64).step_by(PIVOTS_AT_ONCE) {
        let some: [u64; PIVOTS_AT_ONCE] = read(pivots + 8 * first);
        if let Some(index) = some.iter().position(|&pivot| pivot >= address) {
            return first + index as u64;
        }
    }
    MAPLE_RANGE_PIVOTS as u64
}

#[inline(always)]
fn search_red_black_tree(root: u64, address: u64) -> u64 {
    let vma_of = |node: u64| Vma(node.wrapping_sub(offset!(vma_rb_node)));
    match red_black_tree::search(root, address, word, |node| vma_of(node).end()) {
        0 => 0,
        node => vma_of(node).0,
    }
}
