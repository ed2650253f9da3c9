//! Any line of the kernel's log is an Xid or not, and one that a process could write never is.

#![no_main]

use segtrace::fuzzing::parse_xid;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for start in ["", "NVRM: Xid (", "4,1,2,-;NVRM: Xid (PCI:0000:3b:00): "] {
        parse_xid(&format!("{start}{text}"));
    }
    assert!(parse_xid(&format!("12,1,2,-;{text}")).is_none());
});
