//! The progress bar, which shows on a terminal only.

use crate::support::{Output, Scratch, dreamc};
use std::process::Command;

const PROGRAM: &str = include_str!("progress.dream");

const PRINTED: &str = "step 0\nstep 1\nstep 2\ndone None\n";

#[test]
fn no_bar_reaches_a_pipe() {
    let output = Scratch::with_main(PROGRAM).dreamc(&["run", "main.dream"]);
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), (PRINTED, ""));
}

#[test]
fn a_bar_gives_way_to_text_and_is_erased() {
    let scratch = Scratch::with_main(PROGRAM);
    // `script`, of util-linux, gives the command a terminal.
    let mut script = Command::new("script");
    script.args(["-qec", "\"$DREAMC\" run main.dream", "/dev/null"]).current_dir(scratch.path(""));
    let sent = Output::of(script.env("DREAMC", dreamc().get_program()).env("TERM", "xterm")).success();
    for part in ["training [", "] 1/3", "loss 2", "] 7/10", "] 0/5"] {
        assert!(sent.contains(part), "no `{part}` in {sent:?}");
    }
    let left_on_screen = sent.split("\r\n").map(|line| line.rsplit("\r\x1b[2K").next().unwrap());
    assert_eq!(Vec::from_iter(left_on_screen).join("\n"), PRINTED, "{sent:?}");
}
