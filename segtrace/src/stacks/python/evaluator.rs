//! Tells which code in an interpreter's file is the function that runs bytecode.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::job_files::elf::Function;
use crate::stacks::modules::Module;

/// In the file's own addresses.
pub(crate) struct Evaluator {
    main_part: Range<u64>,
    /// Where it jumps to outside that, in order.
    exits: Vec<u64>,
}

impl Evaluator {
    pub(crate) fn new(Function { address, code, .. }: Function) -> Self {
        let main_part = address..address.saturating_add(code.len() as u64);
        let mut exits: Vec<_> = Decoder::with_ip(64, code, address, DecoderOptions::NONE)
            .into_iter()
            .filter(|instruction| {
                use FlowControl::{ConditionalBranch, UnconditionalBranch};
                matches!(instruction.flow_control(), ConditionalBranch | UnconditionalBranch)
            })
            .map(|jump| jump.near_branch_target())
            .filter(|target| !main_part.contains(target))
            .collect();
        exits.sort_unstable();
        Self { main_part, exits }
    }

    /// The compiler moves the evaluator's rare paths to a part of their own, which has no symbol in
    /// a stripped file. It is the one other function whose middle the evaluator jumps to.
    pub(crate) fn holds(&self, module: &Module, offset: u64) -> bool {
        let is_cold_part = |start| {
            let next = self.exits.get(self.exits.partition_point(|&target| target <= start));
            next.is_some_and(|&target| module.function_start(target) == Some(start))
        };
        self.main_part.contains(&offset) || module.function_start(offset).is_some_and(is_cold_part)
    }
}
