//! Answers one request for each connection, within fixed bounds of time, memory and descriptors.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net, thread};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::page::{self, Page};

pub const PATH: &str = "/metrics";
/// The oldest makes way for a new one, so that idle clients cannot lock Prometheus out.
const MOST_CONNECTIONS: usize = 32;
const LONGEST_CONNECTION: Duration = Duration::from_secs(10);
const LONGEST_REQUEST: usize = 8192;
/// Bounds the CPU time that a flood can take, and the retries while there are no descriptors.
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(10);

/// On a thread of its own, which sleeps while nobody connects.
pub fn start(listener: net::TcpListener, page: Page) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let serve = move || runtime.block_on(accept(listener, Arc::new(page)));
    thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)
}

async fn accept(listener: TcpListener, page: Arc<Page>) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        if let Ok((client, _)) = listener.accept().await {
            open.retain(|connection| !connection.is_finished());
            if open.len() == MOST_CONNECTIONS {
                open.pop_front().inspect(|oldest| oldest.abort());
            }
            let page = Arc::clone(&page);
            // What goes wrong with a client is not for the log, which anyone could then fill.
            let answer =
                async move { _ = timeout(LONGEST_CONNECTION, answer(client, &page)).await };
            open.push_back(tokio::spawn(answer));
        }
        sleep(BETWEEN_CONNECTIONS).await;
    }
}

async fn answer(client: TcpStream, page: &Page) -> io::Result<()> {
    let plain = |status, text: String| (status, "text/plain; charset=utf-8", text + "\n");
    let (status, content_type, body) = match read_request(&client).await? {
        Ok(()) => match page.render().await {
            Ok(metrics) => ("200 OK", page::CONTENT_TYPE, metrics),
            Err(error) => plain("503 Service Unavailable", format!("no metrics now: {error:#}")),
        },
        Err(status) => plain(status, format!("segtrace answers only GET {PATH}")),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    let mut unsent = response.as_bytes();
    while !unsent.is_empty() {
        client.writable().await?;
        unsent = &unsent[unless_blocked(client.try_write(unsent))?.unwrap_or(0)..];
    }
    Ok(())
}

/// Gives the status with which to refuse it, if it is no scrape.
async fn read_request(client: &TcpStream) -> io::Result<Result<(), &'static str>> {
    let (mut buffer, mut length) = (vec![0; LONGEST_REQUEST], 0);
    while length < buffer.len() {
        client.readable().await?;
        match unless_blocked(client.try_read(&mut buffer[length..]))? {
            Some(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Some(more) => length += more,
            None => continue,
        }
        if let Some(judgement) = judge(&buffer[..length]) {
            return Ok(judgement);
        }
    }
    Ok(Err("431 Request Header Fields Too Large"))
}

/// None while the request is unfinished.
fn judge(bytes: &[u8]) -> Option<Result<(), &'static str>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    Some(match request.parse(bytes) {
        Ok(httparse::Status::Partial) => return None,
        Err(_) => Err("400 Bad Request"),
        _ if request.path?.split('?').next() != Some(PATH) => Err("404 Not Found"),
        _ if request.method != Some("GET") => Err("405 Method Not Allowed"),
        _ => Ok(()),
    })
}

fn unless_blocked(transfer: io::Result<usize>) -> io::Result<Option<usize>> {
    match transfer {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        transfer => transfer.map(Some),
    }
}
