//! Joins the profiles of a job whose processes belong to several users.

use std::collections::HashMap;

use crate::report::{Profile, Sample, SampledStack};

pub(super) fn merge(mut all: Profile, part: Profile) -> Profile {
    if all.samples.is_empty() {
        return part;
    }
    let spelled = |frame: &_| format!("{frame:?}");
    let mut known: HashMap<String, u32> = all.frames.iter().map(spelled).zip(0..).collect();
    let index_of = |frame| {
        *known.entry(spelled(&frame)).or_insert_with(|| {
            all.frames.push(frame);
            all.frames.len() as u32 - 1
        })
    };
    let indexes: Vec<u32> = part.frames.into_iter().map(index_of).collect();
    let first_stack = all.stacks.len() as u32;
    all.stacks.extend(part.stacks.into_iter().map(|stack| {
        let frames = stack.frames.iter().filter_map(|&old| indexes.get(old as usize).copied());
        SampledStack { frames: frames.collect(), ..stack }
    }));
    let moved = |sample: Sample| Sample { stack: first_stack + sample.stack, ..sample };
    all.samples.extend(part.samples.into_iter().map(moved));
    all.samples.sort_by_key(|sample| sample.time_ns);
    all.memory.extend(part.memory);
    all.memory.sort_by_key(|point| point.time_ns);
    all.threads.extend(part.threads);
    all.threads.sort_by_key(|thread| (thread.pid, thread.tid));
    all.threads.dedup_by_key(|thread| (thread.pid, thread.tid));
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Frame;

    /// Each sample keeps its frames, in order of time, and a frame of both parts is listed once.
    #[test]
    fn keeps_each_samples_frames() {
        let frame = |name: &str| Frame { function: Some(name.into()), ..Frame::default() };
        let profile = |time_ns, names: [&str; 2]| Profile {
            frames: names.map(frame).into(),
            stacks: vec![SampledStack { frames: vec![0, 1], complete: true }],
            samples: vec![Sample { time_ns, ..Sample::default() }],
            ..Profile::default()
        };
        let all = merge(profile(2, ["late", "main"]), profile(1, ["early", "main"]));
        let frames = all.samples.iter().flat_map(|sample| all.frames_of(sample.stack));
        assert!(frames.cloned().eq(["early", "main", "late", "main"].map(frame)));
        assert_eq!(all.frames.len(), 3);
    }
}
