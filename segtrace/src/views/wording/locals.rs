//! Chooses the few values that tell most.

use std::collections::{HashMap, HashSet};

use crate::report::{Frame, Local};
use crate::views::names;

const OF_THE_INNERMOST: usize = 6;
const OF_A_CALLER: usize = 4;
const MOST: usize = 16;
/// Words in the names of what tells the sample or the moment.
const LOCATORS: [&str; 24] = [
    "epoch",
    "file",
    "filename",
    "fname",
    "fpath",
    "i",
    "id",
    "ids",
    "idx",
    "index",
    "indices",
    "it",
    "iter",
    "iteration",
    "key",
    "line",
    "name",
    "offset",
    "path",
    "row",
    "shard",
    "step",
    "uri",
    "url",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    Locates,
    IsUsed,
    HasShape,
    Other,
}

/// By the index of the frame. The user's own frames have some, or else the innermost.
pub(crate) fn telling(frames: &[Frame]) -> HashMap<usize, Vec<Local>> {
    let has_users = frames.iter().any(names::is_users);
    let candidates = (frames.iter().enumerate())
        .filter(|(_, frame)| !frame.locals.is_empty() && (names::is_users(frame) || !has_users));
    let (mut chosen, mut shown) = (HashMap::new(), HashSet::new());
    for (index, frame) in candidates {
        let (most, least) = match chosen.is_empty() {
            true => (OF_THE_INNERMOST, Interest::Other),
            false => (OF_A_CALLER, Interest::IsUsed),
        };
        let is_new = |it: &&Local| it.has_value() && !shown.contains(&(&it.name, &it.value));
        let mut locals: Vec<_> = frame.locals.iter().filter(is_new).collect();
        locals.retain(|local| interest(local, frame) <= least);
        locals.sort_by_key(|local| interest(local, frame));
        locals.truncate(most.min(MOST - shown.len()));
        shown.extend(locals.iter().map(|local| (&local.name, &local.value)));
        chosen.insert(index, locals.into_iter().cloned().collect());
    }
    chosen.extend(batch_indices(frames));
    chosen
}

/// When a DataLoader fails to collate, no frame of the dataset is left to tell the sample.
fn batch_indices(frames: &[Frame]) -> Option<(usize, Vec<Local>)> {
    let outside_dataset =
        frames.iter().take_while(|it| it.function.as_deref() != Some("__getitem__"));
    outside_dataset.enumerate().find_map(|(index, frame)| {
        let indices = frame.locals.iter().find(|it| it.name == "possibly_batched_index")?;
        Some((index, vec![indices.clone()]))
    })
}

fn interest(local: &Local, frame: &Frame) -> Interest {
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    let source = frame.source.as_deref().unwrap_or_default();
    let name = local.name.to_lowercase();
    let last_word = name.rsplit('_').next().unwrap_or(&name);
    let has_shape =
        local.value.strip_prefix(&local.type_name).is_some_and(|it| it.starts_with('['));
    if !has_shape && LOCATORS.contains(&last_word) || local.value.starts_with("Path(") {
        Interest::Locates
    } else if source.split(|it| !is_word(it)).any(|word| word == local.name) {
        Interest::IsUsed
    } else if has_shape || local.value.contains("Tensor[") {
        Interest::HasShape
    } else {
        Interest::Other
    }
}
