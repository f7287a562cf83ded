//! What a write does to the file that was there.

use crate::support::{Output, Scratch, dreamc};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::Duration;

/// No file may grow past one block, as if the disk were full.
const FULL_DISK: &str = "trap '' XFSZ; ulimit -f 1";

/// The binary, run with `arguments` by a shell that first does `setup`.
fn after(setup: &str, scratch: &Scratch, arguments: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup}; exec \"$0\" {arguments}")]).arg(dreamc().get_program());
    shell.current_dir(scratch.path(""));
    shell
}

/// The files of a folder, hidden ones included.
fn contents(scratch: &Scratch, folder: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = scratch.path(folder).read_dir().unwrap().map(Result::unwrap);
    let files = entries.filter(|entry| entry.file_type().unwrap().is_file());
    files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect()
}

const EVERY_WRITE: &str = r#"
import system.data;
import system.image;
import system.io;
import system.plot;

async fun main(): Result<Unit, string> {
    let (noise, random) = (Array.alloc<float>(10000), Random(1u));
    for (let i in 0..noise.length) {
        noise[i] = (float)random.next_double();
    }
    let file = Safetensors();
    file.add("noise", Tensor([100, 100], noise))?;
    for (let result in [
        File.write("old", $"{noise}").await,
        File.append("old", $"{noise}").await,
        File.write_bytes("old", random.next_bytes(10000)).await,
        Npy.write("old", noise).await,
        Csv.write("old", [], [noise]).await,
        file.write("old").await,
        Png.write("old", Image(100, 100, noise)).await,
        Plot("A title").write("old").await,
    ]) {
        System.println(result.unwrap_err());
    }
}
"#;

#[test]
fn a_failed_write_leaves_the_old_file_whole() {
    let scratch = Scratch::with_main(EVERY_WRITE);
    scratch.write("old", "precious");
    let printed = Output::of(&mut after(FULL_DISK, &scratch, "run main.dream")).success();
    assert_eq!(printed.matches("cannot write `old`: File too large").count(), 8, "{printed}");
    assert_eq!(fs::read_to_string(scratch.path("old")).unwrap(), "precious");
    assert_eq!(scratch.path("").read_dir().unwrap().count(), 2, "a temporary file was left");
}

/// Shaders that store `value`. The last has far more code than the others.
fn shaders(count: usize, value: i32) -> String {
    let shader = |k| {
        let stores = if k + 1 == count { 1000 } else { 1 };
        let body: String = (0..stores).map(|at| format!("out[{at}] = {value};")).collect();
        format!("@compute(1) fun s{k}(out: GpuBuffer<int>): void {{ {body} }}\n")
    };
    format!("import system.gpu;\n{}", (0..count).map(shader).collect::<String>())
}

const BUILD: &str = "build main.dream --target spirv -o out";

#[test]
fn a_failed_build_leaves_all_of_the_old_output() {
    let scratch = Scratch::with_main(shaders(3, 1));
    Output::of(&mut after(":", &scratch, BUILD)).success();
    let old = contents(&scratch, "out");
    scratch.write("main.dream", shaders(3, 2));
    // Only the last shader's code is too large, whether a block has 512 bytes or 1024.
    assert!(old["s0.spv"].len().max(old["s0.json"].len()) < 8 * 512 && old["s2.spv"].len() > 8 * 1024);
    let said = Output::of(&mut after("trap '' XFSZ; ulimit -f 8", &scratch, BUILD)).failure();
    assert!(said.contains("cannot write `out/s2.spv`: File too large"), "{said}");
    assert!(contents(&scratch, "out") == old);
    if cfg!(target_os = "linux") {
        // Without the trap, the system kills it in the middle of that file.
        assert_eq!(Output::unchecked(&mut after("ulimit -c 0; ulimit -f 8", &scratch, BUILD)).status, -1);
        assert!(contents(&scratch, "out") == old);
    }

    fs::remove_file(scratch.path("out/s2.json")).unwrap();
    let old = contents(&scratch, "out");
    fs::create_dir(scratch.path("out/s2.json")).unwrap();
    assert!(Output::of(&mut after(":", &scratch, BUILD)).failure().contains("`out/s2.json`: it is a folder"));
    assert!(contents(&scratch, "out") == old);
}

#[test]
fn a_build_may_write_more_files_than_a_process_starts_out_able_to_open() {
    let scratch = Scratch::with_main(shaders(12, 1));
    Output::of(&mut after("ulimit -Sn 16", &scratch, BUILD)).success();
    assert_eq!(contents(&scratch, "out").len(), 24);
}

#[test]
fn every_command_that_fails_to_write_leaves_the_folder_as_it_was() {
    let scratch = Scratch::empty();
    scratch.write("untidy.dream", "fun   main(): void {}");
    scratch.write("times.json", "precious");
    let old = contents(&scratch, "");
    for arguments in ["new .", "fmt untidy.dream", "run untidy.dream --profile times.json"] {
        let said = Output::of(&mut after("trap '' XFSZ; ulimit -f 0", &scratch, arguments)).failure();
        assert!(said.contains("File too large"), "{arguments}: {said}");
        assert_eq!(contents(&scratch, ""), old, "{arguments}");
    }
}

/// Starts a program that does nothing but write, and waits until it is in the middle of that.
fn start_writing(scratch: &Scratch, setup: &str) -> Child {
    let source = r#"import system.io;
        async fun main(): Result<Unit, IoError> {
            let text = "x".repeat(1000).repeat(30000);
            for (let _ in 0..1000) {
                File.write("saved", "").await?;
                File.append("saved", text).await?;
            }
        }"#;
    scratch.write("main.dream", source);
    let mut child = after(setup, scratch, "run main.dream").spawn().unwrap();
    // Only Linux is known to show a file's length during a write.
    while !saved_bytes(scratch).is_some_and(|bytes| !is_whole(bytes) || !cfg!(target_os = "linux")) {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_micros(200));
    }
    child
}

fn saved_bytes(scratch: &Scratch) -> Option<u64> {
    fs::metadata(scratch.path("saved")).ok().map(|about| about.len())
}

fn is_whole(bytes: u64) -> bool {
    [0, 30_000_000].contains(&bytes)
}

fn send(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

#[test]
fn an_interrupted_write_leaves_a_whole_file_and_no_other() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let scratch = Scratch::empty();
        let mut child = start_writing(&scratch, ":");
        send(&child, signal);
        // Tests that run in the background, or under `nohup`, pass on that a signal is ignored.
        send(&child, Signal::SIGTERM);
        let ended_by = child.wait().unwrap().signal();
        assert!([Some(signal as i32), Some(Signal::SIGTERM as i32)].contains(&ended_by), "{ended_by:?}");
        assert_eq!(Vec::from_iter(contents(&scratch, "").keys()), ["main.dream", "saved"]);
        assert!(saved_bytes(&scratch).is_some_and(is_whole), "{:?}", saved_bytes(&scratch));
    }
}

#[test]
fn a_signal_that_was_ignored_stays_so() {
    let scratch = Scratch::empty();
    let mut child = start_writing(&scratch, "trap '' HUP");
    send(&child, Signal::SIGHUP);
    send(&child, Signal::SIGTERM);
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
}

#[test]
fn a_write_takes_the_longest_name_and_no_folders() {
    let name = "n".repeat(255);
    let scratch = Scratch::with_main(format!(
        r#"import system.io;
        async fun main(): void {{
            for (let path in ["{name}", "absent/", "absent/.", ""]) {{
                System.println(File.write(path, "new").await.is_ok());
            }}
        }}"#
    ));
    assert_eq!(scratch.dreamc(&["run", "main.dream"]).success(), "true\nfalse\nfalse\nfalse\n");
    assert_eq!(Vec::from_iter(contents(&scratch, "").keys()), ["main.dream", &name]);
}

#[test]
fn a_write_keeps_links_and_permissions() {
    let scratch = Scratch::with_main(
        r#"import system.io;
        async fun main(): Result<Unit, IoError> {
            System.println("first");
            for (let path in ["links/private", "links/dangling", "/dev/stdout"]) {
                File.write(path, "new").await?;
            }
        }"#,
    );
    scratch.write("private", "old");
    scratch.write("links/usual", "");
    fs::set_permissions(scratch.path("private"), Permissions::from_mode(0o600)).unwrap();
    symlink("../private", scratch.path("links/private")).unwrap();
    symlink("../fresh", scratch.path("links/dangling")).unwrap();
    let log = fs::File::create(scratch.path("log")).unwrap();
    Output::of(scratch.command().args(["run", "main.dream"]).stdout(log)).success();
    let texts = ["private", "fresh", "log"].map(|name| fs::read_to_string(scratch.path(name)).unwrap());
    assert_eq!(texts, ["new", "new", "first\nnew"]);
    let mode = |name: &str| fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("private"), mode("fresh")), (0o600, mode("links/usual")));
}
