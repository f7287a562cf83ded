//! Messages on a byte stream. Unlike `lsp_server`'s own reader, this one carries on after a bad message.

use lsp_server::{ErrorCode, Message, Notification};
use serde_json::{Value, json};
use std::io::{BufRead, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};

/// No header is longer. It bounds what text without line ends can cost.
const LONGEST_HEADER: u64 = 1 << 20;

/// The body of the next message, or `None` at the end of the input.
pub fn read_body(input: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut length = None;
    loop {
        let mut line = Vec::new();
        input.take(LONGEST_HEADER).read_until(b'\n', &mut line).ok().filter(|&count| count > 0)?;
        let line = String::from_utf8_lossy(&line).to_lowercase();
        // The rest of a message whose length was too short comes before the next header.
        if let Some((_, number)) = line.rsplit_once("content-length:") {
            length = number.trim().parse().ok();
        } else if let Some(length) = length.filter(|_| line.trim().is_empty()) {
            let mut body = Vec::new();
            input.take(length).read_to_end(&mut body).ok()?;
            return Some(body);
        }
    }
}

/// Where messages go. If that is closed, the input is about to end too.
#[derive(Clone)]
pub struct Output(Arc<Mutex<dyn Write + Send>>);

impl Output {
    pub fn new(stream: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    fn write(&self, bytes: &[u8]) {
        let mut stream = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = stream.write_all(bytes).and_then(|()| stream.flush());
    }

    pub fn send(&self, message: impl Into<Message>) {
        let mut bytes = Vec::new();
        if message.into().write(&mut bytes).is_ok() {
            self.write(&bytes);
        }
    }

    pub fn notify<N: lsp_types::notification::Notification>(&self, params: N::Params) {
        self.send(Notification::new(N::METHOD.into(), params));
    }

    /// Answers what is no message. `lsp_server` cannot say that its `id` is unknown.
    pub fn refuse(&self, id: &Value, code: ErrorCode, reason: String) {
        let body = json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code as i32, "message": reason } })
            .to_string();
        self.write(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes());
    }
}
