//! Runs the `dreamc` binary.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use tempfile::{NamedTempFile, TempDir};

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

impl Output {
    /// Runs `command`. If a signal ends it, the status is -1.
    pub fn unchecked(command: &mut Command) -> Self {
        command.output().expect("dreamc starts").into()
    }

    /// `unchecked`, or None if `command` had to be killed after `limit`.
    pub fn within(limit: Duration, command: &mut Command) -> Option<Self> {
        // Files never fill up, as pipes that no one reads do.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let open = |file: &NamedTempFile| file.reopen().expect("a writable file");
        let mut child = command.stdout(open(&stdout)).stderr(open(&stderr)).spawn().expect("dreamc starts");
        let start = Instant::now();
        while child.try_wait().expect("a child").is_none() {
            if start.elapsed() > limit {
                let _ = child.kill().and_then(|()| child.wait());
                return None;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let [stdout, stderr] = [stdout, stderr].map(|file| std::fs::read(file).expect("a readable file"));
        Some(Self::from(std::process::Output { status: child.wait().expect("a child"), stdout, stderr }))
    }

    /// Runs `command`, which must end by itself and without a fault of ours.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output = Self::unchecked(command);
        let Self { status, stdout, stderr } = &output;
        assert_ne!(*status, -1, "dreamc died:\n{stdout}{stderr}");
        assert!(!stderr.contains("panicked at") && !stderr.contains("internal error"), "{stderr}");
        output
    }

    /// Its standard output. It must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Its standard error. It must have exited with status 1.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_eq!(self.status, 1, "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

/// The binary, with no device chosen by the environment. The variable `DREAMC` names another build.
pub fn dreamc() -> Command {
    let mut command = Command::new(std::env::var_os("DREAMC").unwrap_or(env!("CARGO_BIN_EXE_dreamc").into()));
    command.env_remove("DREAM_DEVICE");
    command
}

/// A folder that lasts as long as this value.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn empty() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    /// A folder that holds `source` as `main.dream`.
    pub fn with_main(source: impl AsRef<[u8]>) -> Self {
        let scratch = Self::empty();
        scratch.write("main.dream", source);
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().expect("a folder")).expect("a writable folder");
        std::fs::write(path, contents).expect("a writable file");
    }

    /// The binary, to be run in this folder.
    pub fn command(&self) -> Command {
        let mut command = dreamc();
        command.current_dir(self.0.path());
        command
    }

    #[track_caller]
    pub fn dreamc(&self, arguments: &[&str]) -> Output {
        Output::of(self.command().args(arguments))
    }
}

/// `dreamc run main.dream OPTIONS`, with `source` as that file.
#[track_caller]
pub fn run(source: &str, options: &[&str]) -> Output {
    Scratch::with_main(source).dreamc(&[&["run", "main.dream"], options].concat())
}
