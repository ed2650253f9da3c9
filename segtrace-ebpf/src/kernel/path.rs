//! Writes paths as [`PathInfo`] describes them. `bpf_d_path` is not allowed in these hooks.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use segtrace_common::{PathInfo, ROOT_WITHIN_MOUNT, root_identity};

use super::task::Task;
use super::{opaque, word};

const MOST_STEPS: u32 = 64;

/// Fits nearly every path, and keeps the records small.
pub const SHORT: usize = 320;
/// `PATH_MAX`, and room for the name that would cross it.
pub const LONG: usize = 4096 + 256;

/// A `struct path`, with the `struct mount` in place of the `vfsmount` inside it.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub mount: u64,
    pub dentry: u64,
}

impl Place {
    #[inline(always)]
    pub(super) fn read(path: u64) -> Self {
        Self { mount: word(path).wrapping_sub(offset!(mount_public)), dentry: word(path + 8) }
    }

    #[inline(always)]
    pub fn root_of(task: Task) -> Self {
        Self::read(word(task.0 + offset!(task_fs)) + offset!(fs_root))
    }

    #[inline(always)]
    pub fn working_folder_of(task: Task) -> Self {
        Self::read(word(task.0 + offset!(task_fs)) + offset!(fs_working_folder))
    }

    /// A number that differs between root folders, also between mount namespaces.
    #[inline(always)]
    pub fn identity(self) -> u64 {
        let mount: u32 = member!(self.mount, mount_id);
        let inode: u64 = member!(self.dentry, dentry_inode, inode_number);
        let is_top = self.dentry == member!(self.mount, mount_root);
        root_identity(mount.into(), inode) | if is_top { 0 } else { ROOT_WITHIN_MOUNT }
    }

    /// Writes the path from `root`.
    #[inline(always)]
    pub fn write<const N: usize>(mut self, root: Self, info: &mut PathInfo, names: &mut [u8; N]) {
        *info = PathInfo { length: 0, whole: 0 };
        for _ in 0..MOST_STEPS {
            if self == root {
                info.whole = 1;
                return;
            }
            if self.dentry == member!(self.mount, mount_root) {
                let parent = member!(self.mount, mount_parent);
                if parent == self.mount {
                    info.whole = 1;
                    return;
                }
                self = Self { mount: parent, dentry: member!(self.mount, mount_point) };
                continue;
            }
            if !push_name(info, names, member!(self.dentry, dentry_name)) {
                return;
            }
            let parent = member!(self.dentry, dentry_parent);
            if parent == self.dentry {
                // A memfd or a System V segment, which is in no folder.
                info.whole = 1;
                return;
            }
            self.dentry = parent;
        }
    }
}

/// Appends the kernel string at `name`, if it fits.
#[inline(always)]
pub fn push_name<const N: usize>(info: &mut PathInfo, names: &mut [u8; N], name: u64) -> bool {
    let longest = if N == LONG { 256 } else { 128 };
    let at = opaque(&info.length) as usize;
    if at > N - longest {
        return false;
    }
    // SAFETY: `longest` bytes from `at` lie within `names`.
    let written = unsafe {
        bpf_probe_read_kernel_str(names.as_mut_ptr().add(at).cast(), longest as u32, name as _)
    };
    let fits = written > 0 && (N == LONG || (written as usize) < longest);
    if fits {
        info.length = at as u32 + written as u32;
    }
    fits
}
