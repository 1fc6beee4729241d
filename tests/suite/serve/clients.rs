//! Slow, idle and oversized clients.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use gpuvitals::internal::web::limits;

use crate::support::daemon::Daemon;

fn connect(address: &str, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

/// The status line's start, such as `HTTP/1.1 200`; empty if the daemon closed the connection.
fn answer(stream: &mut TcpStream) -> String {
    let mut status = String::new();
    stream.take(12).read_to_string(&mut status).unwrap();
    status
}

#[test]
fn idle_connections_make_way_for_a_scrape() {
    let daemon = Daemon::start(&[]);
    // After one request, no timer closes a connection within this test.
    let idle = |_| {
        let mut stream = connect(&daemon.web, "HEAD /-/healthy HTTP/1.1\r\nHost: a\r\n\r\n");
        assert_eq!(answer(&mut stream), "HTTP/1.1 200");
        stream
    };
    let mut streams: Vec<TcpStream> = (0..limits::SCRAPE_CONNECTIONS).map(idle).collect();
    assert_eq!(daemon.get("/metrics").0, 200);
    streams[0].read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_request_that_never_ends_is_cut_off() {
    let daemon = Daemon::start(&[]);
    let mut headers = connect(&daemon.web, "GET /metrics HTTP/1.1\r\nHost:");
    let head = "POST /api/v1/statistics HTTP/1.1\r\nHost: a\r\nContent-Type: application/json";
    let mut body = connect(
        &daemon.push,
        &format!("{head}\r\nContent-Length: 99\r\n\r\n{{"),
    );
    assert_eq!(daemon.get("/metrics").0, 200);
    assert_eq!(answer(&mut headers), "");
    assert_eq!(answer(&mut body), "HTTP/1.1 408");
}

#[test]
fn headers_have_a_limit() {
    let daemon = Daemon::start(&[]);
    for (padding, status) in [
        (limits::HEADER_BYTES - 100, 200),
        (limits::HEADER_BYTES, 431),
    ] {
        let request = format!(
            "GET / HTTP/1.1\r\nHost: a\r\nX: {}\r\n\r\n",
            "x".repeat(padding)
        );
        let mut stream = connect(&daemon.web, &request);
        assert_eq!(answer(&mut stream), format!("HTTP/1.1 {status}"));
    }
}
