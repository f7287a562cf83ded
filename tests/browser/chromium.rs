//! Runs a script in headless Chromium, on a page that is served from 127.0.0.1.

use crate::support::{Scratch, leave_out};
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(600);

const FLAGS: [&str; 11] = [
    "--headless",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu-watchdog",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

const PAGE: &str = r#"<!doctype html><script type="module">
const outcome = await import("./test.js").then((test) => test.default()).then(
  (value) => ({ value }),
  (error) => ({ error: `${error.stack ?? error}` }),
);
fetch("outcome", { method: "POST", body: JSON.stringify(outcome) });
</script>"#;

pub struct Chromium(String);

impl Chromium {
    /// The one that the variable `CHROMIUM` names, or else one on the path. Without any, `what` is left out.
    pub fn find(what: &str) -> Option<Self> {
        let names = ["chromium", "chromium-browser", "google-chrome"].map(String::from);
        let mut programs = std::env::var("CHROMIUM").into_iter().chain(names);
        let found = programs.find(|program| Command::new(program).arg("--version").output().is_ok());
        if found.is_none() {
            leave_out(what, "webgpu", "Chromium is not installed\n");
        }
        found.map(Self)
    }

    /// What the default export of `script` returns. It may import and fetch the files of `site`.
    pub fn evaluate(&self, site: &Scratch, script: &str) -> Value {
        site.write("test.js", script);
        site.write("test.html", PAGE);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, root) = (listener.local_addr().unwrap(), site.path(""));
        let (sender, outcomes) = mpsc::channel();
        std::thread::spawn(move || serve(&listener, &root, &sender));

        let profile = Scratch::empty();
        let mut command = Command::new(&self.0);
        command.args(FLAGS).arg(format!("--user-data-dir={}", profile.path("").display()));
        // Chromium has no sandbox for root, and will not start unless told so.
        command.args(is_root().then_some("--no-sandbox")).arg(format!("http://{address}/test.html"));
        // It brings its own Vulkan, which the tests' search paths would shadow.
        command.env_remove("LD_LIBRARY_PATH").env_remove("VK_DRIVER_FILES");
        let log = std::fs::File::create(profile.path("log")).unwrap();
        let mut browser = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let outcome = (0..PATIENCE.as_secs())
            .take_while(|_| browser.try_wait().is_ok_and(|status| status.is_none()))
            .find_map(|_| outcomes.recv_timeout(Duration::from_secs(1)).ok());
        let _ = browser.kill();
        browser.wait().unwrap();

        let said = || std::fs::read_to_string(profile.path("log")).unwrap_or_default();
        let outcome = outcome.unwrap_or_else(|| panic!("the page did not finish:\n{}", said()));
        let mut outcome: Value = serde_json::from_slice(&outcome).unwrap();
        assert!(outcome["error"].is_null(), "{}", outcome["error"].as_str().unwrap());
        outcome["value"].take()
    }
}

fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout.trim_ascii() == b"0")
}

/// A thread for each connection, since a browser opens some that it never uses.
fn serve(listener: &TcpListener, root: &Path, outcomes: &Sender<Vec<u8>>) {
    for stream in listener.incoming().flatten() {
        let (root, outcomes) = (root.to_owned(), outcomes.clone());
        std::thread::spawn(move || answer(stream, root, &outcomes));
    }
}

fn answer(mut stream: TcpStream, root: PathBuf, outcomes: &Sender<Vec<u8>>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first()?.split(' ').nth(1)?;
    if path == "/outcome" {
        let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok())?;
        let mut body = vec![0; length];
        reader.read_exact(&mut body).ok()?;
        return outcomes.send(body).ok();
    }
    let file = path.split('/').filter(|&part| part != "..").fold(root, |file, part| file.join(part));
    let (status, body) = std::fs::read(file).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let kind = if path.ends_with(".js") { "text/javascript" } else { "text/html" };
    let head = format!("Content-Type: {kind}\r\nContent-Length: {}\r\nConnection: close", body.len());
    write!(stream, "HTTP/1.1 {status}\r\n{head}\r\n\r\n").and_then(|()| stream.write_all(&body)).ok()
}
