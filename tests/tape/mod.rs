//! Gradients across dispatches.

mod chains;
mod from_rust;

use crate::support::{
    Scratch, assert_prints, assert_prints_everywhere, directives, dream_files, for_each, gpu_devices, run,
};
use dreamc::GpuError;

/// The size that an `OutOfMemory` of a tape says would do.
fn bytes_needed(error: &GpuError) -> u64 {
    error.to_string().split(' ').find_map(|word| word.parse().ok()).expect("the message has a size")
}

#[test]
fn programs_print_their_gradients() {
    for_each(dream_files("tests/tape/programs"), assert_prints_everywhere);
}

#[test]
fn programs_print_the_same_when_exact() {
    let programs = dream_files("tests/tape/programs").into_iter();
    for_each(programs.filter(|(_, source)| directives(source, "not exact").is_empty()), |source| {
        assert_prints(&format!("{source}// flags: --exact"), "cpu")
    });
}

/// The plan knows a walk over a linked tape by its shape, so this ties the two stages together.
#[test]
fn the_subgroups_of_a_sparse_reverse_keep_to_one_step() {
    use dreamc_ir::{Op, SubgroupOp, any_inst};
    let module = crate::support::compile(include_str!("programs/sparse_steps.dream")).module;
    for (number, shader) in
        module.shaders.iter().enumerate().filter(|(_, it)| ["staged", "direct"].contains(&&*it.name))
    {
        let wanted = dreamc_autodiff::Wanted::everything(&module, shader);
        let module = dreamc_autodiff::reverse_shader(&module, number, &wanted).unwrap().module;
        let (reverse, profile) = (&module.shaders[0], dreamc_cuda::portable_profile());
        let contract = dreamc_plan::Contract::of(&module, reverse).unwrap();
        let plan = dreamc_plan::plan(&module, reverse, &contract, &profile, &Default::default()).unwrap();
        let aligns =
            any_inst(&plan.passes[0].function.body.insts, |inst| inst.op == Op::Subgroup(SubgroupOp::Max));
        assert!(aligns, "{}", shader.name);
    }
}

/// How often each step of `solver.dream` runs forward, on average, and the states that the tape held.
fn passes(steps: usize, states: usize) -> (f64, usize) {
    let scratch = Scratch::with_main(include_str!("solver.dream"));
    let [steps_text, states] = [steps, states].map(|number| number.to_string());
    let arguments =
        ["run", "main.dream", "--device", "cpu", "--profile", "times.json", "--", &steps_text, &states];
    let printed = scratch.dreamc(&arguments).success();
    let times: serde_json::Value =
        serde_json::from_slice(&std::fs::read(scratch.path("times.json")).unwrap()).unwrap();
    let held = printed.trim().strip_prefix("true ").expect("the gradient is right").parse().unwrap();
    (times["shaders"]["stir"]["dispatches"].as_f64().unwrap() / steps as f64, held)
}

/// With `s` checkpoints, the best schedule for `n` steps takes `t - C(s + t, t - 1) / n` passes, where `t` is the least
/// number for which `C(s + t, t)` reaches `n`. Gradients and the running step leave `s` about 7 fewer than the states.
#[test]
fn steps_are_replayed_about_as_seldom_as_can_be() {
    // Of 100 steps, only what `stir` read is saved.
    let (forward, held) = passes(100, 1000);
    assert!(forward == 1.0 && held <= 103, "{forward} passes, {held} states");
    for (steps, states, best) in [(120, 100, 1.21), (600, 32, 2.37), (600, 12, 5.46)] {
        let (forward, held) = passes(steps, states);
        assert!(
            forward < best + 0.75 && held <= states,
            "{steps} steps in {states}: {forward} passes, {held} states"
        );
    }
}

#[test]
fn checked_runs_name_the_dispatch_whose_reverse_made_a_nan() {
    let source = "import system.gpu;

        @differentiable
        @compute(1)
        fun roots(u: GpuBuffer<float>): void {
            u[0] = GpuMath.sqrt(u[0]) - GpuMath.sqrt(u[0] * 2.0) + 1.0;
        }

        async fun main(): Result<Unit, GpuError> {
            let (device, grid) = (GpuDevice.create(GpuBackend.Auto).await?, GpuDispatch.threads_1d(1));
            let (u, tape) = (device.buffer_from([0.0])?, device.tape());
            tape.watch(u)?;
            GpuShaders.roots.dispatch(device, grid, u).await?;
            GpuShaders.roots.dispatch(device, grid, u).await?;
            return tape.backward(u).await;
        }";
    let said = run(source, &["--checked"]).failure();
    let note = "in the reverse of dispatch 1 of 2 of `roots` on the tape, at line 13 of main.dream";
    assert!(said.contains("NaN") && said.contains("main.dream:6") && said.contains(note), "{said}");
}

/// A program that runs `backward` on one dispatch of a shader with this `body`, which starts on line 5.
fn reversing(body: &str, threads: u32) -> String {
    format!(
        "import system;
        import system.gpu;
        @differentiable @compute(64)
        fun wear(u: GpuBuffer<float>): void {{
            {body}
        }}

        async fun main(): Result<Unit, GpuError> {{
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let (u, tape) = (device.buffer_from([0.5; 64])?, device.tape());
            let d_u = tape.watch(u)?;
            GpuShaders.wear.enqueue(device, GpuDispatch.threads_1d({threads}), u)?;
            tape.backward(u).await?;
            System.println(d_u.read().await?[1]);
        }}"
    )
}

#[test]
fn a_log_that_is_too_long_is_refused_at_its_line() {
    let body = "let i = global_id().x; for (let _ in 0..(i == 0 ? 300 * u.length : 1)) { if i < u.length { u[i] *= u[i]; } }";
    assert_eq!(run(&reversing(body, 64), &["--device", "cpu"]).success().trim(), "1");
    let said = run(&reversing(body, 1 << 17), &["--device", "cpu"]).failure();
    for part in ["the reverse of `wear` needs a log of", "main.dream:5", "131072 threads", "store it once"] {
        assert!(said.contains(part), "{said}");
    }
}

/// A device with room for the smaller array twice over gives the gradients. The larger is a build error.
#[test]
fn a_reverse_without_workgroup_memory_is_refused_at_the_array() {
    let body = "let s = workgroup_array<float>(5000);
        let i = global_id().x; s[i * 70] = u[i]; workgroup_barrier(); u[i] = 3.0 * s[(63 - i) * 70] * s[(63 - i) * 70];";
    for device in gpu_devices() {
        let outcome = run(&reversing(body, 64), &["--device", device]);
        let parts = ["the reverse of `wear` needs 40000 bytes", "main.dream:5", "as much again"];
        let is_refused = parts.iter().all(|part| outcome.stderr.contains(part));
        assert!(is_refused || outcome.stdout.trim() == "3", "on {device}: {}", outcome.stderr);
    }
    let scratch = Scratch::with_main(reversing(&body.replace("5000", "7000"), 64));
    let said = scratch.dreamc(&["check", "main.dream"]).failure();
    assert!(said.contains("the reverse of `wear` needs 56000") && said.contains("as much again"), "{said}");
}
