//! Builds the report and its verdict. Pure functions.
//!
//! A rule looks at a [`Case`] and gives a verdict, or nothing if the evidence does not fit it. The
//! first rule that answers decides the cause. Then every remark may add evidence, advice or tags.

mod aborts;
mod addresses;
mod build;
mod case;
mod cuda;
mod cuts;
mod frames;
mod gil;
mod gpu_libraries;
mod instructions;
mod job;
mod kills;
mod libraries;
mod mapped_files;
mod overflow;
mod ownership;
mod peers;
mod pointers;
mod roles;
mod shared_memory;
mod shutdown;
mod signals;
mod signature;
mod space;
mod tags;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use self::build::{Facts, Samples, build_report, with_new_names};
use self::case::Case;
use self::space::Space;
use crate::report::{Report, Verdict};

/// The most specific first.
const RULES: &[fn(&Case) -> Option<Verdict>] = &[
    kills::out_of_memory,
    kills::killed,
    shared_memory::failed_reservation,
    signals::sent_from_outside,
    signals::memory_error,
    overflow::stack_overflow,
    libraries::replaced,
    shared_memory::bus_error,
    mapped_files::bus_error,
    gil::api_without_gil,
    aborts::abort,
    instructions::illegal,
    instructions::arithmetic,
    addresses::bad_jump,
    addresses::inside_allocator,
    addresses::write_to_read_only,
    addresses::null,
    addresses::invalid,
];

/// In the order in which their sentences are read.
const REMARKS: &[fn(&Case, &mut Verdict)] = &[
    // First, because it can replace the cause.
    cuda::remark,
    shutdown::remark,
    ownership::whose_code,
    ownership::earlier_damage,
    ownership::other_threads,
    pointers::bit_flip,
    libraries::remark,
    shared_memory::remark,
    peers::ended_before,
    peers::failed_alike,
    peers::lost_connections,
    peers::ended_by_launcher,
    job::remark,
    tags::remark,
    signature::remark,
];

/// `cpu_flags` is that line of `/proc/cpuinfo`.
fn conclude(report: &mut Report, space: &Space, cpu_flags: &str) {
    roles::assign(report);
    let case = Case::new(report, space, cpu_flags);
    let found = RULES.iter().find_map(|rule| rule(&case));
    let mut verdict = found.unwrap_or_else(|| signals::unexplained(&case));
    REMARKS.iter().for_each(|remark| remark(&case, &mut verdict));
    (report.job, report.verdict) = (job::describe(&case), verdict);
}
