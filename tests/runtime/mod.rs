//! Chained passes, exact mode, choosing a device in a program, and faults.

mod assertions;
mod races;

use crate::support::{Output, Scratch, assert_prints, assert_prints_everywhere, devices, gpu_devices, run};

const TRAINING: &str = include_str!("training.dream");

#[test]
fn encoders_clear_buffers_and_refresh_layers() {
    let source = include_str!("encoders.dream");
    assert_prints_everywhere(source);
    assert_prints(&format!("{source}// flags: --checked\n"), "cpu");
}

/// What a program prints in exact mode, which must be the same on one core and on three.
fn repeated(source: &str, device: &str) -> String {
    let scratch = Scratch::with_main(source);
    let [first, second] = ["1", "3"].map(|threads| {
        let mut command = scratch.command();
        command.args(["run", "main.dream", "--exact", "--device", device]);
        Output::of(command.env("RAYON_NUM_THREADS", threads).env("LP_NUM_THREADS", threads)).success()
    });
    assert_eq!(first, second, "on {device}");
    first
}

#[test]
fn a_whole_training_run_repeats_to_the_bit_on_any_number_of_threads() {
    for device in devices() {
        let printed = repeated(TRAINING, device);
        assert!(printed.starts_with("learned: true\n"), "on {device}: {printed}");
    }
}

#[test]
fn reverse_shaders_repeat_to_the_bit_and_count_each_gradient_once() {
    // At x = 1.5 the outputs sum to 5x², to threads * x³ + x, and to threads * 2x.
    let expected =
        [4096.0, 256.0].map(|threads| format!("15.0 {:.1} {:.1}", threads * 6.75 + 1.0, threads * 2.0));
    for device in devices() {
        let printed = repeated(include_str!("exact_reverses.dream"), device);
        let sums: Vec<_> = printed.lines().filter_map(|line| line.split(" digest").next()).collect();
        assert_eq!(sums, expected, "on {device}");
    }
}

#[test]
fn a_gpu_sums_workgroup_arrays_exactly() {
    gpu_devices().iter().for_each(|device| assert_prints(include_str!("workgroup_sums.dream"), device));
}

#[test]
fn exact_mode_refuses_what_depends_on_the_order_of_threads() {
    let source = "import system.gpu;
@compute(64) fun used(f: GpuBuffer<float>, g: GpuBuffer<float>) { g[0] = GpuAtomic.add_float(f, 0, 1.0f); }
@compute(64) fun ticket(n: GpuBuffer<int>, m: GpuBuffer<int>) { m[GpuAtomic.add(n, 0, 1)] = local_index(); }
@compute(64) fun swap(n: GpuBuffer<int>) { GpuAtomic.exchange(n, 0, local_index()); }
@compute(64) fun mixed(n: GpuBuffer<int>) { GpuAtomic.add(n, 0, 1); GpuAtomic.max(n, local_index(), 9); }
@compute(64) fun peek(f: GpuBuffer<float>) { GpuAtomic.add_float(f, 0, f[local_index()]); }
@compute(64) fun fine(n: GpuBuffer<int>) { GpuAtomic.add(n, 0, 1); GpuAtomic.sub(n, 0, 2); GpuAtomic.max(n, 1, 9); }
fun main() {}
";
    run(source, &[]).success();
    insta::assert_snapshot!(run(source, &["--exact"]).failure());
}

#[test]
fn exact_mode_takes_extremes_of_floats_apart_from_their_sums() {
    let source = |second: &str| {
        format!(
            "import system.gpu;
@compute(64) fun both(out: GpuBuffer<float>) {{
    let cells = workgroup_array<float>(1);
    GpuAtomic.add_float(cells, 0, 0.5);
    GpuAtomic.max({second}, 0, 9);
    out[1] = workgroup_uniform_load(cells, 0);
}}
fun main() {{}}"
        )
    };
    run(&source("out"), &["--exact"]).success();
    let refusal = run(&source("cells"), &["--exact"]).failure();
    assert!(refusal.contains("mixing `GpuAtomic.max` with `GpuAtomic.add_float`"), "{refusal}");
}

#[test]
fn a_program_chooses_its_device_and_asks_about_it() {
    let source = r#"import system.gpu;
        @compute(1) fun used(f: GpuBuffer<float>, g: GpuBuffer<float>) { g[0] = GpuAtomic.add_float(f, 0, 1.0f); }
        async fun main(): Result<Unit, GpuError> {
            let cpu = GpuDevice.create(GpuBackend.Auto, device: "cpu", exact: true).await?;
            System.println($"{cpu.backend} {cpu.kind} {cpu.exact} {cpu.driver.starts_with("built in")} {cpu.limits.workgroup_threads}");
            let (f, g) = (cpu.buffer_alloc<float>(1)?, cpu.buffer_alloc<float>(1)?);
            let refusal = GpuShaders.used.dispatch(cpu, GpuDispatch.threads_1d(1), f, g).await.unwrap_err();
            System.println($"{refusal.code()} {refusal.message().contains("the result of `GpuAtomic.add_float`")}");
            System.println(GpuDevice.create(GpuBackend.Auto, device: "no such name").await.unwrap_err().code());
            let usual = GpuDevice.create(GpuBackend.Auto).await?;
            let strict = GpuDevice.create(GpuBackend.Auto, device: "auto", require_gpu: true).await;
            let is_gpu = (device: GpuDevice) => device.kind != GpuDeviceKind.BuiltIn && device.kind != GpuDeviceKind.Software;
            System.println($"{usual.exact} {strict.map(is_gpu).unwrap_or(true)}");
        }
        // prints: Cpu BuiltIn true true 1024
        // prints: EVALIDATION true
        // prints: ENODEVICE
        // prints: false true"#;
    assert_prints(source, devices().last().unwrap());
}

/// Each fault is followed by a dispatch on the same device, and a look at an older buffer.
#[test]
fn work_past_a_devices_limits_is_an_error_that_names_the_limit() {
    let source = r#"import system.gpu;
        @compute(1) fun bump(n: GpuBuffer<int>) { n[0] += 1; }
        @compute(1) fun scatter(f: GpuBuffer<float>) { GpuAtomic.add_float(f, global_id().x, 1.0f); }
        async fun report<T>(device: GpuDevice, kept: GpuBuffer<int>, result: Result<T, GpuError>, cause: string) {
            let error = result.unwrap_err();
            GpuShaders.bump.dispatch(device, GpuDispatch.threads_1d(1), kept).await.unwrap();
            System.println($"{error.code()} {error.message().contains(cause)} {kept.read().await.unwrap()[0]}");
        }
        async fun main(): Result<Unit, GpuError> {
            let device = GpuDevice.create(GpuBackend.Auto, exact: true).await?;
            let (kept, one) = (device.buffer_alloc<int>(1)?, GpuDispatch.threads_1d(1));
            let words = (int)(device.limits.buffer_bytes / 4L);
            report(device, kept, device.buffer_alloc<[float; 65536]>(2000000000), "bytes").await;
            report(device, kept, GpuShaders.bump.dispatch(device, one, device.buffer_alloc<int>(words + 1)?).await, "binding limit").await;
            report(device, kept, GpuShaders.scatter.dispatch(device, one, device.buffer_alloc<float>(words / 10)?).await, "exact sums").await;
        }
        // prints: ENOMEM true 1
        // prints: EINVALID true 2
        // prints: EINVALID true 3"#;
    gpu_devices().iter().take(1).for_each(|device| assert_prints(source, device));
}
