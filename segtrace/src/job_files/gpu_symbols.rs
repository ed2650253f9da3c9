//! Finds CUDA, cuDNN and NCCL in a file by their symbols, whether it is one of them or has one
//! linked in. Runs in a worker.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic};
use serde::{Deserialize, Serialize};

use super::elf::{Elf, Function};
use crate::model::gpu::functions::FUNCTIONS;
use crate::report::GpuLibrary;
use crate::report::GpuLibraryKind::{self, CudaDriver, CudaRuntime, Cudnn, Nccl};

/// Each library's function that gives its version, and how its own file's name starts.
const LIBRARIES: [(GpuLibraryKind, &str, &str); 4] = [
    (CudaDriver, "cuDriverGetVersion", "libcuda."),
    (CudaRuntime, "cudaRuntimeGetVersion", "libcudart"),
    (Cudnn, "cudnnGetVersion", "libcudnn"),
    (Nccl, "ncclGetVersion", "libnccl"),
];
/// CUDA 10.1 renumbered the statuses, and dropped this function.
const ONLY_IN_OLD_RUNTIMES: &str = "cudaSetupArgument";
const ONLY_IN_NEW_RUNTIMES: &str = "cudaThreadExchangeStreamCaptureMode";
const TORCH_NAMESPACE: &str = "_ZN2at6native";
/// How much is read of a function whose size is not known.
const SHORT_FUNCTION_BYTES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GpuSymbols {
    /// An index into [`FUNCTIONS`], and the function's offset in the file.
    pub functions: Vec<(u8, u64)>,
    pub old_statuses: bool,
    pub libraries: Vec<Found>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Found {
    pub kind: GpuLibraryKind,
    /// As its code has it.
    pub version: Option<u32>,
}

impl Found {
    /// For a job that has the file at `path`.
    pub(crate) fn describe(&self, path: String, pids: Vec<u32>) -> Option<GpuLibrary> {
        let &(kind, _, own_name) = LIBRARIES.iter().find(|library| library.0 == self.kind)?;
        let file_name = path.rsplit('/').next()?;
        let linked_in = !file_name.starts_with(own_name);
        let in_name = || version_in_name(file_name).filter(|_| !linked_in);
        let version = self.version.and_then(|number| spell(kind, number)).or_else(in_name);
        // The driver is never linked in: what has its functions passes calls on to it.
        let is_real = kind != CudaDriver || !linked_in;
        is_real.then_some(GpuLibrary { kind, version, path, linked_in, pids })
    }
}

pub(crate) fn find(elf: &Elf) -> GpuSymbols {
    let is_wanted = |name: &str| {
        FUNCTIONS.iter().any(|function| function.name == name)
            || LIBRARIES.iter().any(|&(_, getter, _)| getter == name)
            || [ONLY_IN_OLD_RUNTIMES, ONLY_IN_NEW_RUNTIMES].contains(&name)
    };
    let mut symbols = Vec::new();
    for table in [elf.exported_symbols(), elf.all_symbols()] {
        symbols.extend(table.functions("cu", is_wanted));
        symbols.extend(table.functions("ncclGetVersion", is_wanted));
        symbols.extend(table.functions(TORCH_NAMESPACE, |name| torch_function(name).is_some()));
    }
    let named = |name: &str| symbols.iter().find(|symbol| symbol.0 == name).map(|symbol| symbol.1);

    let index_of = |name| {
        torch_function(name).or_else(|| FUNCTIONS.iter().position(|known| known.name == name))
    };
    let mut functions: Vec<(u8, u64)> = (symbols.iter())
        .filter_map(|&(name, function)| Some((index_of(name)? as u8, function.file_offset)))
        .collect();
    functions.sort_by_key(|&(index, offset)| (offset, index));
    // One function is in both tables, and in a stub library several share their code.
    functions.dedup_by_key(|&mut (_, offset)| offset);

    let libraries = LIBRARIES.iter().filter_map(|&(kind, getter, _)| {
        // The driver's getter tells which CUDA it supports, and its name its own version.
        let version = version_in_code(elf, named(getter)?, kind).filter(|_| kind != CudaDriver);
        Some(Found { kind, version })
    });
    GpuSymbols {
        functions,
        old_statuses: named(ONLY_IN_OLD_RUNTIMES).is_some()
            && named(ONLY_IN_NEW_RUNTIMES).is_none(),
        libraries: libraries.collect(),
    }
}

/// The compiler's clones of a function count, but not the pieces that it has split off one.
fn torch_function(symbol: &str) -> Option<usize> {
    let rest = symbol.strip_prefix(TORCH_NAMESPACE)?;
    // Marks a static function.
    let rest = rest.strip_prefix('L').unwrap_or(rest);
    let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    let (name, rest) = rest.split_at_checked(length.parse().ok()?)?;
    let index =
        FUNCTIONS.iter().position(|known| known.name.strip_prefix("at::native::") == Some(name))?;
    (!rest.contains(".cold") && !rest.contains(".part")).then_some(index)
}

fn version_in_name(file_name: &str) -> Option<String> {
    let (_, version) = file_name.split_once(".so.")?;
    version.split('.').all(|part| part.parse::<u32>().is_ok()).then(|| version.to_owned())
}

/// The getter, or a function that it calls, stores or returns the version as a constant. Reading
/// that runs none of the job's code, and works for a copy that is linked in.
fn version_in_code(elf: &Elf, getter: Function, kind: GpuLibraryKind) -> Option<u32> {
    let instructions =
        |code, address| Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let constant = |instruction: iced_x86::Instruction| {
        let gives_it = match kind {
            Cudnn => {
                instruction.code() == Code::Mov_r32_imm32
                    && instruction.op0_register() == iced_x86::Register::EAX
            }
            _ => {
                instruction.code() == Code::Mov_rm32_imm32
                    && instruction.memory_displacement64() == 0
            }
        };
        Some(instruction.immediate32()).filter(|&number| gives_it && spell(kind, number).is_some())
    };
    let own = || instructions(getter.code, getter.address);
    own().find_map(constant).or_else(|| {
        own().filter(|call| call.code() == Code::Call_rel32_64).find_map(|call| {
            let code = elf.loaded_from(call.near_branch_target())?;
            instructions(
                code.get(..SHORT_FUNCTION_BYTES).unwrap_or(code),
                call.near_branch_target(),
            )
            .take_while(|instruction| instruction.mnemonic() != Mnemonic::Ret)
            .find_map(constant)
        })
    })
}

/// None for a number that is no version of this library.
pub(crate) fn spell(kind: GpuLibraryKind, number: u32) -> Option<String> {
    let major = match (kind, number) {
        (CudaDriver | CudaRuntime, 7000..30_000) if number.is_multiple_of(10) => {
            return Some(format!("{}.{}", number / 1000, number % 1000 / 10));
        }
        (Cudnn, 5000..9000) | (Nccl, 2000..2900) => 1000,
        (Cudnn, 90_000..200_000) | (Nccl, 20_900..50_000) => 10_000,
        _ => return None,
    };
    Some(format!("{}.{}.{}", number / major, number % major / 100, number % 100))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each library packs its version in its own way, and two of them have changed theirs.
    #[test]
    fn spells_versions() {
        for (kind, number, version) in [
            (CudaRuntime, 9000, Some("9.0")),
            (CudaRuntime, 13_020, Some("13.2")),
            (Cudnn, 7605, Some("7.6.5")),
            (Cudnn, 92_801, Some("9.28.1")),
            (Nccl, 2708, Some("2.7.8")),
            (Nccl, 23_203, Some("2.32.3")),
            (Cudnn, 0x10000, None),
        ] {
            assert_eq!(spell(kind, number).as_deref(), version);
        }
    }

    /// Only the entries of torch's searches are probed: not their cold parts, or their namesakes.
    #[test]
    fn knows_torchs_searches() {
        let name = |symbol| torch_function(symbol).map(|index| FUNCTIONS[index].name);
        let plain = Some("at::native::get_plans_from_find");
        assert_eq!(name("_ZN2at6native19get_plans_from_findEP12cudnnContextb.isra.0"), plain);
        assert_eq!(name("_ZN2at6native19get_plans_from_findEP12cudnnContextb.isra.0.cold"), None);
        assert_eq!(name("_ZN2at6native21get_plans_from_finderEv"), None);
        assert_eq!(name("_ZN2at6native99x"), None);
    }
}
