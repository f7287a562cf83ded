//! Programs of several files.

use crate::support::Scratch;
use insta::assert_snapshot;

const SHAPES: &str = r#"module geometry;
public struct Square(side: int) {
    public fun area(): int { return times(this.side, this.side); }
    internal fun secret(): int { return 7; }
}
public let created = note("shapes");
public fun name(): string { return "shapes"; }
public fun note(text: string): int { System.print(text + " "); return 1; }
internal fun times(a: int, b: int): int { return a * b; }
fun hidden(): int { return 1; }
"#;

const SOLIDS: &str = r#"module geometry;
import shapes;
public fun volume(square: Square): int { return times(square.area(), square.side) + square.secret() + hidden(); }
fun hidden(): int { return 100; }
"#;

fn project(main: &str) -> Scratch {
    let scratch = Scratch::with_main(main);
    scratch.write("geometry/shapes.dream", SHAPES);
    scratch.write("geometry/solids.dream", SOLIDS);
    scratch.write("colours.dream", "public fun name(): string { return \"colours\"; }\npublic const RED = 1;\npublic struct Square(shade: int);");
    scratch
}

#[test]
fn names_reach_as_far_as_their_visibility() {
    let main = r#"
        import geometry.shapes;
        import geometry.solids;
        import colours.name as colour_name;
        import geometry.Square as Tile;
        let mine = note("main");
        struct Random(seed: int);
        fun hidden(): int { return -1; }
        fun main(): void {
            System.println($"{volume(Tile(2))} {name()} {colour_name()} {hidden()} {created + mine} {Random(5).seed}");
        }"#;
    assert_eq!(
        project(main).dreamc(&["run", "main.dream"]).success(),
        "shapes main 115 shapes colours -1 2 5\n"
    );
}

#[test]
fn hidden_and_ambiguous_names() {
    let main = "import geometry.shapes;
import colours;
fun f(square: Square): void {}
fun main(): void {
    hidden();
    times(1, 2);
    string_concat(\"a\", \"b\");
}
";
    assert_snapshot!(project(main).dreamc(&["check", "main.dream"]).failure().replace('\\', "/"));
}

#[test]
fn an_alias_of_what_is_missing_or_hidden() {
    for (item, word) in [("absent", "has no `absent`"), ("hidden", "private to its file")] {
        let main = format!("import geometry.shapes.{item} as other;\nfun main(): void {{ other(); }}");
        let stderr = project(&main).dreamc(&["check", "main.dream"]).failure();
        assert!(stderr.contains(word) && stderr.matches("error[").count() == 1, "{stderr}");
    }
}

#[test]
fn a_shader_of_another_file() {
    let scratch = Scratch::with_main(
        "import system.gpu;
        import kernels;
        async fun main(): Result<Unit, GpuError> {
            let device = GpuDevice.create(GpuBackend.Cpu).await?;
            let out = device.buffer_alloc<int>(1)?;
            GpuShaders.answer.dispatch(device, GpuDispatch.threads_1d(1), out).await?;
            System.println(out.read().await?[0] + \" \" + GpuShaders.backends()[0]);
        }",
    );
    let kernels = "@gpu_targets(GpuTarget.Metal) module kernels;
        import system.gpu;
        @compute(1) public fun answer(out: GpuBuffer<int>): void { out[0] = 42; }";
    scratch.write("kernels.dream", kernels);
    assert_eq!(scratch.dreamc(&["run", "main.dream"]).success(), "42 Metal\n");
}

#[test]
fn the_result_of_main_is_the_exit_status() {
    let outcome = |main: &str| {
        let output = Scratch::with_main(main).dreamc(&["run", "main.dream"]);
        (output.status, output.stderr)
    };
    assert_eq!(outcome("fun main(): int { return 7; }"), (7, String::new()));
    assert_eq!(outcome("async fun main(): Result<int, string> { return Ok(7); }"), (0, String::new()));
    assert_eq!(outcome("fun main(): Result<Unit, int> { return Err(7); }"), (1, "Error: 7\n".into()));
    let (status, stderr) =
        outcome("enum E { A, B }\nfun main(): int { return switch ((E)5) { A => 2, B => 3 }; }");
    assert!(status == 1 && stderr.contains("none of its enum's variants"), "{stderr}");
}
