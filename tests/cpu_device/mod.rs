//! The built-in device, and `--checked`.

mod checked;

use crate::support::{Output, Scratch, dream_files, for_each};

/// Each program's tests compare its shaders with plain loops on the host.
#[test]
fn shaders_agree_with_the_host() {
    for_each(dream_files("tests/cpu_device"), |source| {
        let scratch = Scratch::with_main(source);
        for threads in ["1", "5"] {
            let mut command = scratch.command();
            command.args(["test", "main.dream"]).env("RAYON_NUM_THREADS", threads);
            let report = Output::of(&mut command).success();
            assert!(report.ends_with(&format!("\n{} passed, 0 failed\n", source.matches("@test").count())));
        }
    });
}
