//! What a service manager hears on `NOTIFY_SOCKET`.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use segtrace_tests::{Lab, Program, assert_mentions, wait_for, wait_until};

fn listen(address: &SocketAddr) -> UnixDatagram {
    let socket = UnixDatagram::bind_addr(address).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

fn heard(socket: &UnixDatagram) -> Option<String> {
    let mut message = [0; 256];
    let length = socket.recv(&mut message).ok()?;
    Some(String::from_utf8_lossy(&message[..length]).trim_end().into())
}

fn supervised(lab: &Lab, address: &str) -> Program {
    lab.segtrace(["watch", "--max-repeats", "100000"]).env("NOTIFY_SOCKET", address)
}

/// A crash right after `READY=1` is caught, `STOPPING=1` follows SIGTERM, and no child has the address.
#[test]
fn tells_when_it_is_ready_and_when_it_stops() {
    for is_abstract in [false, true] {
        let lab = Lab::new();
        let job = lab.scenario("faults.c", "segfault");
        let name = lab.path("notify").display().to_string();
        let (address, value) = match is_abstract {
            true => (SocketAddr::from_abstract_name(&name), format!("@{name}")),
            false => (SocketAddr::from_pathname(&name), name),
        };
        let socket = listen(&address.unwrap());
        let command = "sh -c 'echo the command has [$NOTIFY_SOCKET]'";
        let mut segtrace = lab.start(supervised(&lab, &value).args(["--on-incident", command]));
        assert_eq!(wait_for("readiness", || heard(&socket)), "READY=1");
        lab.wait_for_incident_of(lab.run(job).pid);

        segtrace.wait_for_stderr("\nthe command has []\n");
        let children = format!("/proc/{0}/task/{0}/children", segtrace.pid());
        let children = fs::read_to_string(children).unwrap();
        assert_ne!(children, "");
        for child in children.split_whitespace() {
            // Between its fork and its exec, a child still shows segtrace's environment.
            wait_until("a worker's own environment", || {
                let environment = fs::read(format!("/proc/{child}/environ")).unwrap_or_default();
                !String::from_utf8_lossy(&environment).contains("NOTIFY_SOCKET=")
            });
        }

        assert_eq!(heard(&socket), None);
        segtrace.stop();
        assert_eq!([heard(&socket), heard(&socket)], [Some("STOPPING=1".into()), None]);
    }
}

/// A segtrace that cannot start never says that it is ready.
#[test]
fn a_failed_start_is_not_ready() {
    let lab = Lab::new();
    let socket = listen(&SocketAddr::from_pathname(lab.path("notify")).unwrap());
    fs::write(lab.output(), "not a folder").unwrap();
    assert_eq!(lab.run(supervised(&lab, lab.path("notify").to_str().unwrap())).status, 1);
    assert_eq!(heard(&socket), None);
}

/// A socket that is gone costs a warning, and not the watch.
#[test]
fn goes_on_without_the_socket() {
    let lab = Lab::new();
    let mut segtrace = lab.start_watching(supervised(&lab, lab.path("gone").to_str().unwrap()));
    assert_mentions(&segtrace.stop(), &["warning: cannot send READY=1 to NOTIFY_SOCKET="]);
}
