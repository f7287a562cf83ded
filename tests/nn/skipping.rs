//! Training that keeps skipping its steps, and what an optimizer cannot train.

use crate::support::{Output, assert_refused, devices, run};

const AWAITED: &str = "adam.step().await?;";
const RECORDED: &str = "device.submit(_recorded).await?;";

/// Takes `steps` steps by `stepping`, with `bad` as a gradient in those for which `is_bad` holds.
fn train(device: &str, steps: u32, is_bad: &str, bad: &str, stepping: &str, ending: &str) -> Output {
    let source = format!(
        "import system.gpu;
        import system.gpu.nn;
        async fun main(): Result<Unit, GpuError> {{
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let (adam, encoder) = (GpuOptimizer.adam(device)?, device.command_encoder());
            let (scales, layer) = (device.buffer_alloc<float>(2)?, device.upload_mlp([1.0f], [0.0f], 1, 1)?);
            adam.add(scales)?;
            let slopes = adam.add(layer)?;
            adam.step(encoder)?;
            let _recorded = encoder.finish();
            for (let step in 0..{steps}) {{
                slopes.biases.write([{is_bad} ? {bad} : 1.0f])?;
                {stepping}
            }}
            System.println(\"trained\");
            {ending}
        }}"
    );
    run(&source, &["--device", device])
}

const NAN: &str = "0.0f / 0.0f";

#[test]
fn a_long_run_stops_and_names_the_buffer() {
    for device in devices() {
        for stepping in [AWAITED, RECORDED] {
            let output = train(device, 1000, "true", NAN, stepping, "");
            assert_eq!(
                (output.status, &*output.stdout, output.stderr.lines().count()),
                (1, "", 1),
                "{output:?}"
            );
            let expected = "skipped 32 of its 32 steps, the last because the gradient of the biases in \
                `adam.add(layer)` at main.dream:8 held a NaN; the likely cause is a NaN in the data";
            assert!(output.stderr.contains(expected), "{output:?}");
        }
    }
}

#[test]
fn every_way_to_keep_skipping_fails() {
    for (steps, is_bad, bad, ending, expected) in [
        (1, "true", NAN, "", "1 of its 1 steps"),
        (5, "true", "1e25f", "System.exit(0);", "too large for Adam"),
        (5, "true", "1.0f / 0.0f", "adam.skipped().await?;", "an infinity"),
        (15, "step % 5 == 0", NAN, "", "3 of its 15 steps"),
        (500, "step % 20 == 0", NAN, "", "25 of its 500 steps"),
        (500, "step % 100 == 7", NAN, "", "5 of its 500 steps"),
        (5000, "step % 5 == 0", NAN, "", "32 of its 160 steps"),
        (500, "step % 5 == 0", NAN, "if System.args.length > 0 { adam.skipped().await?; }", "100 of its 500"),
        (100, "step > 90", NAN, "", "diverged"),
        (1000, "step % 2 == 0", NAN, "adam.skipped().await?;", "48 of its 96 steps"),
    ] {
        let said = train("cpu", steps, is_bad, bad, RECORDED, ending).failure();
        assert!(said.contains(expected), "{is_bad}: {said}");
    }
}

#[test]
fn skips_that_are_rare_or_counted_are_no_error() {
    for (steps, is_bad, ending) in [
        (2, "step == 1", ""),
        (20, "step % 10 == 5", ""),
        (1000, "step % 250 == 9", ""),
        (500, "step % 5 == 0", "adam.skipped().await?;"),
        (8, "step < 5", "adam.skipped().await?;"),
    ] {
        assert_eq!(train("cpu", steps, is_bad, NAN, AWAITED, ending).success(), "trained\n", "{is_bad}");
    }
}

#[test]
fn what_cannot_be_trained_or_viewed_is_a_compile_error() {
    for call in [
        "adam.add(device.buffer_alloc<int>(1)?)?",
        "adam.add(device.buffer_alloc<double>(1)?)?",
        "adam.add(device.buffer_alloc<(float, float16)>(1)?)?",
        "device.buffer_alloc<(float, int)>(1)?.as_floats()",
    ] {
        assert_refused(&format!(
            "import system.gpu;
            import system.gpu.nn;
            async fun run(device: GpuDevice, adam: GpuOptimizer): Result<Unit, GpuError> {{
                {call}; // error: needs
                return Ok(Unit());
            }}"
        ));
    }
}
