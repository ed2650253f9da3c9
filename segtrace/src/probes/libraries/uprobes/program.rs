//! The kernel program that every probe on a function runs.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::generated::bpf_insn;

use super::links::Links;
use super::sys::{self, FunctionTypes, Probes};
use crate::probes::kernel::{self, Kernel};

const NAME: &str = "call";

/// What the program shares with the other hooks.
pub(crate) struct Maps {
    by_name: HashMap<String, OwnedFd>,
    /// The one that the settings in those maps go with.
    object: kernel::Object,
}

impl Maps {
    pub(crate) fn of(kernel: &Kernel) -> Result<Self> {
        let maps = kernel.ebpf.maps().filter_map(|(name, map)| match map {
            Map::Array(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::PerCpuHashMap(data)
            | Map::ProgramArray(data)
            | Map::RingBuf(data)
            | Map::Unsupported(data) => Some((name, data.fd().as_fd())),
            _ => None,
        });
        let copies = maps.map(|(name, map)| Ok((name.to_owned(), map.try_clone_to_owned()?)));
        Ok(Self { by_name: copies.collect::<Result<_>>()?, object: kernel.object })
    }
}

pub(crate) struct Program {
    loaded: OwnedFd,
    /// One link can hold all of a file's probes.
    multi: bool,
}

impl Program {
    pub(crate) fn load(maps: &Maps) -> Result<Self> {
        ensure!(!kernel::is_left_out("uprobes"), "SEGTRACE_WITHOUT_HOOKS names uprobes");
        let mut object = Object::parse(bytemuck::cast_slice(&maps.object.words()))?;
        let features = aya::features();
        let btf =
            object.fixup_and_sanitize_btf(features.btf().context("the kernel takes no BTF")?)?;
        let btf = sys::load_btf(&btf.context("the object has no BTF")?.to_bytes())?;

        let code: HashSet<usize> = object.functions.keys().map(|&(section, _)| section).collect();
        let definitions = std::mem::take(&mut object.maps);
        let descriptor = |name| maps.by_name.get(name).map_or(-1, AsRawFd::as_raw_fd);
        let placed = definitions.iter().map(|(name, map)| (name.as_str(), descriptor(name), map));
        object.relocate_maps(placed, &code)?;
        object.programs.retain(|name, _| name == NAME);
        object.relocate_calls(&code)?;

        let key = object.programs.get(NAME).map(aya_obj::Program::function_key);
        let function = key.and_then(|key| object.functions.get(&key)).context("no such program")?;
        let types = FunctionTypes {
            btf: btf.as_fd(),
            records: &function.func_info.func_info_bytes(),
            record_size: function.func_info_rec_size,
        };
        let multi = !kernel::is_left_out("uprobe_multi") && has_multi_links();
        let loaded = sys::load_program(&function.instructions, Some(types), multi)
            .context("the kernel refused the program")?;
        Ok(Self { loaded, multi })
    }

    pub(crate) fn no_links(&self) -> Links {
        Links::new(!self.multi)
    }

    pub(crate) fn attach(&self, probes: &Probes<'_>, links: &mut Links) -> Result<()> {
        match self.multi {
            _ if probes.offsets.is_empty() => {}
            true => links.open.push(sys::link_all(self.loaded.as_fd(), probes)?),
            false => sys::link_each(self.loaded.as_fd(), probes, &mut links.open)?,
        }
        Ok(())
    }
}

/// A kernel that has them gets as far as to object that `/` is no regular file.
fn has_multi_links() -> bool {
    const RETURN_ZERO: [u8; 2] = [0xb7, 0x95];
    // SAFETY: an instruction is plain numbers.
    let instructions = RETURN_ZERO.map(|code| bpf_insn { code, ..unsafe { std::mem::zeroed() } });
    let probes = Probes { path: c"/", offsets: &[0], cookies: &[0], at_return: false, pid: None };
    sys::load_program(&instructions, None, true)
        .and_then(|program| sys::link_all(program.as_fd(), &probes))
        .is_err_and(|error| error.raw_os_error() == Some(libc::EBADF))
}

#[cfg(test)]
mod tests {
    use aya_obj::generated::bpf_func_id::BPF_FUNC_tail_call;
    use aya_obj::generated::{BPF_CALL, BPF_JMP};

    use super::*;

    /// Each program that runs at a uprobe has a tail call, which keeps it off the CPU's private stack.
    #[test]
    fn programs_that_can_be_preempted_have_a_tail_call() {
        let object =
            Object::parse(bytemuck::cast_slice(&kernel::Object::default().words())).unwrap();
        let is_tail_call = |it: &bpf_insn| {
            (u32::from(it.code), it.src_reg(), it.imm)
                == (BPF_JMP | BPF_CALL, 0, BPF_FUNC_tail_call as i32)
        };
        let mut found = Vec::new();
        for (name, program) in &object.programs {
            use aya_obj::ProgramSection::{UProbe, URetProbe};
            if matches!(program.section, UProbe { .. } | URetProbe { .. }) {
                let instructions = &object.functions[&program.function_key()].instructions;
                found.push((name.as_str(), instructions.iter().any(is_tail_call)));
            }
        }
        assert_eq!(found, [(NAME, true)]);
    }
}
