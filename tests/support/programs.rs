//! Programs that state their own output.

use super::{Output, Scratch, devices, devices_for_long_loops};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

/// A path from the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn dream_files(folder: &str) -> Vec<(String, String)> {
    files_in(folder, "dream")
}

/// The name and text of each file with the extension `wanted` in a folder of the repository. There must be some.
pub fn files_in(folder: &str, wanted: &str) -> Vec<(String, String)> {
    let paths = repository(folder).read_dir().expect("the folder exists").map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == wanted))
        .map(|path| {
            let name = path.file_stem().unwrap().to_string_lossy().into_owned();
            (name, std::fs::read_to_string(path).expect("the file is text"))
        })
        .collect();
    assert!(!files.is_empty(), "no programs in {folder}");
    files.sort();
    files
}

/// Runs `test` on the text of each case, going on after a failure, and names those that failed.
#[track_caller]
pub fn for_each(cases: impl IntoIterator<Item = (String, String)>, test: impl Fn(&str)) {
    let fails = |(name, text): &(String, String)| {
        let failed = catch_unwind(AssertUnwindSafe(|| test(text))).is_err();
        if failed {
            eprintln!("that was {name}\n");
        }
        failed
    };
    let failed: Vec<String> = cases.into_iter().filter(fails).map(|(name, _)| name).collect();
    assert!(failed.is_empty(), "failed: {}", failed.join(", "));
}

/// The rest of each line that starts with `// NAME`.
pub fn directives<'a>(source: &'a str, name: &str) -> Vec<&'a str> {
    let rest = |line: &'a str| {
        let rest = line.trim_start().strip_prefix("// ")?.strip_prefix(name)?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix(' ') }
    };
    source.lines().filter_map(rest).collect()
}

fn same_word(expected: &str, printed: &str) -> bool {
    let is_decimal = expected.contains('.') && !expected.contains('e');
    match (expected.parse::<f64>(), printed.parse::<f64>()) {
        (Ok(expected), Ok(printed)) if is_decimal => {
            (expected - printed).abs() <= 2e-3 * expected.abs().max(1.0)
        }
        _ => expected == printed,
    }
}

fn same_line(expected: &str, printed: &str) -> bool {
    expected.split(' ').count() == printed.split(' ').count()
        && expected.split(' ').zip(printed.split(' ')).all(|(expected, printed)| same_word(expected, printed))
}

/// Runs `source` on one device, and compares what it prints with its `// prints:` lines.
#[track_caller]
pub fn assert_prints(source: &str, device: &str) {
    assert_prints_with(source, device, &[]);
}

/// `assert_prints`, with some environment variables set.
#[track_caller]
pub fn assert_prints_with(source: &str, device: &str, variables: &[(&str, &str)]) {
    let flags = directives(source, "flags:").into_iter().flat_map(str::split_whitespace);
    let scratch = Scratch::with_main(source);
    let mut command = scratch.command();
    command.args(["run", "main.dream", "--device", device]).args(flags).envs(variables.iter().copied());
    let output = Output::of(&mut command);
    assert_eq!(output.status, 0, "on {device}:\n{}{}", output.stdout, output.stderr);
    let expected = directives(source, "prints:");
    let printed: Vec<_> = output.stdout.lines().collect();
    for (line, (expected, printed)) in (1..).zip(expected.iter().zip(&printed)) {
        assert!(
            same_line(expected, printed),
            "on {device}, line {line}: printed `{printed}`, expected `{expected}`"
        );
    }
    assert_eq!(printed.len(), expected.len(), "on {device}, the number of lines in:\n{}", output.stdout);
}

/// `assert_prints` on every device at hand; but once only if the program opens no device.
#[track_caller]
pub fn assert_prints_everywhere(source: &str) {
    if !source.contains("GpuDevice") {
        return assert_prints(source, "cpu");
    }
    let only = directives(source, "only:");
    let has_long_loops = !directives(source, "long loops").is_empty();
    for device in if has_long_loops { devices_for_long_loops() } else { devices() } {
        if only.iter().all(|list| list.split(' ').any(|name| name == *device)) {
            assert_prints(source, device);
        }
    }
}
