//! What shaders and host code may do.

use crate::support::{assert_accepted, assert_refused, diagnostics};
use insta::assert_snapshot;

const IMPORTS: &str = "import system; import system.collections; import system.gpu;";

fn shown(source: &str) -> String {
    diagnostics(&format!("{IMPORTS}{source}"))
}

/// A shader for each of `bodies`.
fn shaders(helpers: &str, bodies: &[&str]) -> String {
    let shader = |(k, body)| {
        format!(
            "@compute(64) fun shader{k}(out: GpuBuffer<int>, @readonly input: GpuBuffer<int>, n: int): void {{\n{body}\n}}\n"
        )
    };
    format!("{IMPORTS}\n{helpers}\n{}", bodies.iter().enumerate().map(shader).collect::<String>())
}

#[test]
fn host_only_with_its_chain_of_calls() {
    assert_snapshot!(shown(
        "
fun digits(n: int): int {
    return $\"{n}\".length;
}
fun width(n: int): int {
    return digits(n) + 1;
}
@compute(1)
fun kernel(out: GpuBuffer<int>): void {
    out[0] = width(out[1]);
}"
    ));
}

#[test]
fn array_without_a_size() {
    assert_snapshot!(shown(
        "
@compute(1)
fun kernel(out: GpuBuffer<float>): void {
    let cells = [0.0f; 8];
    cells[1] = out[1];
    out[0] = cells[0] + (float)cells.length;
}"
    ));
}

#[test]
fn each_host_only_thing_is_named_once() {
    assert_refused(&shaders(
        "class Counter { public count: int; }
         let total = 0;
         fun label(n: int): string { return \"n\" + n; } // error: strings",
        &[
            "out[0] = label(n).length + label(1).length;",
            "out[0] = (\"n\" + n).length; // error: strings",
            "out[0] = n.to_string().length; // error: strings",
            "out[0] = Array.alloc<int>(n)[0]; // error: [T; N]",
            "out[0] = [n, 2][0]; // error: [T; N]",
            "let c = Counter(); c.count = n; out[0] = c.count; // error: classes",
            "let pair = ((x: int) => 2 * x * n, n); out[0] = pair.0(n); // error: known",
            "out[0] = total; // error: `total`",
            "out[0] = (int)(byte)n; // error: byte",
            "out[0] = Random(1u).next_int(n); // error: Random",
            "out[0] = List<int>().length; // error: List",
            "out[0] = (int)Time.nano_time(); // error: library",
        ],
    ));
}

#[test]
fn shader_only_on_the_host() {
    assert_snapshot!(shown(
        "
fun lane(): int {
    return local_index();
}
fun first(values: GpuBuffer<int>): int {
    return values[0];
}
async fun main(): Result<Unit, GpuError> {
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    System.println(lane() + first(device.buffer_from([1])?));
}"
    ));
}

#[test]
fn a_helper_serves_both_sides() {
    assert_accepted(
        &(shaders(
            "const TABLE: [int; 3] = [1, 2, 3];
             fun both(k: int): int { let sum = 0; for (let i in 0..k) { sum += TABLE[i]; } return sum; }
             fun down(n: int): int { return n == 0 ? 0 : down(n - 1); }",
            &["out[0] = both(n);"],
        ) + "fun main(): void { System.println(both(2) + down(3)); }"),
    );
}

#[test]
fn recursion() {
    assert_snapshot!(shown(
        "
fun even(n: int): bool {
    return n == 0 || odd(n - 1);
}
fun odd(n: int): bool {
    return n != 0 && even(n - 1);
}
@compute(1)
fun kernel(out: GpuBuffer<bool>): void {
    out[0] = even(3);
}"
    ));
}

#[test]
fn readonly_on_a_helper_s_own_parameter() {
    assert_refused(
        "import system.gpu;
struct View(scale: float, cells: GpuBuffer<float>);
fun put(view: View): void { view.cells[0] = view.scale; } // error: `indirect` changes `input`
fun indirect(size: GpuVec2, @readonly input: GpuBuffer<float>): void { put(View(size.x, input)); }
fun direct(@readonly input: GpuBuffer<float>, out: GpuBuffer<float>): void {
    GpuAtomic.add_float(out[0] > 0 ? input : out, 0, 1.0); // error: `direct` changes `input`
}
fun innocent(@readonly input: GpuBuffer<float>, out: GpuBuffer<float>): void { out[0] = input[1]; }
@compute(1)
fun kernel(out: GpuBuffer<float>): void { indirect(GpuVec2(), out); direct(out, out); innocent(out, out); }",
    );
}

#[test]
fn characters_only_in_what_a_shader_prints() {
    assert_refused(
        "import system.gpu;
fun code(): int { let letter = 'a'; return (int)letter; } // error: `char`
fun on_the_host(): char { return 'b'; }
@compute(1)
fun kernel(out: GpuBuffer<int>): void { System.println(on_the_host()); out[0] = code(); }",
    );
}

#[test]
fn readonly_through_a_helper() {
    assert_snapshot!(shown(
        "
fun clear(values: GpuBuffer<GpuVec3>): void {
    values[0] = GpuVec3();
}
@compute(1)
fun kernel(out: GpuBuffer<GpuVec3>, size: GpuIVec2, @readonly input: GpuBuffer<GpuVec3>): void {
    clear(out);
    clear(size.x > 0 ? out : input);
}"
    ));
}

#[test]
fn readonly_and_atomics_or_gradients() {
    assert_refused(
        &(shaders("", &["GpuAtomic.add(input, 0, n); // error: @readonly"])
            + "@differentiable fun first(values: GpuBuffer<float>): float { return values[0]; } // error: @readonly
               @compute(1) fun gradient(values: GpuBuffer<float>, @readonly slopes: GpuBuffer<float>): void {
                   let pair = GpuDiffPair(values, slopes);
                   GpuDiff.backward(first, ref pair, 1.0f);
               }"),
    );
}

#[test]
fn unions_that_a_device_cannot_hold_or_differentiate() {
    assert_refused(
        "import system.gpu;
enum Chain { End, Link(next: Chain) }
@compute(1) fun texts(name: Option<string>): void {} // error: payloads are plain data
@compute(1) fun chains(chain: Chain): void {} // error: hold itself
@differentiable fun first(values: GpuBuffer<Option<float>>): float { return values[0].unwrap_or(0); }
@compute(1) fun slopes(values: GpuBuffer<Option<float>>, slopes: GpuBuffer<Option<float>>): void {
    let pair = GpuDiffPair(values, slopes);
    GpuDiff.backward(first, ref pair, 1); // error: no derivative
}",
    );
}

#[test]
fn barrier_after_an_early_return() {
    assert_snapshot!(shown(
        "
@compute(64)
fun kernel(out: GpuBuffer<int>, n: int): void {
    let i = global_id().x;
    if i >= n {
        return;
    }
    workgroup_barrier();
    out[i] = 1;
    storage_barrier();
}"
    ));
}

#[test]
fn barriers_that_some_threads_may_miss() {
    let marked = [
        "if local_index() < 32 { workgroup_barrier(); }",
        "for (let i = local_index(); i < n; i += 64) { workgroup_barrier(); }",
        "for (let i in 0..n) { workgroup_barrier(); if input[global_id().x] == i { break; } }",
        "for (let i in 0..n) { if local_index() == i { continue; } workgroup_barrier(); }",
        "let k = 0; if local_index() == 0 { k = n; } if k > 0 { workgroup_barrier(); }",
        "let k = 0; while k < local_index() { k += 2; } if k > n { storage_barrier(); }",
        "let k = 0; for (let i in 0..n) { if k > 0 { workgroup_barrier(); } k = local_id().x; }",
        "let cells: [int; 4] = [0; 4]; cells[local_index()] = 1; if cells[n] == 1 { workgroup_barrier(); }",
        "if GpuAtomic.add(out, 0, 1) == 0 { workgroup_barrier(); }",
        "out[local_index()] = n; if out[0] > 0 { workgroup_barrier(); }",
        "if subgroup_any(local_index() == n) { workgroup_barrier(); }",
        "if subgroup_id() == 0u { workgroup_barrier(); }",
        "let a = workgroup_array<int>(64); a[n] = local_index(); workgroup_barrier(); if a[0] > 0 { workgroup_barrier(); }",
        "let a = workgroup_array<int>(64); a[n] = n; if workgroup_uniform_load(a, local_index()) > 0 { workgroup_barrier(); }",
        "let a = workgroup_array<int>(9); wait(); let k = a[0]; a[n] = local_index(); wait(); if k > 0 { workgroup_barrier(); }",
        "out[local_index()] = n; storage_barrier(); let k = out[0]; storage_barrier(); if k > 0 { workgroup_barrier(); }",
        "switch (local_index()) { case 0: workgroup_barrier(); default: }",
        "out[0] = local_index() < n && wait() ? 1 : 0;",
    ]
    .map(|body| format!("{body} // error: barrier"));
    let helpers = "fun wait(): bool { workgroup_barrier(); return true; }";
    assert_refused(&shaders(helpers, &marked.each_ref().map(String::as_str)));
}

#[test]
fn votes_that_some_threads_may_miss() {
    let body = "out[0] = local_index() < n && workgroup_any(n > 3) ? 1 : 0; // error: this vote";
    assert_refused(&shaders("", &[body]));
}

#[test]
fn barriers_that_all_threads_reach() {
    assert_accepted(&shaders(
        "fun total(tile: GpuWorkgroupArray<int>): int {
             for (let reach = tile.length / 2; reach > 0; reach = reach >> 1) {
                 workgroup_barrier();
                 if local_index() < reach { tile[local_index()] += tile[local_index() + reach]; }
             }
             workgroup_barrier();
             return tile[0];
         }
         fun load(values: GpuBuffer<int>, i: int): int { if i >= values.length { return 0; } return values[i]; }",
        &[
            "let tile = workgroup_array<int>(64);
             tile[local_index()] = load(input, global_id().x);
             out[workgroup_id().x] = total(tile);",
            "let tile = workgroup_array<int>(64);
             let lane = local_index();
             let reach = 1;
             while reach < n {
                 let left = lane >= reach ? tile[lane - reach] : 0;
                 workgroup_barrier();
                 tile[lane] += left;
                 workgroup_barrier();
                 reach *= 2;
             }
             out[lane] = tile[lane];",
            "if workgroup_id().x * 64 >= out.length || workgroup_count().x > n { return; }
             for (let row in input[workgroup_id().x]..input[workgroup_id().x + 1]) {
                 for (let i = local_index(); i < n; i += 64) { if input[i] < 0 { break; } out[i] += row; }
                 storage_barrier();
                 if row == n { break; }
                 if local_index() > row { continue; }
                 out[0] = 1;
             }
             workgroup_barrier();
             if global_id().x >= n { return; }
             out[1] = 1;",
            "if out[0] > 0 { workgroup_barrier(); } if global_id().y < n { workgroup_barrier(); }",
        ],
    ));
}

#[test]
fn memory_limits() {
    assert_snapshot!(shown(
        "
@compute(64)
fun kernel(out: GpuBuffer<GpuVec3>): void {
    let first = workgroup_array<GpuVec3>(2048);
    let second = workgroup_array<GpuVec3>(1025);
    first[local_index()] = out[0];
    second[local_index()] = out[1];
    workgroup_barrier();
    out[0] = first[1] + second[2];
}"
    ));
}

#[test]
fn array_limit() {
    assert_snapshot!(shown(
        "
@compute(64)
fun kernel(out: GpuBuffer<float>, k: int): void {
    let cells: [float; 70000] = [0.0f; 70000];
    cells[k] = 1.0f;
    out[0] = cells[k + 1];
}"
    ));
}

#[test]
fn printing_is_left_out() {
    assert_snapshot!(shown(
        "
@compute(64)
fun kernel(out: GpuBuffer<GpuVec2>): void {
    for (let i in 0..out.length) {
        System.println($\"thread {global_id().x} sees {out[i].length():.2} {i > 1 ? \"late\" : \"early\"}\");
    }
}"
    ));
}

#[test]
fn printing_with_effects() {
    assert_snapshot!(shown(
        "
fun next(ref state: int): int {
    state += 1;
    return state;
}
@compute(64)
fun kernel(out: GpuBuffer<int>, n: int): void {
    System.println(GpuAtomic.add(out, 0, 1));
    let state = n;
    System.println(next(ref state));
    let count = n;
    System.println(count++);
    out[1] = state + count;
}"
    ));
}
