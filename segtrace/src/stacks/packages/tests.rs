use std::fs;
use std::time::Duration;

use super::*;
use crate::report::build::{native, python};

struct Disk(tempfile::TempDir);

impl Disk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, relative: &str) -> String {
        self.0.path().join(relative).to_str().unwrap().into()
    }

    fn write(&self, relative: &str, text: &str) {
        fs::create_dir_all(Path::new(&self.path(relative)).parent().unwrap()).unwrap();
        fs::write(self.path(relative), text).unwrap();
    }

    fn install(&self, info: &str, metadata: &str, file: &str) {
        self.write(&format!("site-packages/{info}.dist-info/METADATA"), metadata);
        self.write(
            &format!("site-packages/{info}.dist-info/RECORD"),
            &format!("{file},sha256=x,1\r\n"),
        );
    }

    fn owner(&self, file: &str) -> Option<String> {
        let (files, loaded) =
            (JobFiles::of_this_host().unwrap(), self.path("site-packages/any.so"));
        let mut folders = Folders::new(&files, [loaded.as_str()].into_iter());
        folders.deadline += Duration::from_secs(600);
        owner_of(Path::new(&self.path(file)), &mut folders)
            .map(|it| format!("{} {}", it.name, it.version))
    }
}

/// The list decides, not the name: bundled libraries, shared namespaces and aliases are found.
#[test]
fn goes_by_the_installers_lists() {
    let disk = Disk::new();
    disk.install("numpy-2.1", "Name: numpy\nVersion: 2.1\n", "numpy.libs/libblas.so");
    disk.install("nvidia_cublas-13", "", "nvidia/lib/libcublas.so");
    disk.install("nvidia_rt-12", "Name: nvidia-rt\nVersion: 12\n", "nvidia/lib/libcudart.so");
    disk.install("other-1", "", "_fast.so");
    let owner = |file| disk.owner(&format!("site-packages/{file}"));
    assert_eq!(owner("numpy.libs/libblas.so").unwrap(), "numpy 2.1");
    assert_eq!(owner("nvidia/lib/libcudart.so").unwrap(), "nvidia-rt 12");
    assert_eq!(owner("nvidia/lib/libcublas.so").unwrap(), "nvidia_cublas 13");
    assert_eq!(owner("_fast.so").unwrap(), "other 1");
    assert_eq!(owner("numpy.libs/libblas"), None);
}

/// Neither has a list in `site-packages` that names its files.
#[test]
fn finds_conda_and_editable_packages() {
    let disk = Disk::new();
    let record = r#"{"name": "libopenblas", "version": "0.3.27", "files": ["lib/libblas.so"]}"#;
    disk.write("env/conda-meta/libopenblas-0.3.27-h1.json", record);
    disk.install("mine-0.1", "", "__editable__.mine.pth");
    let origin =
        format!(r#"{{"dir_info": {{"editable": true}}, "url": "file://{}"}}"#, disk.path("mine"));
    disk.write("site-packages/mine-0.1.dist-info/direct_url.json", &origin);
    disk.write("old/ops.egg-info/PKG-INFO", "Name: ops\nVersion: 3\n");
    disk.write("old/ops.egg-info/top_level.txt", "ops\n");
    assert_eq!(disk.owner("env/lib/libblas.so").unwrap(), "libopenblas 0.3.27");
    assert_eq!(disk.owner("mine/src/_C.abi3.so").unwrap(), "mine 0.1");
    assert_eq!(disk.owner("old/ops/_C.abi3.so").unwrap(), "ops 3");
    assert_eq!([disk.owner("env/lib/libz.so"), disk.owner("old/tool/_C.abi3.so")], [None, None]);
}

/// What is loaded and depended on is listed, with the specifiers that hold for every interpreter.
#[test]
fn lists_what_the_stack_is_built_against() {
    let disk = Disk::new();
    let needs =
        ["Torch (== 2.1.0)", "numpy<2; python_version<'3.9'", "scipy; extra == 'a'", "tqdm>1"];
    disk.install(
        "vision-1",
        &needs.map(|it| format!("Requires-Dist: {it}\n")).concat(),
        "vision/_C.so",
    );
    disk.install("trainer-2", "", "trainer/loop.py");
    for name in ["torch", "numpy", "scipy"] {
        disk.install(&format!("{name}-3"), "", &format!("{name}/_C.so"));
    }
    let path = |file: &str| disk.path(&format!("site-packages/{file}"));
    let mut modules = ["vision", "torch", "numpy", "scipy"]
        .map(|name| Module { path: path(&format!("{name}/_C.so")), ..Module::default() });
    let frames =
        vec![native("nms", &path("vision/_C.so")), python("fit", &path("trainer/loop.py"), 1)];
    let thread = Thread { frames, ..Thread::default() };
    let found = identify(&mut modules, &thread, &JobFiles::of_this_host().unwrap());
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| &it.name)),
        ["vision", "trainer", "numpy", "torch"]
    );
    assert_eq!(found[0].requires, [("torch".into(), "==2.1.0".into())].into());
}
