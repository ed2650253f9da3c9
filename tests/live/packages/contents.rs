//! The packages' other files, each judged by the program that reads it.

use std::fs;
use std::path::Path;

use segtrace_tests::{Lab, Program, assert_mentions, tools};

use super::{deb, unpack};

const SUBCOMMANDS: [&str; 6] = ["doctor", "export", "list", "profile", "show", "watch"];

/// Debian's own checker has no error and no warning.
#[test]
#[ignore = "builds the packages"]
fn lintian_accepts_the_deb() {
    let lab = Lab::new();
    let lintian = Program::new("lintian").args(["--allow-root", "--fail-on", "error,warning"]);
    assert_eq!(lab.start(lintian.arg(deb())).wait_long().success(), "");
}

/// Each command's page has every option of its `--help`.
#[test]
#[ignore = "builds the packages"]
fn man_pages_have_every_option() {
    let lab = Lab::new();
    unpack(&lab, "usr");
    let commands = SUBCOMMANDS.map(|name| vec![name]);
    for words in commands.iter().chain([&vec![]]) {
        let help = lab.run(Program::new("usr/bin/segtrace").args(words).arg("--help")).success();
        let options = help.split([' ', '\n']).filter(|word| word.starts_with("--"));
        let options: Vec<_> = options.map(|it| it.trim_end_matches([',', '.', ';'])).collect();
        assert!(options.contains(&"--output"), "{help}");
        let man = Program::new("man").args(["--no-hyphenation", "-M", "usr/share/man", "segtrace"]);
        let page = lab.run(man.args(words).env("LC_ALL", "C").env("MANWIDTH", "1000")).success();
        assert_mentions(&page, &options);
    }
}

/// bash and fish offer the subcommands that are for users, and zsh takes its file for segtrace's.
#[test]
#[ignore = "builds the packages"]
fn shells_complete() {
    let lab = Lab::new();
    unpack(&lab, "usr");
    let run = |shell: &str, script: &str| {
        let shell = Program::new(shell).args(["-c", script]).env("HOME", lab.path(""));
        lab.run(shell.env("XDG_DATA_DIRS", lab.path("usr/share"))).success()
    };
    let bash = r#". usr/share/bash-completion/completions/segtrace
        COMP_WORDS=(segtrace s) COMP_CWORD=1; _segtrace segtrace s segtrace; echo "${COMPREPLY[@]}""#;
    assert_eq!(run("bash", bash), "show\n");
    let fish = "set PATH $PWD/usr/bin $PATH; complete -C 'segtrace s'; complete -C 'segtrace watch --max-a'";
    let offers = run("fish", fish);
    assert_mentions(&offers, &["show\tPrint a report", "--max-age\t"]);
    assert!(!offers.contains("schema"), "{offers}");
    let zsh = "fpath+=(usr/share/zsh/site-functions); autoload compinit; compinit -uD
        autoload +X _segtrace && echo $_comps[segtrace]";
    assert_eq!(run("zsh", zsh), "_segtrace\n");
}

/// The notices cover the crates of both sides of the kernel boundary, and the C code in them.
#[test]
#[ignore = "builds the packages"]
fn licences_are_included() {
    let lab = Lab::new();
    unpack(&lab, "usr");
    let read = Program::shell("cd usr/share/doc/segtrace; cat LICENSE-*; zcat third-party.txt.gz");
    let holders = ["The segtrace contributors", "GNU GENERAL PUBLIC", "Meta Platforms", "XZ Utils"];
    let texts = lab.run(read).success();
    assert_mentions(&texts, &holders);
    assert_mentions(&texts, &["\naya-ebpf v", "\naddr2line v"]);
}

/// The DaemonSet fits Kubernetes' schema, which refuses a misspelt key.
#[test]
#[ignore = "builds the packages"]
fn the_daemon_set_is_valid() {
    let lab = Lab::new();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/containers/daemonset.yaml");
    let manifest = fs::read_to_string(path).unwrap();
    let is_valid = |manifest: &str| {
        fs::write(lab.path("manifest.yaml"), manifest).unwrap();
        let validate = Program::new(tools::provided("SEGTRACE_TEST_KUBERNETES_VALIDATE"));
        lab.run(validate.args(["--strict", "manifest.yaml"])).status == 0
    };
    assert!(is_valid(&manifest));
    assert!(!is_valid(&manifest.replace("hostPID", "hostPid")));
}
