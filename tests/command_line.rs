//! The commands' options, outputs and exit statuses.

use crate::support::{Output, Scratch, run};
use insta::assert_snapshot;
use serde_json::Value;

const SHADERS: &str = "import system.gpu;
@compute(64) fun twice(values: GpuBuffer<float>): void { values[global_id().x] *= 2.0f; }
@gpu_targets(GpuTarget.Vulkan) @compute(1) fun native(values: GpuBuffer<float>): void { values[0] = 1.0f; }
";

#[test]
fn main_gets_arguments_and_gives_the_status() {
    let source = "import system; fun main(): int { System.println(System.args.join(\"|\")); return 7; }";
    let output = run(source, &["--", "a b", "--device", "é"]);
    assert_eq!((output.status, output.stdout.as_str(), output.stderr.as_str()), (7, "a b|--device|é\n", ""));
}

#[test]
fn wrong_usage_exits_with_2() {
    let scratch = Scratch::with_main(SHADERS);
    let usages: [&[&str]; 8] = [
        &[],
        &["fly"],
        &["run"],
        &["run", "main.dream", "stray"],
        &["run", "main.dream", "--checked", "--require-gpu"],
        &["build", "main.dream", "-o", "out"],
        &["build", "main.dream", "--target", "cobol", "-o", "out"],
        &["gradcheck", "main.dream", "--at", "1"],
    ];
    for usage in usages {
        let output = scratch.dreamc(usage);
        assert_eq!((output.status, output.stdout.as_str()), (2, ""), "{usage:?}");
    }
}

#[test]
fn each_command_has_help() {
    let scratch = Scratch::empty();
    let overview = scratch.dreamc(&["--help"]).success();
    for command in "new run check build test gradcheck explain devices fmt lsp completions".split(' ') {
        assert!(overview.contains(&format!("\n  {command} ")), "{overview}");
        assert!(scratch.dreamc(&[command, "--help"]).success().contains(&format!("Usage: dreamc {command}")));
    }
}

#[test]
fn plain_sentences() {
    let scratch = Scratch::with_main(SHADERS);
    scratch.write("folder/tests.dream", "@test fun one(): void {}");
    let commands: [&[&str]; 6] = [
        &["run", "absent.dream"],
        &["run", "main.dream"],
        &["run", "folder/tests.dream"],
        &["build", "folder/tests.dream", "--target", "wgsl", "-o", "out"],
        &["build", "main.dream", "--target", "spirv", "-o", "main.dream"],
        &["gradcheck", "main.dream"],
    ];
    assert_snapshot!(commands.map(|command| scratch.dreamc(command).failure()).concat());
    assert!(scratch.dreamc(&["check", "folder"]).failure().starts_with("error: cannot read `folder`"));
}

#[test]
fn check_needs_no_main_and_is_silent() {
    let output = Scratch::with_main(SHADERS).dreamc(&["check", "main.dream"]);
    assert_eq!((output.status, output.stdout + &output.stderr), (0, String::new()));
}

#[test]
fn check_writes_json() {
    let scratch = Scratch::with_main("let a = \"é\" + missing;\nfun f() { let unused = 1; }\n");
    let output = scratch.dreamc(&["check", "main.dream", "--message-format", "json"]);
    assert_eq!((output.status, output.stderr.as_str()), (1, ""));
    let messages: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        messages.iter().map(|it| it["severity"].as_str().unwrap()).collect::<Vec<_>>(),
        ["error", "warning"]
    );
    assert_eq!(messages[0]["code"], "D0200");
    assert_eq!(messages[0]["labels"][0]["start"], serde_json::json!({ "line": 1, "column": 15 }));
}

#[test]
fn build_writes_the_shaders_of_its_target() {
    let scratch = Scratch::with_main(SHADERS);
    let files = |folder: &str| {
        let entries = scratch.path(folder).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    };
    assert_eq!(scratch.dreamc(&["build", "main.dream", "--target", "spirv", "-o", "a/b"]).success(), "");
    assert_eq!(files("a/b"), ["native.json", "native.spv", "twice.json", "twice.spv"]);
    let output = scratch.dreamc(&["build", "main.dream", "--target", "wgsl", "-o", "web"]);
    assert_eq!(output.status, 0);
    assert_eq!(files("web"), ["main.d.ts", "main.js", "twice.json", "twice.wgsl"]);
    assert_snapshot!(output.stderr);
    assert!(scratch.dreamc(&["build", "main.dream", "--emit", "ir"]).success().contains("twice"));
}

#[test]
fn build_refuses_names_that_differ_only_in_case() {
    let shader = |name: &str| format!("@compute(1) fun {name}(x: GpuBuffer<float>): void {{ x[0] = 1.0; }}");
    let scratch = Scratch::with_main(format!("import system.gpu; {} {}", shader("Paint"), shader("paint")));
    let output = scratch.dreamc(&["build", "main.dream", "--target", "spirv", "-o", "out"]);
    assert!(output.status == 1 && output.stderr.contains("`Paint.spv` and `paint.spv`"), "{output:?}");
    assert!(!scratch.path("out").exists());
}

#[test]
fn test_goes_on_after_a_file_that_does_not_compile() {
    let scratch =
        Scratch::with_main("import system.testing; @test fun sums(): void { Assert.eq(1 + 1, 2); }");
    scratch.write("broken.dream", "fun");
    assert!(scratch.dreamc(&["test", "main.dream"]).success().ends_with("1 passed, 0 failed\n"));
    let output = scratch.dreamc(&["test", "broken.dream", "absent.dream", "main.dream"]);
    assert!(output.status == 1 && output.stdout.ends_with("1 passed, 2 failed\n"), "{output:?}");
}

#[test]
fn the_option_overrides_the_variable() {
    let scratch = Scratch::with_main(format!(
        "import system; {SHADERS} async fun main(): Result<Unit, GpuError> {{
            System.println(\"\" + GpuDevice.create(GpuBackend.Auto).await?.backend);
        }}"
    ));
    let with = |variable, options: &[&str]| {
        Output::of(scratch.command().env("DREAM_DEVICE", variable).args(["run", "main.dream"]).args(options))
    };
    assert_eq!(with("cpu", &[]).success(), "Cpu\n");
    assert!(with("no such adapter", &[]).failure().contains("no such adapter"));
    assert_eq!(with("no such adapter", &["--device", "cpu"]).success(), "Cpu\n");
}

#[test]
fn devices_lists_the_built_in_one() {
    assert!(Scratch::empty().dreamc(&["devices"]).success().contains("cpu"));
}

#[test]
fn new_writes_a_fitter_that_works() {
    let scratch = Scratch::empty();
    assert!(scratch.dreamc(&["new", "my é/fit"]).success().contains("dreamc run main.dream"));
    let main = "my é/fit/main.dream";
    let output = scratch.dreamc(&["run", main, "--device", "cpu"]);
    let model = "height 2.00  decay 1.50  level 0.50";
    assert_eq!(
        (output.stdout, output.stderr),
        (format!("truth   {model}\nfitted  {model}\n"), String::new())
    );
    assert!(scratch.dreamc(&["test", main, "--device", "cpu"]).success().ends_with("1 passed, 0 failed\n"));
    assert!(scratch.dreamc(&["gradcheck", main]).success().ends_with("2 passed, 0 failed\n"));
    scratch.dreamc(&["fmt", "--check"]).success();
}

#[test]
fn new_overwrites_nothing() {
    let scratch = Scratch::with_main("mine");
    assert!(scratch.dreamc(&["new", "."]).failure().contains("exists already"));
    assert!(scratch.dreamc(&["new", "main.dream"]).failure().contains("a file is in the way"));
    assert_eq!(std::fs::read(scratch.path("main.dream")).unwrap(), b"mine");
}

#[test]
fn completions_for_each_shell() {
    let scratch = Scratch::empty();
    for shell in ["zsh", "fish", "powershell", "elvish", "bash"] {
        let script = scratch.dreamc(&["completions", shell]).success();
        assert!(script.contains("gradcheck") && script.contains("require-gpu"), "{shell}");
        scratch.write("script", script);
    }
    if cfg!(target_os = "linux") {
        let press_tab = "source ./script; COMP_WORDS=(dreamc fmt --ch); COMP_CWORD=2; _dreamc dreamc --ch fmt; echo $COMPREPLY";
        let mut bash = std::process::Command::new("bash");
        assert_eq!(
            Output::of(bash.current_dir(scratch.path("")).args(["-c", press_tab])).success(),
            "--check\n"
        );
    }
}

/// util-linux's `script` gives a command a terminal.
#[cfg(target_os = "linux")]
#[test]
fn colour_only_on_a_terminal() {
    let scratch = Scratch::with_main("let x = ;");
    scratch.write("panics.dream", "fun main() { System.panic(\"no\"); }");
    let is_coloured = |arguments: &str, no_color: &str| {
        let mut script = std::process::Command::new("script");
        script.args(["-qc", &format!("\"$DREAMC\" {arguments}"), "/dev/null"]).current_dir(scratch.path(""));
        script.env("DREAMC", scratch.command().get_program()).env("TERM", "xterm").env("NO_COLOR", no_color);
        let shown = Output::of(&mut script).stdout;
        assert!(shown.contains("error") || shown.contains("panic"), "{shown}");
        shown.contains('\x1b')
    };
    for arguments in ["check main.dream", "fmt main.dream", "run panics.dream", "--no-such-option"] {
        let piped = format!("{arguments} 2>&1 | cat");
        let coloured = [is_coloured(arguments, ""), is_coloured(arguments, "1"), is_coloured(&piped, "")];
        assert_eq!(coloured, [true, false, false], "{arguments}");
    }
}
