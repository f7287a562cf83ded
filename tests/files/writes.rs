//! What a write does to the file that was there.

use crate::support::{Output, Scratch, dreamc};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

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
    // No file may grow past one block, as if the disk were full.
    let mut shell = Command::new("sh");
    shell.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$0\" run main.dream"]).arg(dreamc().get_program());
    let printed = Output::of(shell.current_dir(scratch.path(""))).success();
    assert_eq!(printed.matches("cannot write `old`: File too large").count(), 8, "{printed}");
    assert_eq!(fs::read_to_string(scratch.path("old")).unwrap(), "precious");
    assert_eq!(scratch.path("").read_dir().unwrap().count(), 2, "a temporary file was left");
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
