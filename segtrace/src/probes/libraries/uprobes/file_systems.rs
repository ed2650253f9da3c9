//! Decides on which file systems functions are probed.
//!
//! While the kernel attaches or detaches a probe, it reads the probed page under a lock that every
//! `fork` needs. If a server has to supply that page and does not, no process on the host can start.
//! Locking the page in memory would not do: a server or a user can still have it thrown out.

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, bail};
use segtrace_common::FileInfo;

/// Names more types of file system, with commas between, whose files are probed whatever holds them.
pub(crate) const VARIABLE: &str = "SEGTRACE_PROBE_FILE_SYSTEMS";

/// These lie on one block device.
const ON_A_DEVICE: [&str; 7] = ["ext2", "ext3", "ext4", "xfs", "f2fs", "squashfs", "erofs"];
/// These lie in memory, or on a pool of disks.
const OTHER_LOCAL: [&str; 5] = ["tmpfs", "ramfs", "rootfs", "btrfs", "zfs"];
/// Block devices that a file, a process or a server stands behind.
const SERVED_DEVICES: [&str; 5] = ["loop", "nbd", "rbd", "drbd", "ublk"];
/// The kernel's own way of packing a device's number.
const MINOR_BITS: u32 = 20;

/// Fails, saying why, unless the file may be probed.
pub(super) fn check_file(file: &FileInfo) -> Result<()> {
    let kind = file.file_system_type.split(|&byte| byte == 0).next().unwrap_or_default();
    let (major, minor) = (file.key.device >> MINOR_BITS, file.key.device % (1 << MINOR_BITS));
    match obstacle(&String::from_utf8_lossy(kind), &format!("{major}:{minor}")) {
        Some(place) => bail!("it is on {place}, where a hang would stop every fork on the host"),
        None => Ok(()),
    }
}

/// Describes a file system on which probes are off. `device` is as in `8:1`.
pub(crate) fn obstacle(kind: &str, device: &str) -> Option<String> {
    let is_named = env::var(VARIABLE).is_ok_and(|names| names.split(',').any(|name| name == kind));
    if is_named || OTHER_LOCAL.contains(&kind) {
        None
    } else if ON_A_DEVICE.contains(&kind) {
        let served = served_device(&Path::new("/sys/dev/block").join(device))?;
        Some(format!("{kind} over {served}"))
    } else {
        Some(kind.to_owned())
    }
}

/// Looks through partitions, RAID and the device mapper for a device that is not known to be a disk.
fn served_device(entry: &Path) -> Option<String> {
    let Ok(mut folder) = fs::canonicalize(entry) else { return Some("an unknown device".into()) };
    if folder.join("partition").exists() {
        folder.pop();
    }
    let name = folder.file_name()?.to_string_lossy();
    if SERVED_DEVICES.iter().any(|prefix| name.starts_with(prefix)) {
        return Some(name.into_owned());
    }
    let mut beneath = fs::read_dir(folder.join("slaves")).into_iter().flatten().flatten();
    beneath.find_map(|device| served_device(&device.path()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A device counts by all that lies beneath it, and one that sysfs does not list is no disk.
    #[test]
    fn looks_beneath_a_device() {
        let sysfs = tempfile::tempdir().unwrap();
        let at = |path: &str| sysfs.path().join(path);
        for partition in ["sda/sda1", "nbd0/nbd0p1"] {
            fs::create_dir_all(at(partition)).unwrap();
            fs::write(at(partition).join("partition"), "1").unwrap();
        }
        for (above, beneath) in
            [("dm-0", "sda/sda1"), ("md0", "sda/sda1"), ("md0", "nbd0/nbd0p1"), ("dm-1", "md0")]
        {
            let slaves = at(above).join("slaves");
            fs::create_dir_all(&slaves).unwrap();
            symlink(at(beneath), slaves.join(at(beneath).file_name().unwrap())).unwrap();
        }
        let found = ["sda/sda1", "dm-0", "dm-1", "sdz"].map(|device| served_device(&at(device)));
        let expected = [None, None, Some("nbd0"), Some("an unknown device")];
        assert_eq!(found.each_ref().map(Option::as_deref), expected);
    }
}
