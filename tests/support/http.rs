//! A blocking HTTP client that sends exactly what it is told to, on a new connection each time.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{Broker, PATIENCE};

/// A name as one segment of a path.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

#[derive(Clone)]
pub struct Http {
    pub address: SocketAddr,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub text: String,
}

impl Broker {
    /// The management API, as `guest`.
    pub fn api(&self) -> Http {
        Http::anonymous(self.http).user("guest", "guest")
    }
}

impl Http {
    pub fn anonymous(address: SocketAddr) -> Self {
        Self { address, headers: Vec::new() }.header("Host", &address.to_string())
    }

    pub fn user(&self, name: &str, password: &str) -> Self {
        let encoded = STANDARD.encode(format!("{name}:{password}"));
        self.header("Authorization", &format!("Basic {encoded}"))
    }

    /// Replaces any header of that name.
    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut http = self.clone();
        http.headers.retain(|header| header.0 != name);
        http.headers.push((name.into(), value.into()));
        http
    }

    /// Sends all of a request but its body. With HTTP/1.0, the response ends with the connection.
    pub fn begin(&self, method: &str, path: &str, body_len: usize) -> TcpStream {
        let mut head = format!("{method} {path} HTTP/1.0\r\nContent-Length: {body_len}\r\n");
        head.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all((head + "\r\n").as_bytes()).unwrap();
        stream
    }

    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Response {
        let mut stream = self.begin(method, path, body.len());
        // A refusal may come before the body has been taken.
        _ = stream.write_all(body);
        Response::read(stream)
    }

    /// `null` sends no body.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Response {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(method, path, body.as_bytes())
    }

    /// The status of a GET.
    pub fn status(&self, path: &str) -> u16 {
        self.send("GET", path, b"").status
    }

    // These four must succeed.

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, b"").success().json()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Response {
        self.request("PUT", path, &body).success()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Response {
        self.request("POST", path, &body).success()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        self.send("DELETE", path, b"").success()
    }
}

impl Response {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // Closing on a body that was not read ends in a reset, after the response.
        let ending = stream.read_to_end(&mut bytes);
        let all = String::from_utf8(bytes).unwrap();
        let (head, text) = all.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{ending:?}"));
        Self { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into() }
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert!((200..300).contains(&self.status), "{} {}", self.status, self.text);
        self
    }

    /// Checks that it is a refusal with that status, whose reason has that text.
    #[track_caller]
    pub fn refused(&self, status: u16, reason: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        assert!(self.json()["reason"].as_str().unwrap().contains(reason), "{}", self.text);
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {}", self.text))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|header| header.0.eq_ignore_ascii_case(name)).map(|header| header.1)
    }
}
