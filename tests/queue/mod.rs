//! Work that is enqueued without waiting, slices, the pool, and grids from buffers.

mod scripted;

use crate::support::{Scratch, assert_prints_everywhere, devices, dream_files, for_each, run};

#[test]
fn programs_give_the_same_results_everywhere() {
    for_each(dream_files("tests/queue/programs"), assert_prints_everywhere);
}

const CHECK: &str = "import system.gpu; import system.testing;
@compute(1) fun check(xs: GpuBuffer<int>): void { Assert.eq(xs[0], 0); }
";

/// Enqueues a dispatch whose assertion is false, between two where it holds.
const ENQUEUE: &str = "let device = GpuDevice.create(GpuBackend.Auto).await?;
    let xs = device.buffer_from([0, 7])?;
    for (let k in [0, 1, 0]) { GpuShaders.check.enqueue(device, GpuDispatch.threads_1d(1), xs.slice(k, 1))?; }
    System.println(\"enqueued\");";

const MESSAGE: &str = "`7` is not equal to `0`, in thread (0, 0, 0) of shader `check`";

#[test]
fn a_false_assertion_stops_the_program_at_the_next_wait_or_at_its_end() {
    for (rest, printed) in [
        ("device.wait().await?; System.println(1);", ""),
        ("xs.read().await?; System.println(1);", ""),
        ("device.submit(device.command_encoder().finish()).await?; System.println(1);", ""),
        ("xs.read_at(5, 1).await.unwrap_err(); xs.destroy(); System.println(1);", "1\n"),
        ("System.exit(0);", ""),
    ] {
        let source = format!("{CHECK} async fun main(): Result<Unit, GpuError> {{ {ENQUEUE} {rest} }}");
        for device in devices() {
            let output = run(&source, &["--device", device]);
            assert_eq!(output.stdout, format!("enqueued\n{printed}"), "{rest} on {device}");
            assert!(output.failure().contains(MESSAGE), "{rest} on {device}");
        }
    }
}

#[test]
fn a_test_answers_for_the_work_that_it_leaves_enqueued() {
    let scratch = Scratch::with_main(format!(
        "{CHECK} @test async fun first(): Result<Unit, GpuError> {{ {ENQUEUE} }} @test fun second(): void {{}}"
    ));
    let output = scratch.dreamc(&["test", "main.dream", "--device", "cpu"]);
    assert!(output.stdout.contains("test first ... FAILED\ntest second ... ok"), "{output:?}");
    assert!(output.failure().contains(MESSAGE));
}

#[test]
fn a_slice_that_is_not_inside_its_buffer_is_a_panic() {
    let source = "import system.gpu; async fun main(): Result<Unit, GpuError> {
        GpuDevice.create(GpuBackend.Cpu).await?.buffer_alloc<int>(9)?.slice(2, 4).slice(3, 2);
    }";
    assert!(run(source, &[]).failure().contains("2 elements at offset 3 do not fit a buffer of 4"));
}

#[test]
fn enqueued_steps_of_an_optimizer_are_watched_and_its_slices_may_not_overlap() {
    let source = "import system.gpu; import system.gpu.nn; async fun main(): Result<Unit, GpuError> {
        let device = GpuDevice.create(GpuBackend.Cpu).await?;
        let (values, optimizer) = (device.buffer_alloc<float>(4)?, GpuOptimizer.sgd(device, 0.1f)?);
        let gradients = optimizer.add(values.slice(0, 2))?;
        optimizer.add(values.slice(2, 2))?;
        System.println(optimizer.add(values.slice(1, 2)).is_ok());
        let encoder = device.command_encoder();
        optimizer.step(encoder)?;
        let step = encoder.finish();
        for (let _ in 0..100) {
            gradients.write([GpuMath.sqrt(-1.0f); 2])?;
            device.enqueue(step)?;
        }
        System.println(device.wait().await.unwrap_err().message());
    }";
    let printed = run(source, &[]).success();
    assert!(printed.starts_with("false\nan optimizer skipped 100 of its 100 steps"), "{printed}");
}
