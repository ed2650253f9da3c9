//! An exception in the report's terms.

use super::frames::Namer;
use super::objects::{Raised, Value};
use super::remote;
use super::repr::{masked, quoted, repr};
use crate::model::secrets::KnownSecrets;
use crate::report::{Frame, PythonException, units};
use crate::stacks::{NamedStack, fold};

/// A longer message keeps both its ends: one that quotes a traceback has the reason last.
const LONGEST_MESSAGE: usize = 4000;

/// `chain` starts with the exception that was raised last.
pub(super) fn describe(
    chain: &[Raised],
    namer: &mut Namer,
    known: &mut KnownSecrets,
) -> Option<PythonException> {
    let mut described: Option<PythonException> = None;
    for raised in chain.iter().rev() {
        let wrapped = described
            .as_ref()
            .filter(|_| raised.wraps_next && raised.worded_as != Some("KeyError"));
        described = Some(PythonException {
            type_name: raised.type_name.clone(),
            message: wrapped.map_or_else(|| message(raised, known), |it| it.message.clone()),
            while_handling: raised.while_handling && described.is_some(),
            cause: described.map(Box::new),
            frames: frames(raised, namer),
            ..PythonException::default()
        });
    }
    let mut exception = described?;
    let sent = exception.remote_traceback().map(remote::frames).unwrap_or_default();
    exception.frames.splice(..0, sent);
    let mut next = Some(&mut exception);
    while let Some(exception) = next {
        shorten(&mut exception.message);
        next = exception.cause.as_deref_mut();
    }
    Some(exception)
}

fn frames(raised: &Raised, namer: &mut Namer) -> Vec<Frame> {
    let entries: Vec<_> = raised.traceback.iter().filter_map(|it| namer.entry(it)).collect();
    let is_whole = raised.is_whole && entries.len() == raised.traceback.len();
    let (mut frames, _) = fold::fold(NamedStack { entries, notes: Vec::new() });
    frames.iter_mut().take(1).for_each(|innermost| innermost.after_gap |= !is_whole);
    frames
}

fn message(raised: &Raised, known: &mut KnownSecrets) -> String {
    match (raised.worded_as, raised.arguments.as_slice()) {
        (_, []) => String::new(),
        (Some("KeyError"), [Value::String(key, length)]) => {
            let key = masked(key, *length, known);
            // A DataLoader gives its KeyError a string that prints as it is.
            if key.contains('\n') { key } else { quoted(&key) }
        }
        (Some("OSError"), [number @ Value::Literal(_), reason]) => {
            let files = Vec::from_iter(raised.files.iter().map(|file| repr("", file, known)));
            let colon = if files.is_empty() { "" } else { ": " };
            let (number, reason) = (as_str(number, known), as_str(reason, known));
            format!("[Errno {number}] {reason}{colon}{}", files.join(" -> "))
        }
        (Some("UnicodeDecodeError"), [encoding, _, start, _, reason]) => {
            let [encoding, start, reason] = [encoding, start, reason].map(|it| as_str(it, known));
            format!("'{encoding}' codec can't decode bytes from position {start}: {reason}")
        }
        (Some("SyntaxError"), [reason, Value::Container { items, .. }]) if items.len() >= 2 => {
            let [reason, file, line] =
                [reason, &items[0].1, &items[1].1].map(|it| as_str(it, known));
            format!("{reason} ({file}, line {line})")
        }
        (Some("BaseExceptionGroup"), [text, Value::Container { length, .. }]) => {
            format!("{} ({})", as_str(text, known), units::counted(*length, "sub-exception"))
        }
        (_, [only]) => as_str(only, known),
        (_, several) => {
            format!("({})", Vec::from_iter(several.iter().map(|it| repr("", it, known))).join(", "))
        }
    }
}

/// As `str` has it.
fn as_str(value: &Value, known: &mut KnownSecrets) -> String {
    match value {
        Value::String(text, length) => masked(text, *length, known),
        _ => repr("", value, known),
    }
}

fn shorten(message: &mut String) {
    if message.len() > LONGEST_MESSAGE {
        let head = message.floor_char_boundary(LONGEST_MESSAGE / 2);
        let tail = message.ceil_char_boundary(message.len() - LONGEST_MESSAGE / 2);
        message.replace_range(head..tail, "\n…\n");
    }
}
