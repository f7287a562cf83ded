//! `dreamc test`.

use crate::support::Scratch;

const MIXED: &str = r#"import system.gpu;
import system.testing;

let runs = 10;

@compute(1)
fun spin(flag: GpuBuffer<int>): void {
    while flag[0] == 0 { flag[1] += 1; }
}

fun paths(n: int): long { return n < 2 ? 1L : paths(n - 1) + paths(n - 2); }

@test fun first() { runs += 1; System.println("from the test"); }
@test fun failing() { Assert.eq(runs, 0); }
@test fun exiting() { System.exit(0); }
@test @timeout(20) fun endless_loop() { while true {} }
@test @timeout(20) fun endless_calls() { System.println(paths(200)); }
@test @timeout(20) async fun sleeping() { Time.sleep(100000000).await; }
@test @timeout(200) async fun endless_shader() {
    let device = GpuDevice.create(GpuBackend.Cpu).await.unwrap();
    GpuShaders.spin.dispatch(device, GpuDispatch.groups(4, 1, 1), device.buffer_alloc<int>(2).unwrap()).await.unwrap();
}
@test @timeout(600000) fun in_time() { Assert.eq(paths(10), 89L); }
"#;

#[test]
fn it_goes_on_after_failures_and_timeouts() {
    let output = Scratch::with_main(MIXED).dreamc(&["test", "main.dream"]);
    insta::assert_snapshot!(format!("{}\n----\n\n{}", output.stdout.clone(), output.failure()));
}

#[test]
fn a_test_that_cannot_be_interrupted_is_left_behind() {
    let scratch = Scratch::with_main(
        "@test @timeout(20) fun waiting() { System.println(System.read_line()); }\n@test fun next() {}",
    );
    let (silent_input, _writer) = std::io::pipe().unwrap();
    let output =
        crate::support::Output::of(scratch.command().args(["test", "main.dream"]).stdin(silent_input));
    assert_eq!(output.stdout, "test waiting ... FAILED\ntest next ... ok\n1 passed, 1 failed\n");
}

#[test]
fn a_test_may_return_a_result() {
    let scratch = Scratch::with_main(
        r#"@test fun good(): Result<Unit, string> { int.parse("1")?; }
        @test async fun bad(): Result<Unit, ParseError> { int.parse("one")?; }"#,
    );
    let output = scratch.dreamc(&["test", "main.dream"]);
    assert_eq!(output.stdout, "test good ... ok\ntest bad ... FAILED\n1 passed, 1 failed\n");
    let message = output.failure();
    assert!(
        message.contains("returned an error: cannot parse `one`") && message.contains("main.dream:2"),
        "{message}"
    );
    crate::support::assert_refused("@test fun truth(): bool { return false; } // error: `Result`");
}
