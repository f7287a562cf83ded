//! An editor's side of the protocol, on the real binary. It shares no code with the server.

use crate::support::Scratch;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// Marks the cursor in a text.
pub const CURSOR: char = '‸';

/// Only a server that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Client {
    pub folder: Scratch,
    server: Child,
    messages: Receiver<Value>,
    /// Notifications that came while a response was due.
    backlog: Vec<Value>,
    count: i32,
}

/// The position of an offset, in lines and UTF-16 units.
pub fn position(text: &str, offset: usize) -> Value {
    let line = text[..offset].rsplit('\n').next().unwrap();
    json!({ "line": text[..offset].matches('\n').count(), "character": line.encode_utf16().count() })
}

pub fn offset(text: &str, position: &Value) -> usize {
    let ends = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let start: usize =
        text.split_inclusive('\n').take(position["line"].as_u64().unwrap() as usize).map(str::len).sum();
    let mut on_line = ends.skip_while(|&at| at < start);
    on_line
        .find(|&at| self::position(text, at) == *position)
        .unwrap_or_else(|| panic!("no {position} in:\n{text}"))
}

pub fn slice<'a>(text: &'a str, range: &Value) -> &'a str {
    &text[offset(text, &range["start"])..offset(text, &range["end"])]
}

/// `text` after `edits`, which are in order.
pub fn edited(text: &str, edits: &Value) -> String {
    let mut new = text.to_owned();
    for edit in edits.as_array().unwrap().iter().rev() {
        let range = offset(text, &edit["range"]["start"])..offset(text, &edit["range"]["end"]);
        new.replace_range(range, edit["newText"].as_str().unwrap());
    }
    new
}

impl Client {
    pub fn uninitialized() -> Self {
        let folder = Scratch::empty();
        let mut command = folder.command();
        command.arg("lsp").env("DREAM_CACHE_DIR", folder.path("cache"));
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(server.stdout.take().unwrap());
        let (sender, messages) = channel();
        std::thread::spawn(move || {
            let mut header = String::new();
            while output.read_line(&mut header).unwrap() > 0 {
                let length: usize = header.strip_prefix("Content-Length: ").unwrap().trim().parse().unwrap();
                let mut body = vec![0; 2 + length];
                output.read_exact(&mut body).unwrap();
                let _ = sender.send(serde_json::from_slice(&body).unwrap());
                header.clear();
            }
        });
        Self { folder, server, messages, backlog: Vec::new(), count: 0 }
    }

    /// An editor that takes all that the server can give.
    pub fn new() -> Self {
        let kinds = json!({ "valueSet": Vec::from_iter(1..=25) });
        let features = json!({
            "hover": { "contentFormat": ["markdown", "plaintext"] },
            "completion": { "completionItem": { "documentationFormat": ["markdown"] }, "completionItemKind": kinds },
            "documentSymbol": { "hierarchicalDocumentSymbolSupport": true, "symbolKind": kinds },
            "publishDiagnostics": { "relatedInformation": true, "versionSupport": true },
            "codeAction": { "codeActionLiteralSupport": { "codeActionKind": { "valueSet": ["quickfix"] } } },
        });
        Self::declaring(json!({ "textDocument": features })).0
    }

    /// Also gives the server's capabilities.
    pub fn declaring(capabilities: Value) -> (Self, Value) {
        let mut client = Self::uninitialized();
        let answer = client.request("initialize", json!({ "capabilities": capabilities }));
        client.notify("initialized", json!({}));
        (client, answer["capabilities"].clone())
    }

    pub fn uri(&self, name: &str) -> String {
        let path = self.folder.path(name).display().to_string().replace('\\', "/");
        format!("file:///{}", path.trim_start_matches('/'))
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.server.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn send(&mut self, body: impl AsRef<[u8]>) {
        self.write(format!("Content-Length: {}\r\n\r\n", body.as_ref().len()).as_bytes());
        self.write(body.as_ref());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string());
    }

    /// The first message that is `wanted`.
    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        while !self.backlog.iter().any(&wanted) {
            self.backlog.push(self.messages.recv_timeout(PATIENCE).expect("the server answers"));
        }
        self.backlog.remove(self.backlog.iter().position(wanted).unwrap())
    }

    /// The whole response.
    pub fn exchange(&mut self, method: &str, params: Value) -> Value {
        self.count += 1;
        let id = self.count;
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string());
        self.wait_for(|message| message["id"] == id && message.get("method").is_none())
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let response = self.exchange(method, params);
        response.get("result").unwrap_or_else(|| panic!("{response}")).clone()
    }

    /// Opens a document, or replaces its text.
    pub fn open(&mut self, uri: &str, text: &str) {
        self.count += 1;
        let document = json!({ "uri": uri, "languageId": "dream", "version": self.count, "text": text });
        self.notify("textDocument/didOpen", json!({ "textDocument": document }));
    }

    pub fn change(&mut self, uri: &str, changes: Value) {
        self.count += 1;
        let document = json!({ "uri": uri, "version": self.count });
        self.notify("textDocument/didChange", json!({ "textDocument": document, "contentChanges": changes }));
    }

    pub fn close(&mut self, uri: &str) {
        self.notify("textDocument/didClose", json!({ "textDocument": { "uri": uri } }));
    }

    /// The next diagnostics for the document whose URI ends with `name`.
    pub fn diagnostics(&mut self, name: &str) -> Vec<Value> {
        let published =
            self.wait_for(|message| message["params"]["uri"].as_str().is_some_and(|uri| uri.ends_with(name)));
        published["params"]["diagnostics"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn ask_at(&mut self, what: &str, uri: &str, position: Value) -> Value {
        self.request(
            &format!("textDocument/{what}"),
            json!({ "textDocument": { "uri": uri }, "position": position }),
        )
    }

    /// Makes `marked` the text of `main.dream`, and asks about its cursor.
    #[track_caller]
    pub fn ask(&mut self, what: &str, marked: &str) -> Value {
        let uri = self.uri("main.dream");
        self.open(&uri, &marked.replace(CURSOR, ""));
        self.ask_at(what, &uri, position(marked, marked.find(CURSOR).expect("a cursor")))
    }

    #[track_caller]
    pub fn hover(&mut self, marked: &str) -> String {
        self.ask("hover", marked)["contents"]["value"].as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn labels(&mut self, marked: &str) -> Vec<String> {
        let items = self.ask("completion", marked);
        items.as_array().unwrap().iter().map(|item| item["label"].as_str().unwrap().to_owned()).collect()
    }

    /// Closes the server's input, and gives its exit status.
    pub fn finish(&mut self) -> Option<i32> {
        self.server.wait().unwrap().code()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
