//! A bare HTTP client for loopback, which sends exactly the headers that it is given.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
};

pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

pub fn get(url: &str) -> Reply {
    request("GET", url, None, "")
}

pub fn request(method: &str, url: &str, host: Option<&str>, body: &str) -> Reply {
    request_with(method, url, host, "", body)
}

/// Each of `headers` ends its line.
pub fn request_with(method: &str, url: &str, host: Option<&str>, headers: &str, body: &str) -> Reply {
    let (address, path) = url.strip_prefix("http://").and_then(|rest| rest.split_once('/')).expect("an http URL");
    let mut stream = TcpStream::connect(address).unwrap();
    let (host, length) = (host.unwrap_or(address), body.len());
    let head = format!("{method} /{path} HTTP/1.1\r\nHost: {host}\r\n{headers}Content-Length: {length}\r\n");
    stream.write_all(format!("{head}Content-Type: application/json\r\n\r\n{body}").as_bytes()).unwrap();
    let (headers, body) = read_message(&stream);
    Reply { status: headers[9..12].parse().unwrap(), headers, body }
}

/// The head, in lower case, and the body of a message that states its length.
pub fn read_message(stream: &TcpStream) -> (String, String) {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).unwrap_or(0) > 2 {}
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    (head, super::process::printed(&body))
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
