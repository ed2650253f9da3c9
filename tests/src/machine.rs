//! A virtual machine that boots another kernel, runs a script and hands back its folder.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Lab, Program, fixture, tools};

const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 quiet oops=panic panic=-1 mitigations=off cryptomgr.notests";
const START: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /results
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
cd /results";
const END: &str = "stty -F /dev/ttyS1 raw
tar c . > /dev/ttyS1
reboot -f";

/// Its files have the same paths as on the host. It has busybox and segtrace, and no network.
pub struct Machine<'a> {
    lab: &'a Lab,
    root: PathBuf,
    kernel_arguments: String,
}

impl<'a> Machine<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        let machine =
            Self { lab, root: lab.path("machine"), kernel_arguments: KERNEL_ARGUMENTS.into() };
        let busybox = lab.run(Program::shell("command -v busybox")).success();
        machine.add_program_as(Path::new(busybox.trim()), Path::new("/bin/busybox"));
        machine.add_program_as(&tools::segtrace(), Path::new("/bin/segtrace"));
        machine
    }

    pub fn add_kernel_argument(&mut self, argument: &str) {
        self.kernel_arguments.extend([" ", argument]);
    }

    /// Adds a program or library, and the libraries that it needs.
    pub fn add_program(&self, program: &Path) {
        self.add_program_as(program, program);
    }

    /// Adds the interpreter, a script and what it imports.
    pub fn add_python(&self, script: &str) {
        let list = "import os, runpy, sys; sys.path.insert(0, os.path.dirname(sys.argv[1]))
runpy.run_path(sys.argv[1])
print(*(getattr(module, '__file__', '') for module in sys.modules.values()), sep='\\n')";
        let python = Program::new(tools::python()).args(["-S", "-c", list]).arg(fixture(script));
        let modules = self.lab.run(python).success();
        for module in modules.lines().map(Path::new).filter(|module| module.is_file()) {
            if module.extension().is_some_and(|extension| extension == "so") {
                self.add_program(module);
            } else {
                self.copy(module, module);
            }
        }
        self.copy(&fixture(script), &fixture(script));
        self.add_program(&tools::python());
    }

    fn add_program_as(&self, program: &Path, place: &Path) {
        self.copy(program, place);
        // It fails for a static program, which needs nothing.
        let needed = self.lab.run(Program::new("ldd").arg(program)).stdout;
        for library in needed.split_whitespace().filter(|word| word.starts_with('/')) {
            self.copy(Path::new(library), Path::new(library));
        }
    }

    fn copy(&self, file: &Path, place: &Path) {
        let place = self.root.join(place.strip_prefix("/").unwrap());
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        fs::copy(file, place).unwrap();
    }

    /// Runs the shell's `script` as process 1. What it leaves in its folder appears in the lab's.
    pub fn boot(self, kernel: &Path, script: &str) {
        fs::write(self.root.join("init"), [START, script, END].join("\n")).unwrap();
        let pack = "cd machine; chmod +x init; find . | busybox cpio -o -H newc > ../initramfs";
        self.lab.run(Program::shell(pack)).success();
        let qemu = Program::new("qemu-system-x86_64")
            .args(["-accel", "tcg", "-m", "1024", "-nodefaults", "-nic", "none", "-no-reboot"])
            // The guest's clock counts its instructions, so a busy host makes it miss no deadline.
            .args(["-icount", "shift=0,sleep=off"])
            .args([
                "-display",
                "none",
                "-serial",
                "file:/dev/stderr",
                "-serial",
                "file:results.tar",
            ])
            .args(["-append", &self.kernel_arguments])
            .args(["-initrd", "initramfs", "-kernel"])
            .arg(kernel);
        self.lab.start(qemu).wait_long().success();
        self.lab.run(Program::new("tar").args(["xmf", "results.tar"])).success();
    }
}
