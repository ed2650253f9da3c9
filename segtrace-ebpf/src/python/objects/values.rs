//! From an object to the memory that tells its value. A tensor's or an array's contents stay.

use segtrace_common::python_objects::{
    ARRAY_DTYPE, ARRAY_RANK, ARRAY_SIZES, ARRAY_STRIDES, BASES, LIST_ITEMS, TENSOR_BODIES,
    TENSOR_BODY_BYTES, TENSOR_INLINE_SIZES, TENSOR_RANKS, TYPE_NAME_BYTES, flags,
};
use segtrace_common::{PythonLayout, limits};

use super::{Copier, Role};
use crate::python::capture::measure_string;
use crate::python::{REFERENCE_TAGS, entries_of, field, pointer};

/// After its head, as much of any object as tells a number, a length or where the rest lies.
const FIRST_WORDS: u16 = 6;
const DEPTH_BIT: u32 = 16;

/// How much of an object is wanted.
#[derive(Clone, Copy)]
pub enum Depth {
    /// Only its type.
    Head,
    /// It is a string, and its type is of no interest.
    Name,
    /// With none of its items.
    Item,
    Value,
    /// An exception's argument: a long string, whatever room is left for values.
    Message,
    /// For a list, with enough items for a path.
    Parts,
    /// For a dict, its last entries as values.
    Globals,
}

#[inline(always)]
pub fn add_items(copier: &mut Copier, first: u64, count: u64, depth: u64) -> i32 {
    if count != 0 {
        copier.add(Role::Items, first, depth << DEPTH_BIT | count);
        copier.add(Role::Bytes, first, 8 * count);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_next_item(copier: *mut Copier, item: u64, number: u64) -> i32 {
    let copier = argument!(mut copier);
    if number as u16 > 1 {
        copier.add(Role::Items, item.wrapping_add(8), number - 1);
    }
    copier.add(Role::Object, pointer(item, 0) & !REFERENCE_TAGS, number >> DEPTH_BIT);
    0
}

#[inline(always)]
pub fn add_tuple(
    copier: &mut Copier,
    layout: &PythonLayout,
    tuple: u64,
    most: u64,
    depth: u64,
) -> i32 {
    copier.add(Role::Bytes, tuple, layout.tuple_items.into());
    let count = pointer(tuple, layout.object_size).min(most);
    add_items(copier, tuple.wrapping_add(layout.tuple_items.into()), count, depth)
}

/// The hashes among the entries' words are taken for objects too, and cannot be read.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_entries(
    copier: *mut Copier,
    layout: *const PythonLayout,
    dict: u64,
    depth: u64,
) -> i32 {
    let (copier, layout) = (argument!(mut copier), argument!(layout));
    copier.add(Role::Bytes, dict, u64::from(layout.dict_keys) + 16);
    copier.add(Role::Bytes, pointer(dict, layout.dict_keys), u64::from(layout.keys_indices) + 8);
    let Some(entries) = entries_of(layout, dict) else { return 0 };
    let (skipped, most, depth) = match depth == Depth::Globals as u64 {
        true => (entries.count.saturating_sub(limits::GLOBALS), limits::GLOBALS, Depth::Value),
        false => (0, limits::ITEMS, Depth::Item),
    };
    let first = entries.start.wrapping_add(skipped.wrapping_mul(entries.size));
    add_items(copier, first, entries.count.min(most) * entries.size / 8, depth as u64)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_object(
    copier: *mut Copier,
    layout: *const PythonLayout,
    object: u64,
    depth: u64,
) -> i32 {
    let (copier, layout) = (argument!(mut copier), argument!(layout));
    let is_of_exception = depth == Depth::Message as u64 || depth == Depth::Head as u64;
    if !is_of_exception && !copier.has_room_for_values() || copier.has_seen(object | depth) {
        return 0;
    }
    let class = pointer(object, layout.object_type);
    let Some(flags) = field::<u64>(class, layout.type_flags) else { return 0 };
    if depth != Depth::Name as u64 {
        copier.add(Role::Type, class, BASES.into());
    }
    if flags & flags::STRING != 0 {
        return add_string(copier, layout, object, depth);
    }
    copier.add(Role::Bytes, object, layout.word(FIRST_WORDS).into());
    if depth == Depth::Head as u64 {
        0
    } else if class == copier.cell_type {
        copier.add(Role::Object, pointer(object, layout.word(0)), depth);
        0
    } else if flags & flags::BYTES != 0 {
        let length = pointer(object, layout.object_size).min(limits::VALUE_LENGTH);
        copier.add(Role::Bytes, object, u64::from(layout.bytes_data) + length + 1);
        0
    } else if flags & (flags::LIST | flags::TUPLE | flags::DICT) != 0 {
        add_container(copier, layout, object, flags, depth)
    } else {
        add_array(copier, layout, object);
        add_by_class(copier, layout, object, class)
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_string(
    copier: *mut Copier,
    layout: *const PythonLayout,
    string: u64,
    depth: u64,
) -> i32 {
    let (copier, layout) = (argument!(mut copier), argument!(layout));
    let is_message = depth == Depth::Message as u64;
    let limit = if is_message { limits::MESSAGE_LENGTH } else { limits::VALUE_LENGTH };
    let (is_compact, head, size) = measure_string(layout, string, limit);
    copier.add(Role::Bytes, string, u64::from(head) + if is_compact { size } else { 8 });
    if !is_compact {
        copier.add(Role::Bytes, pointer(string, head), size);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_container(
    copier: *mut Copier,
    layout: *const PythonLayout,
    object: u64,
    flags: u64,
    depth: u64,
) -> i32 {
    let (copier, layout) = (argument!(mut copier), argument!(layout));
    let most = if depth == Depth::Parts as u64 { limits::PATH_PARTS } else { limits::ITEMS };
    if depth <= Depth::Item as u64 {
        0
    } else if flags & flags::DICT != 0 {
        add_entries(copier, layout, object, depth)
    } else if flags & flags::TUPLE != 0 {
        add_tuple(copier, layout, object, most, Depth::Item as u64)
    } else {
        let count = pointer(object, layout.object_size).min(most);
        add_items(copier, pointer(object, layout.word(LIST_ITEMS)), count, Depth::Item as u64)
    }
}

/// NumPy's names lie in pages that a forked worker has not touched, so an array is known by its
/// shape: the strides follow the sizes.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_array(copier: *mut Copier, layout: *const PythonLayout, object: u64) -> i32 {
    let (copier, layout) = (argument!(mut copier), argument!(layout));
    let rank = u64::from(pointer(object, layout.word(ARRAY_RANK)) as u32);
    let sizes = pointer(object, layout.word(ARRAY_SIZES));
    let strides = pointer(object, layout.word(ARRAY_STRIDES));
    if rank <= limits::DIMENSIONS && strides == sizes.wrapping_add(8 * rank) {
        copier.add(Role::Bytes, sizes, 8 * rank);
        copier.add(Role::Bytes, pointer(object, layout.word(ARRAY_DTYPE)), layout.word(2).into());
    }
    0
}

/// Both classes are written in Python, so their names lie on the heap.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_by_class(
    copier: *mut Copier,
    layout: *const PythonLayout,
    object: u64,
    mut class: u64,
) -> i32 {
    const TENSOR: u64 = u64::from_le_bytes(*b"Tensor\0\0");
    let (copier, layout) = (argument!(mut copier), argument!(layout));
    for _ in 0..BASES {
        if pointer(class, layout.type_flags) & flags::HEAP == 0 {
            break;
        }
        let name = pointer(pointer(class, layout.type_name), 0);
        if name == u64::from_le_bytes(*b"PurePath") {
            copier.add(Role::Bytes, object.wrapping_add(layout.path_parts.into()), 8);
            copier.add(Role::Object, pointer(object, layout.path_parts), Depth::Parts as u64);
            break;
        }
        if name << 8 == TENSOR << 8 {
            for word in TENSOR_BODIES {
                add_tensor(copier, object, pointer(object, layout.word(word)));
            }
            break;
        }
        class = pointer(class, layout.type_base);
    }
    0
}

/// A `TensorImpl` points back at its object just before its rank.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_tensor(copier: *mut Copier, object: u64, body: u64) -> i32 {
    let copier = argument!(mut copier);
    for offset in TENSOR_RANKS {
        let at = body.wrapping_add(offset);
        if pointer(at.wrapping_sub(8), 0) & !1 == object {
            copier.add(Role::Bytes, body, TENSOR_BODY_BYTES);
            let rank = pointer(at, 0);
            if rank > TENSOR_INLINE_SIZES && rank <= limits::DIMENSIONS {
                copier.add(Role::Bytes, pointer(at, 8), 8 * rank);
            }
            break;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_type(
    copier: *mut Copier,
    layout: *const PythonLayout,
    class: u64,
    left: u64,
) -> i32 {
    let (copier, layout) = (argument!(mut copier), argument!(layout));
    // The low bits of an object's key hold its depth.
    if left != 0 && !copier.has_seen(class | 7) {
        copier.add(Role::Type, pointer(class, layout.type_base), left - 1);
        copier.add(Role::Bytes, class, u64::from(layout.type_base) + 8);
        copier.add(Role::Bytes, pointer(class, layout.type_name), TYPE_NAME_BYTES);
    }
    0
}
