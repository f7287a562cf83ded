//! What `--checked` says of threads that meet at one cell.

use crate::support::{Output, run};

/// Runs `body` in two workgroups of four threads.
fn checked(attribute: &str, body: &str) -> Output {
    let source = format!(
        "import system.gpu;
        {attribute} @compute(4) fun probe(xs: GpuBuffer<float>, ns: GpuBuffer<int>) {{
            let (i, _lane, _tile) = (global_id().x, local_index(), workgroup_array<float>(4));
            {body}
        }}
        async fun main(): Result<Unit, GpuError> {{
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let (xs, ns) = (device.buffer_alloc<float>(16)?, device.buffer_alloc<int>(8)?);
            GpuShaders.probe.dispatch(device, GpuDispatch.threads_1d(8), xs, ns).await?;
        }}"
    );
    run(&source, &["--checked"])
}

#[test]
fn a_race_names_its_cell_its_lines_and_its_threads() {
    let body = "let next = xs[i + 1];\n xs[i] = next + 1.0;";
    insta::assert_snapshot!(checked("@differentiable", body).failure());
    checked("", body).success();
}

#[test]
fn each_kind_of_race_is_found() {
    let cases = [
        ("xs[0] = i;", "write to `xs` at index 0 races", "no barrier lies"),
        (
            "xs[0] = 1.0; storage_barrier(); xs[8 + i] = xs[0];",
            "write to `xs` at index 0 races",
            "two workgroups",
        ),
        ("xs[_lane] = i; storage_barrier();", "by thread (0, 0, 0)", "two workgroups"),
        (
            "xs[i] = 1.0; workgroup_barrier(); xs[8 + i] = xs[i ^ 1];",
            "read of `xs` at index 1",
            "only `storage_barrier()`",
        ),
        ("_tile[_lane] = i; xs[i] = _tile[3 - _lane];", "`_tile` at index 2 races", "no barrier lies"),
        ("GpuAtomic.add_float(xs, 0, 1.0); xs[8 + i] = xs[0];", "atomic update of `xs`", "no barrier lies"),
        ("if i == 7 { ns[0] = 1; } else { GpuAtomic.add(ns, 0, 1); }", "write to `ns`", "two workgroups"),
        // The last of several readers is the one that writes.
        (
            "xs[8 + i] = xs[0]; if i == 3 { xs[0] = 1.0; }",
            "read of `xs` at index 0 by thread (0, 0, 0)",
            "no barrier lies",
        ),
    ];
    for (body, what, why) in cases {
        let said = checked("@differentiable", body).failure();
        assert!(said.contains(what) && said.contains(why), "{body}: {said}");
    }
}

#[test]
fn ordered_accesses_and_equal_stores_are_no_race() {
    for body in [
        "xs[8 + i] = 2.0 * xs[8 + i] + xs[0]; xs[1] = 3.0; GpuAtomic.add_float(xs, 2, 1.0);",
        "xs[i] = 1.0; storage_barrier(); let x = xs[i ^ 1]; workgroup_barrier(); xs[i] = x + 1.0;",
        "_tile[_lane] = i; workgroup_barrier(); xs[i] = _tile[3 - _lane];",
        "if ns[0] < i { GpuAtomic.max(ns, 0, i); }",
    ] {
        checked("@differentiable", body).success();
    }
}
