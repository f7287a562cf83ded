//! Shaders on every device, the code that is generated for them, and the choice of a device.

mod arithmetic;
mod cache;
mod choice;
mod costs;
mod generated;
mod in_range;

use crate::cooperative::warps::compiled;
use crate::support::{assert_prints_everywhere, dream_files, for_each};

#[test]
fn sums_match_their_closed_forms() {
    for_each(dream_files("tests/devices/sums"), assert_prints_everywhere);
}

#[test]
fn programs_give_the_same_results_everywhere() {
    for_each(dream_files("tests/devices/programs"), assert_prints_everywhere);
}

#[test]
fn loads_that_all_threads_share_are_staged() {
    let program = include_str!("programs/common_loads.dream");
    for source in compiled(program, 90, |name| name != "gather_6") {
        assert!(source.contains("staged"), "{source}");
    }
}

#[test]
fn other_loops_are_not_staged() {
    // Threads past the 200th would read beyond the element.
    let within_an_element = "for (let k in 0..200) { sum = sum * out[i] + rows[n].cells[k]; }";
    let without_a_count = "while own[n & 7] < n { own[rows[0].cells[0] & 7] += 1; own[n & 7] += 1; }";
    for body in [within_an_element, without_a_count] {
        let program = format!(
            "import system.gpu;
            struct Row(cells: [int; 200]);
            @compute(512) fun run(@readonly rows: GpuBuffer<Row>, out: GpuBuffer<int>, n: int): void {{
                let (i, sum) = (global_id().x, 0);
                let own: [int; 8] = [0; 8];
                {body}
                out[i] = sum + own[rows[1].cells[1] & 7];
            }}"
        );
        assert!(!compiled(&program, 90, |_| true)[0].contains("staged"), "{body}");
    }
}

/// A shader that runs `body` for `x` from 0 to 299, and a `main` that compares it with the host.
fn against_the_host(body: &str) -> String {
    format!(
        "import system; import system.gpu;
        fun f(x: int): int {{ {body} }}
        @compute(60) fun run(out: GpuBuffer<int>): void {{ out[global_id().x] = f(global_id().x); }}
        async fun main(): Result<Unit, GpuError> {{
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let out = device.buffer_alloc<int>(300)?;
            GpuShaders.run.dispatch(device, GpuDispatch.threads_1d(300), out).await?;
            let got = out.read().await?;
            let wrong = 0;
            for (let x in 0..300) {{ wrong += got[x] == f(x) ? 0 : 1; }}
            System.println(wrong);
            return Result.Ok(Unit());
        }}
        // prints: 0"
    )
}

#[test]
fn long_chains_of_branches_and_terms_stay_within_the_limits_of_wgsl() {
    let returns: String = (0..80)
        .map(|k| format!("y += cells[{k} % 4]; cells[y & 3] = {k}; if x == {k} {{ return y; }}\n"))
        .collect();
    let arms: String = (0..80).map(|k| format!("if x == {} {{ y = y * {k} + 1; }} else ", 299 - k)).collect();
    let terms: String = (0..250).map(|k| format!(" + (x ^ {k})")).collect();
    assert_prints_everywhere(&against_the_host(&format!(
        "let y = 1; let cells: [int; 4] = [x; 4]; {arms} {{ y = 2; }} {returns} return y{terms};"
    )));
}
