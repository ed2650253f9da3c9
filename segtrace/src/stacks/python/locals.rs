//! The values of the failing thread's frames.

use std::collections::HashMap;

use segtrace_common::PythonFrame;

use super::objects::{Objects, Value};
use super::repr::repr;
use crate::model::secrets::KnownSecrets;
use crate::report::Local;

/// Its name, then its type's name and its value.
type Variable = (String, (String, Value));

/// By the address of the frame. The secrets that they hold join `known`.
pub(super) fn of_frames(
    objects: &Objects,
    frames: &[PythonFrame],
    known: &mut KnownSecrets,
) -> HashMap<u64, Vec<Local>> {
    let mut decoded: HashMap<u64, Vec<Variable>> = HashMap::new();
    for frame in frames.iter().filter(|frame| frame.code != 0) {
        if decoded.contains_key(&frame.address) {
            continue;
        }
        let Some(mut variables) = objects.slots(frame) else { continue };
        let name = objects.code(frame.code).and_then(|code| code.name);
        if let Some(globals) = objects.globals_of(frame)
            && name.is_some_and(|name| name.0 == b"<module>")
        {
            variables.extend(objects.named_globals(globals, frames.iter()));
        }
        let value = |object| objects.value(object).unwrap_or(("unknown".into(), Value::Unreadable));
        let values = variables.into_iter().map(|(name, object)| (name, value(object)));
        decoded.insert(frame.address, values.collect());
    }
    // A secret can have been passed on under another name, in a frame that comes before.
    for (name, (_, value)) in decoded.values().flatten() {
        repr(name, value, known);
    }
    let mut local = |(name, (type_name, value)): Variable| Local {
        value: repr(&name, &value, known),
        name,
        type_name,
    };
    let locals = decoded.into_iter().map(|(at, it)| (at, it.into_iter().map(&mut local).collect()));
    locals.filter(|(_, locals): &(_, Vec<_>)| !locals.is_empty()).collect()
}
