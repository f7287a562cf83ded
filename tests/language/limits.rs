//! Programs that are very large, or that would grow without end.

use crate::support::{Scratch, run};
use insta::assert_snapshot;

/// The one error that `source` gets.
#[track_caller]
fn refusal(source: &str) -> String {
    let stderr = Scratch::with_main(source).dreamc(&["check", "main.dream"]).failure();
    assert_eq!(stderr.matches("error[").count(), 1, "{stderr}");
    stderr
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|k| line(k) + "\n").collect()
}

#[test]
fn a_file_of_50000_lines() {
    let function = |k| {
        format!(
            "fun f{k}(x: int): int {{\n    let y = x + {k};\n    if y < 0 {{ return 0; }}\n    return y;\n}}"
        )
    };
    let source = lines(10_000, function) + "fun main(): void { System.println(f9999(f1(1))); }";
    assert_eq!(run(&source, &[]).success(), "10001\n");
}

#[test]
fn an_enum_and_a_switch_of_2000_variants() {
    let (variants, arms) =
        (lines(2000, |k| format!("V{k},")), lines(2000, |k| format!("V{k} => {},", 3 * k)));
    let source = format!(
        "enum E {{ {variants} }} fun f(e: E): int {{ return switch (e) {{ {arms} }}; }}
        fun main(): void {{ System.println(f((E)(System.args.length + 1500))); }}"
    );
    assert_eq!(run(&source, &[]).success(), "4500\n");
}

#[test]
fn endless_instantiation() {
    assert_snapshot!(refusal(
        "fun count<const N: int>(): int { return count<N + 1>(); }\nfun main(): int { return count<0>(); }"
    ));
    let growing =
        "fun grow<T>(x: T): void {\n    grow([x]);\n    grow(Some(x));\n}\nfun main(): void { grow(1); }";
    assert!(refusal(growing).contains("more than 64 deep"));
    let nested = "struct Nest<T> { a: Nest<T[]>; b: Nest<(T, int)>; }\nfun f(x: Nest<int>): void {}";
    assert!(refusal(nested).contains("more than 64 deep"));
}

#[test]
fn instances_that_double() {
    let level = |k| format!("fun f{k}<const N: int>(): void {{ f{0}<2 * N>(); f{0}<2 * N + 1>(); }}", k + 1);
    assert_snapshot!(refusal(
        &(lines(30, level) + "fun f30<const N: int>(): void {}\nfun main(): void { f0<0>(); }")
    ));
}

#[test]
fn values_that_are_too_large() {
    assert_snapshot!(refusal("fun f(cells: [[float; 100000]; 100000]): void {}"));
    let doubling = lines(40, |k| format!("struct S{}(a: S{k}, b: S{k});", k + 1));
    assert_snapshot!(refusal(&format!("struct S0 {{}}\n{doubling}")));
    assert_snapshot!(refusal(
        "import system.gpu;\n@compute(1)\nfun f(): void { workgroup_array<GpuVec4>(2000000000); }"
    ));
}

#[test]
fn long_chains_of_declarations() {
    assert_snapshot!(refusal(&(lines(5000, |k| format!("const C{k} = C{};", k + 1)) + "const C5000 = 1;")));
    assert_snapshot!(refusal(
        &(lines(5000, |k| format!("struct S{k}(next: S{});", k + 1)) + "struct S5000(x: int);")
    ));
    let in_order = lines(5000, |k| format!("const C{} = C{k} + 1;", k + 1));
    assert_eq!(
        run(&format!("const C0 = 0;\n{in_order}fun main(): void {{ System.println(C5000); }}"), &[])
            .success(),
        "5000\n"
    );
}

#[test]
fn a_switch_with_too_many_combinations() {
    const FLAGS: usize = 24;
    let arm = |flag: usize, value: bool, last: bool| {
        let part = |k| if k == flag { value.to_string() } else { "_".into() };
        format!("({}, {last}) => 1,\n", (0..FLAGS).map(part).collect::<Vec<_>>().join(", "))
    };
    let arms: String = (0..FLAGS).map(|flag| arm(flag, true, true) + &arm(flag, false, false)).collect();
    let rest = arm(FLAGS, true, true) + &arm(FLAGS, true, false);
    let flags = ["bool"; FLAGS + 1].join(", ");
    assert_snapshot!(refusal(&format!(
        "fun f(flags: ({flags})): int {{\nreturn switch (flags) {{\n{arms}{rest}}};\n}}"
    )));
}
