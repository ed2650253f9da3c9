//! The names of system calls.

pub(crate) fn name(number: u32) -> &'static str {
    syscalls::Sysno::new(number as usize).map_or("unknown", |call| call.name())
}
