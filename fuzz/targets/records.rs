//! Any run of records decodes or is counted as malformed.

#![no_main]

use segtrace::fuzzing::{Decoder, Record};
use segtrace_common::Header;

libfuzzer_sys::fuzz_target!(|records: Vec<(u8, bool, &[u8])>| {
    let (mut decoder, mut events) = (Decoder::new(20), Vec::new());
    for &(kind, in_main_thread, body) in &records {
        let tid = if in_main_thread { 2 } else { 3 };
        let header = Header { kind: kind.into(), job: 1, pid: 2, tid, time: 4 };
        // Zeros stand for the rest of a long record.
        let padding = vec![0; usize::from(in_main_thread) * 512];
        let bytes = [bytemuck::bytes_of(&header), body, &padding].concat();
        if let Some(record) = Record::new(bytes.into()) {
            decoder.decode(&record, &mut events);
        }
    }
    decoder.captures.process_ended(2, &mut events);
    assert!(events.iter().all(|event| event.pid == 2));
});
