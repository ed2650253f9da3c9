//! segtrace's programs in the kernel. They filter and copy, and interpret as little as they can.
//!
//! Each module imports only from those after it: `hooks`, `capture`, `evidence`, `python`,
//! `memory`, `landmarks`, `watched`, `output`, `kernel`.
//!
//! Two habits keep the programs acceptable to every verifier since 5.15:
//!
//! - Kernel objects are plain numbers, read at offsets that user space found in BTF.
//! - Long loops call *global* functions (`no_mangle`), which the verifier checks once rather than
//!   once per turn. Nesting them does the work of `bpf_loop`. Such a function must return a number,
//!   and must check a pointer argument for null.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

#[cfg(target_arch = "bpf")]
#[macro_use]
mod kernel;
#[cfg(target_arch = "bpf")]
mod capture;
#[cfg(target_arch = "bpf")]
mod evidence;
#[cfg(target_arch = "bpf")]
mod hooks;
#[cfg(target_arch = "bpf")]
mod landmarks;
#[cfg(target_arch = "bpf")]
mod memory;
#[cfg(target_arch = "bpf")]
mod output;
#[cfg(target_arch = "bpf")]
mod python;
#[cfg(target_arch = "bpf")]
mod watched;

#[cfg(target_arch = "bpf")]
#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

/// Lets `cargo build --workspace` pass on the host; `cargo xtask ebpf` makes the real build.
#[cfg(not(target_arch = "bpf"))]
fn main() {}
