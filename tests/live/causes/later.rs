//! Frames that get their names after the crash, from a folder or from a debuginfod server.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use segtrace_tests::{Lab, Program, assert_mentions};

const BUILD_ID: &str = "1a7e5000123456789abcdef0123456789abcdef0";

/// Records a crash in a stripped library, and gives the library as it was built.
fn record_stripped(lab: &Lab) -> Vec<u8> {
    let library = lab.library("decoder.c", &["-g", &format!("-Wl,--build-id=0x{BUILD_ID}")]);
    let whole = fs::read(&library).unwrap();
    lab.run(Program::new("strip").arg(&library)).success();
    let incident = lab.record(lab.scenario("loader.c", "at_once").arg(&library));
    assert_eq!(incident.failing_thread().frames[0].function, None);
    whole
}

fn show(lab: &Lab, servers: &str) -> Program {
    let show = lab.segtrace(["show"]).env("DEBUGINFOD_URLS", servers).env("no_proxy", "*");
    show.env("DEBUGINFOD_CACHE_PATH", lab.path("cache"))
}

/// A debuginfod server on loopback that answers for one build. Gives its URL and its requests.
fn serve(file: Option<Vec<u8>>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let is_ours = request.starts_with(&format!("GET /buildid/{BUILD_ID}/debuginfo "));
            let body = file.as_deref().filter(|_| is_ours);
            _ = sender.send(request);
            let (status, body) = (if body.is_some() { 200 } else { 404 }, body.unwrap_or_default());
            let head = format!("HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
            _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    (url, requests)
}

#[track_caller]
fn assert_named(text: &str) {
    assert_mentions(text, &["read_width", "decoder.c:4", "Null dereference: read_width"]);
}

/// A file is found by its build id, whatever its name; one of another build is not used.
#[test]
fn from_a_folder() {
    let lab = Lab::new();
    let whole = record_stripped(&lab);
    fs::create_dir_all(lab.path("debug/deep")).unwrap();
    lab.compile("decoder.c", "debug/libdecoder.so", &["-g", "-shared", "-Wl,--build-id"]);
    let with_folder = || show(&lab, "").arg("--debug-dir").arg(lab.path("debug"));
    assert!(!lab.run(with_folder()).success().contains("parse_header"));

    fs::write(lab.path("debug/deep/anything"), whole).unwrap();
    assert_named(&lab.run(with_folder()).success());
    assert!(!lab.incident().text().contains("parse_header"), "what is stored stays as it was");
}

/// Servers are asked in turn, and only once: the file is then in the cache.
#[test]
fn from_a_server() {
    let lab = Lab::new();
    let ((empty, _), (wrong, _)) = (serve(None), serve(Some(b"<html>".to_vec())));
    let (right, requests) = serve(Some(record_stripped(&lab)));
    let servers = format!("{empty} {wrong} {right}/");
    for asked in [1, 0] {
        assert_named(&lab.run(show(&lab, &servers)).success());
        assert_eq!(requests.try_iter().filter(|it| it.contains(BUILD_ID)).count(), asked);
    }
}

/// Neither watching nor `list` asks a server.
#[test]
fn only_show_asks() {
    let lab = Lab::new();
    record_stripped(&lab);
    let (url, requests) = serve(None);
    let job = lab.scenario("loader.c", "at_once").arg(lab.path("libdecoder.so"));
    lab.run(lab.watching(job).env("DEBUGINFOD_URLS", &url));
    lab.run(lab.segtrace(["list"]).env("DEBUGINFOD_URLS", &url)).success();
    assert_eq!((lab.incidents().len(), requests.try_iter().count()), (2, 0));
}
