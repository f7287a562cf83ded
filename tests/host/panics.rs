//! How a program ends when something goes wrong.

use crate::support::{Scratch, run};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

/// Each line marked with a message panics there with it.
const FAULTS: &str = r#"
import system.collections;
import system.testing;

class Node { public next: Node; public value: int; }
struct Hook { public call: fun(int): int; }

fun opaque(n: int): int { return n + System.args.length; }
fun descend(n: int): int {
    return descend(n + 1) + opaque(n); // stack overflow
}
fun wide(n: int): int {
    let cells: [int; 60000] = [n; 60000];
    cells[opaque(3)] = 1;
    return wide(cells[opaque(5)] + 1) + cells[opaque(7)]; // stack overflow
}
fun by_ratio(a: int, b: int): int {
    return a / b; // division by zero
}

@test fun array() { System.println([1, 2, 3][opaque(3)]); } // index 3 is out of range for length 3
@test fun unused() { let _ = [1][opaque(-1)]; } // index -1 is out of range for length 1
@test fun fixed() { let a: [int; 2] = [0; 2]; a[opaque(2)] = 1; } // index 2 is out of range for length 2
@test fun text() { System.println("ab"[opaque(2)]); } // index 2 is out of range for length 2
@test fun remainder() { System.println(1L % (long)opaque(0)); } // division by zero
@test fun negative() { System.println(Array.alloc<int>(opaque(-5)).length); } // cannot have length -5
@test fun unset() { System.println(Node().next.value); } // never set
@test fun unset_function() { let call = Hook().call; System.println(call(1)); } // never set
@test fun none() { System.println("a".index_of("b").unwrap()); } // `unwrap` on `None`
@test fun error() { System.println(int.parse("x").unwrap()); } // cannot parse `x`
@test fun list() { List([1, 2]).insert(opaque(3), 0); } // index 3 is out of range for length 2
@test fun slice() { System.println(List([1, 2]).slice(1, opaque(3))); } // slice 1..3 is out of range
@test fun substring() { System.println("abc".substring(opaque(2), 1)); } // substring 2..1 is out of range
@test fun repeated() { System.println("abc".repeat(opaque(1000000000))); } // cannot have length 3000000000
@test fun long_range() { for (let _ in opaque(-2)..0x7FFFFFFF) {} } // more steps than an `int` can count
@test fun late_index() { let a = [0; 40]; for (let i in 0..opaque(50)) { a[i + 1] = i; } } // index 40 is out of range for length 40
@test fun early_index() { let a = [0; 40]; for (let i in 0..opaque(30)) { a[20 - i] = i; } } // index -1 is out of range for length 40
@test fun wrapped_index() { let (a, far) = ([0; 40], opaque(1 << 28)); for (let i in 0..opaque(17)) { a[i * far] = i; } } // index 268435456 is out
@test fun past_list() { let a = List([0; 20]); a.push(1); for (let i in 0..opaque(30)) { a[i] += i; } } // index 21 is out of range for length 21
@test fun unset_in_loop() { let (a, n) = ([0; 40], Node().next); for (let i in 0..40) { a[i] = a[n.value + i]; } } // never set
@test fun recursion() { System.println(descend(0)); }
@test fun large_frames() { System.println(wide(0)); }
@test fun callback() { List([0, 0, 0]).sort_by(by_ratio); }
"#;

#[test]
fn each_fault_names_its_cause_and_the_users_line() {
    let output = Scratch::with_main(FAULTS).dreamc(&["test", "main.dream"]);
    let marks: Vec<_> = (1..)
        .zip(FAULTS.lines())
        .filter_map(|(line, text)| Some((line, text.split_once(" // ")?.1)))
        .collect();
    assert!(output.stdout.ends_with(&format!("0 passed, {} failed\n", marks.len())), "{output:#?}");
    let errors = output.failure();
    for (line, message) in marks {
        let is_met = |report: &str| {
            report.lines().next().unwrap_or_default().contains(message)
                && report.contains(&format!("main.dream:{line}:"))
        };
        assert!(errors.split("error[").any(is_met), "wanted `{message}` at line {line} in:\n{errors}");
    }
}

#[test]
fn a_panic_follows_the_output_and_exits_with_one() {
    let source = "fun main() {\n    System.print(\"so far\");\n    System.panic(\"out of cheese\");\n}\n";
    let output = run(source, &[]);
    assert_eq!(output.stdout, "so far");
    insta::assert_snapshot!(output.failure());
}

#[test]
fn deep_recursion_has_room() {
    let source = "
        fun depth(n: int): long { return n == 0 ? 0L : depth(n - 1) + (long)n; }
        fun main() { System.println(depth(1000000)); }";
    assert_eq!(run(source, &[]).success(), "500000500000\n");
}

#[test]
fn a_frame_larger_than_the_stacks_reserve_still_overflows_cleanly() {
    let arrays: String =
        (0..12).map(|k| format!("let a{k}: [long; 262144] = [1L; 262144]; a{k}[n] = 2L; ")).collect();
    let terms: String = (0..12).map(|k| format!(" + a{k}[n + 1]")).collect();
    let source =
        format!("fun huge(n: int): long {{ {arrays} return huge(n + 1){terms}; }} fun main() {{ huge(0); }}");
    assert!(run(&source, &[]).failure().contains("panic: stack overflow"));
}

/// Reads one line of the program's output, and then closes the pipe and the program's input.
fn after_one_line(scratch: &Scratch) -> (Option<i32>, String) {
    let mut command = scratch.command();
    command.args(["run", "main.dream"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "yes");
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn printing_on_into_a_closed_pipe_is_a_failure() {
    let scratch = Scratch::with_main("fun main() { while true { System.println(\"yes\"); } }");
    let said = "error: standard output was closed, so the program stopped before its end\n";
    assert_eq!(after_one_line(&scratch), (Some(141), said.into()));
}

#[test]
fn a_closed_pipe_does_not_keep_a_program_from_saving() {
    let scratch = Scratch::with_main(
        r#"import system.io;
        async fun main(): Result<Unit, IoError> {
            System.println("yes");
            System.println(System.read_line());
            File.write("result.txt", "done").await?;
        }"#,
    );
    assert_eq!(after_one_line(&scratch), (Some(0), String::new()));
    assert_eq!(std::fs::read(scratch.path("result.txt")).unwrap(), b"done");
}

#[test]
fn only_a_code_of_zero_is_a_success() {
    for (code, status) in [(0, 0), (3, 3), (256, 255), (-512, 255), (i32::MIN, 255)] {
        for source in [
            format!("fun main() {{ System.exit({code}); }}"),
            format!("fun main(): int {{ return {code}; }}"),
            format!("async fun main(): int {{ return {code}; }}"),
        ] {
            assert_eq!(run(&source, &[]).status, status, "{source}");
        }
    }
}

#[test]
fn output_reaches_a_pipe_while_the_program_computes() {
    let scratch = Scratch::with_main("fun main() { System.println(\"started\"); while true {} }");
    let mut child = scratch.command().args(["run", "main.dream"]).stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(first.unwrap().unwrap(), "started");
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_is_an_error() {
    let scratch = Scratch::with_main("fun main() { System.println(1); }");
    let full = std::fs::File::create("/dev/full").unwrap();
    let errors =
        crate::support::Output::of(scratch.command().args(["run", "main.dream"]).stdout(full)).failure();
    assert!(errors.contains("cannot write to standard output"), "{errors}");
}
