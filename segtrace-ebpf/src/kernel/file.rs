//! What the kernel knows about an open or mapped file.

use segtrace_common::{FileInfo, FileKey, PageUsage};

use super::path::Place;
use super::task::Task;
use super::{read, read_into, word};

const TMPFS_MAGIC: u64 = 0x0102_1994;
const OVERLAYFS_MAGIC: u64 = 0x794c_7630;
const HUGETLBFS_MAGIC: u64 = 0x9584_58f6;

/// A `struct file`.
#[derive(Clone, Copy)]
pub struct File(pub u64);

impl File {
    #[inline(always)]
    fn inode(self) -> u64 {
        member!(self.0, file_inode)
    }

    #[inline(always)]
    fn super_block(self) -> u64 {
        member!(self.inode(), inode_super_block)
    }

    #[inline(always)]
    pub fn key(self) -> FileKey {
        let device: u32 = member!(self.super_block(), super_device);
        FileKey { device: device.into(), inode: member!(self.inode(), inode_number) }
    }

    #[inline(always)]
    pub fn is_in_memory(self) -> bool {
        matches!(member!(self.super_block(), super_magic), TMPFS_MAGIC | HUGETLBFS_MAGIC)
    }

    #[inline(always)]
    pub fn place(self) -> Place {
        // overlayfs maps a layer's own file, which keeps the user's path for it on the side. Behind
        // any other file those bytes belong to a neighbour, and do not lead to such a mount.
        if has!(backing_file_user_path) {
            let place = Place::read(self.0 + offset!(backing_file_user_path));
            let magic: u64 = member!(place.mount, mount_super_block, super_magic);
            if magic == OVERLAYFS_MAGIC {
                return place;
            }
        }
        Place::read(self.0 + offset!(file_path))
    }

    /// `task` is the one whose root folder the file's path will start from.
    #[inline(always)]
    pub fn describe(self, task: Task, info: &mut FileInfo) {
        let inode = self.inode();
        let seconds: u64 = member!(inode, inode_modified_seconds);
        let nanoseconds: u32 = member!(inode, inode_modified_nanoseconds);
        info.key = self.key();
        info.size = member!(inode, inode_size);
        info.modified = seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds.into());
        info.root = Place::root_of(task).identity();
        info.links = read(inode + offset!(inode_links));
        info.in_memory = self.is_in_memory().into();
        info.file_system = tmpfs_usage(self.super_block());
        let name = member!(self.super_block(), super_type, file_system_name);
        read_into(&mut info.file_system_type, name);
    }
}

/// Zeros unless it is a tmpfs with a limit. The use leaves out what each CPU has not yet reported.
#[inline(always)]
pub fn tmpfs_usage(super_block: u64) -> PageUsage {
    if !has!(tmpfs_limit) || word(super_block + offset!(super_magic)) != TMPFS_MAGIC {
        return PageUsage::default();
    }
    let tmpfs: u64 = member!(super_block, super_private);
    let used: i64 = member!(tmpfs, tmpfs_used);
    PageUsage { used: used.max(0) as u64, limit: member!(tmpfs, tmpfs_limit) }
}
