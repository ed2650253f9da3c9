//! Any types behind a sound header give answers or an error.

#![no_main]

use segtrace::fuzzing::Btf;

libfuzzer_sys::fuzz_target!(|types: &[u8]| {
    let (length, strings) = (types.len() as u32, b"\0a\0b\0");
    let header = [0x0001_eb9f, 24, 0, length, length, strings.len() as u32];
    let sound = [bytemuck::cast_slice(&header), types, strings].concat();
    for btf in [&sound, types].into_iter().flat_map(Btf::parse) {
        for place in ["a.a", "a.b.a", "sizeof b", "enum a"] {
            btf.evaluate(place);
        }
    }
});
