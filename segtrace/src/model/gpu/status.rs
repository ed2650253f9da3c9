//! What the numbers that CUDA and cuDNN return stand for.

/// Which library, of which age, a status came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    Runtime,
    /// Before CUDA 10.1.
    OldRuntime,
    Driver,
    /// Version 9 shares no number with 7 and 8, so one table serves them all.
    Cudnn,
}

/// After each of these the context is unusable: NVIDIA's headers say to restart the process. The
/// two uncorrectable errors of the hardware are added.
const FATAL: [i32; 15] =
    [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];
const OLD_FATAL: [i32; 11] = [4, 6, 39, 59, 72, 73, 74, 75, 76, 77, 80];
const OUT_OF_MEMORY: i32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status {
    pub code: i32,
    pub numbering: Numbering,
}

impl Status {
    pub(crate) fn name(self) -> Option<&'static str> {
        let table = match self.numbering {
            Numbering::Runtime => include_str!("statuses/runtime.txt"),
            Numbering::OldRuntime => include_str!("statuses/old-runtime.txt"),
            Numbering::Driver => include_str!("statuses/driver.txt"),
            Numbering::Cudnn => include_str!("statuses/cudnn.txt"),
        };
        let mut rows = table.lines().filter_map(|line| line.split_once(' '));
        rows.find(|(code, _)| code.parse() == Ok(self.code)).map(|(_, name)| name)
    }

    pub(crate) fn is_out_of_memory(self) -> bool {
        self.numbering != Numbering::Cudnn && self.code == OUT_OF_MEMORY
    }

    pub(crate) fn is_fatal(self) -> bool {
        match self.numbering {
            Numbering::Runtime | Numbering::Driver => FATAL.contains(&self.code),
            Numbering::OldRuntime => OLD_FATAL.contains(&self.code),
            Numbering::Cudnn => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Numbering::*;
    use super::*;

    /// The same number means different things in different libraries and versions.
    #[test]
    fn names_follow_the_numbering() {
        for (numbering, code, name, fatal) in [
            (Runtime, 700, Some("cudaErrorIllegalAddress"), true),
            (Runtime, 4, Some("cudaErrorCudartUnloading"), false),
            (Runtime, 77, None, false),
            (OldRuntime, 77, Some("cudaErrorIllegalAddress"), true),
            (OldRuntime, 4, Some("cudaErrorLaunchFailure"), true),
            (Driver, 710, Some("CUDA_ERROR_ASSERT"), true),
            (Cudnn, 3, Some("CUDNN_STATUS_BAD_PARAM"), false),
            (Cudnn, 2000, Some("CUDNN_STATUS_BAD_PARAM"), false),
            (Cudnn, -1, None, false),
        ] {
            let status = Status { code, numbering };
            assert_eq!((status.name(), status.is_fatal()), (name, fatal), "{status:?}");
        }
    }

    /// An error that is fatal under its old number is fatal under its new one.
    #[test]
    fn old_and_new_agree_on_what_is_fatal() {
        let fatal = FATAL.map(|code| Status { code, numbering: Runtime }.name().unwrap());
        for old in (0..128).map(|code| Status { code, numbering: OldRuntime }) {
            assert_eq!(old.is_fatal(), old.name().is_some_and(|name| fatal.contains(&name)));
        }
    }
}
