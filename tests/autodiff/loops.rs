//! Each way of reversing a loop, in both modes and on every device, against a float64 twin.

use super::dual::Dual;
use crate::conformance::gradient_program;
use crate::support::{Output, Scratch, assert_prints, assert_prints_everywhere};

/// `body` is that of `f(a, b, n)`, and `twin` is the same function. It is checked for each of `counts`.
fn check(
    body: &str,
    (a, b): (f64, f64),
    counts: impl IntoIterator<Item = usize>,
    twin: impl Fn(Dual, Dual, usize) -> Dual,
) -> String {
    let mut case = format!(
        "// long loops\n@differentiable\nfun f(a: float, b: float, @no_diff n: int): float {{{body}}}\n"
    );
    for n in counts {
        let Dual { value, slopes: [da, db] } =
            twin(Dual { value: a, slopes: [1.0, 0.0] }, Dual { value: b, slopes: [0.0, 1.0] }, n);
        case += &format!("// at {a:?} {b:?} {n} => {value} {da} {db}\n");
    }
    let program = gradient_program(&case);
    assert_prints_everywhere(&program);
    program
}

fn drift(a: Dual, b: Dual, n: usize) -> Dual {
    (0..n).fold(a, |x, _| x + (b * x + 0.5).sin() * (1.0 / n as f64))
}

#[test]
fn every_count_around_a_block_and_a_full_stack() {
    let body = "
        let x = a;
        for (let i = 0; i < n; i++) { x += GpuMath.sin(b * x + 0.5f) * (1.0f / (float)n); }
        return x;";
    check(body, (0.7, 1.3), (0..70).chain(12286..12292), drift);
}

#[test]
fn long_loop_of_unknown_length() {
    let body = "
        let x = a;
        let left = (float)n;
        while left > 0.5f {
            x += GpuMath.sin(b * x + 0.5f) * (1.0f / (float)n);
            left -= 1.0f;
        }
        return x;";
    check(body, (0.7, 1.3), [0, 1, 15, 16, 17, 2047, 2048, 2049, 9000], drift);
}

#[test]
fn long_loop_over_a_large_array() {
    let body = "
        let cells: [float; 1024] = [b; 1024];
        for (let i = 0; i < n; i++) {
            let next = (i * 37 + 1) % 1024;
            cells[next] = 0.5f * cells[next] + 0.4f * GpuMath.sin(cells[(i * 37 + 988) % 1024] + a);
        }
        let sum = 0.0f;
        for (let k in 0..1024) { sum += cells[k] * cells[(k + 5) % 1024]; }
        return sum / 64.0f;";
    check(body, (0.7, 0.4), [0, 300, 10_000], |a, b, n| {
        let mut cells = [b; 1024];
        for i in 0..n {
            let next = (i * 37 + 1) % 1024;
            cells[next] = cells[next] * 0.5 + (cells[(i * 37 + 988) % 1024] + a).sin() * 0.4;
        }
        (0..1024).fold(Dual::from(0.0), |sum, k| sum + cells[k] * cells[(k + 5) % 1024]) * (1.0 / 64.0)
    });
}

/// Every number is exact in a float, and the last step meets the threshold exactly.
#[test]
fn exit_right_at_a_threshold() {
    let body = "
        let x = a;
        let area = 0.0f;
        while true {
            area += x * x * b;
            if x >= (float)n * 0.125f { break; }
            x += b * a;
        }
        return area;";
    check(body, (0.5, 0.25), [0, 4, 5, 19, 20, 21, 100], |a, b, n| {
        let (mut x, mut area) = (a, Dual::from(0.0));
        loop {
            area = area + x * x * b;
            if x.value >= n as f64 * 0.125 {
                return area;
            }
            x = x + b * a;
        }
    });
}

#[test]
fn array_that_is_overwritten_after_the_loop_that_reads_it() {
    let body = "
        let table: [float; 4] = [a, b, a * b, 1.0f];
        let sum = 0.0f;
        for (let i = 0; i < n; i++) { sum += GpuMath.sin(table[i % 4]); }
        table[n % 4] = 9.0f;
        return sum * table[(n + 1) % 4];";
    check(body, (0.7, 1.3), 0..7, |a, b, n| {
        let table = [a, b, a * b, 1.0.into()];
        (0..n).fold(Dual::from(0.0), |sum, i| sum + table[i % 4].sin()) * table[(n + 1) % 4]
    });
}

#[test]
fn inner_loop_that_needs_the_outer_loops_array() {
    let body = "
        let rod: [float; 9] = [b; 9];
        for (let step = 0; step < n; step++) {
            for (let k = 1; k < 2 + step % 8; k++) { rod[k] = GpuMath.tanh(rod[k - 1] * a + 0.8f * rod[k]); }
        }
        return rod[8] + rod[3] * rod[1];";
    check(body, (0.3, 0.6), [0, 1, 2, 9, 40, 130], |a, b, n| {
        let mut rod = [b; 9];
        for step in 0..n {
            (1..2 + step % 8).for_each(|k| rod[k] = (rod[k - 1] * a + rod[k] * 0.8).tanh());
        }
        rod[8] + rod[3] * rod[1]
    });
}

#[test]
fn array_read_under_a_branch_and_outside_its_bounds() {
    let body = "
        let cells: [float; 3] = [a, b, 0.5f];
        for (let i = 0; i < n; i++) {
            if cells[i % 3] > 0.6f {
                cells[(i + 1) % 4] = GpuMath.sin(cells[(i + 2) % 4] * b + cells[i % 3]);
            } else {
                cells[i % 3] += 0.3f * a;
            }
        }
        return cells[0] * cells[1] + cells[2];";
    check(body, (0.7, 0.4), [0, 1, 2, 3, 4, 11, 70], |a, b, n| {
        let mut cells = [a, b, 0.5.into(), 0.0.into()];
        for i in 0..n {
            if cells[i % 3].value > 0.6 {
                cells[(i + 1) % 4] = (cells[(i + 2) % 4] * b + cells[i % 3]).sin();
                cells[3] = 0.0.into();
            } else {
                cells[i % 3] = cells[i % 3] + a * 0.3;
            }
        }
        cells[0] * cells[1] + cells[2]
    });
}

#[test]
fn labelled_exits_and_a_return_from_two_loops() {
    let body = "
        let x = a;
        rows: for (let i = 0; i < n; i++) {
            for (let j = 0; j < n; j++) {
                x += 0.02f * GpuMath.sin(x * b) + 0.01f;
                if j > i { continue rows; }
                if i + j == 13 && n == 9 { break rows; }
                if x > 2.5f { return x * b; }
            }
            x *= a;
        }
        return x * x;";
    check(body, (0.7, 1.3), [0, 1, 3, 9, 30], |a, b, n| {
        let mut x = a;
        'rows: for i in 0..n {
            for j in 0..n {
                x = x + (x * b).sin() * 0.02 + 0.01;
                match () {
                    () if j > i => continue 'rows,
                    () if i + j == 13 && n == 9 => break 'rows,
                    () if x.value > 2.5 => return x * b,
                    () => {}
                }
            }
            x = x * a;
        }
        x * x
    });
}

#[test]
fn five_nested_loops() {
    let nest = ["i", "j", "k", "l", "m"]
        .map(|index| format!("for (let {index} = 0; {index} < n; {index}++)"))
        .join(" ");
    let body = format!(
        "let x = a; {nest} {{ x += GpuMath.sin(b * x + 0.5f) * (1.0f / (float)(n * n * n * n * n)); }} return x;"
    );
    check(&body, (0.7, 1.3), [0, 1, 2, 4], |a, b, n| drift(a, b, n.pow(5)));
}

#[test]
fn values_that_are_computed_and_discarded() {
    let body = "
        let root = GpuMath.sqrt(a - 5.0f) * b;
        let unread: [float; 2] = [GpuMath.log(-b) * a, b];
        let x = a;
        let sum = 0.0f;
        for (let i = 0; i < n; i++) {
            sum += x * b;
            x = GpuMath.sqrt((float)(n - 2 - i)) * x;
        }
        return (a > 5.0f ? root : sum) + unread[1 + n / 100] + GpuMath.max(b, root);";
    check(body, (0.7, 1.3), [0, 1, 4], |a, b, n| {
        let (mut x, mut sum) = (a, Dual::from(0.0));
        for i in 0..n {
            sum = sum + x * b;
            x = x * (n as f64 - 2.0 - i as f64).sqrt();
        }
        sum + b + b
    });
}

#[test]
fn dense_layers_too_wide_to_unroll() {
    let body = "
        let x: [float; 40] = [a; 40];
        for (let depth = 0; depth < n; depth++) {
            let y: [float; 40] = [b; 40];
            for (let j in 0..40) {
                for (let k in 0..40) { y[j] += x[k] * 0.01f * (float)((j * 7 + k * 3) % 11 - 4); }
                y[j] = GpuMath.tanh(y[j]);
            }
            x = y;
        }
        return x[3] * x[17];";
    check(body, (0.7, 0.3), [0, 1, 3], |a, b, n| {
        let layer = |x: [Dual; 40], _| {
            std::array::from_fn(|j| {
                (0..40).fold(b, |sum, k| sum + x[k] * (0.01 * (((j * 7 + k * 3) % 11) as f64 - 4.0))).tanh()
            })
        };
        let x = (0..n).fold([a; 40], layer);
        x[3] * x[17]
    });
}

#[test]
fn too_many_steps_make_a_shaders_gradient_nan() {
    let source = "import system.gpu;

@differentiable
fun f(x: float, stop: uint): float {
    let sums: [float; 100] = [0.0f; 100];
    let i = 0u;
    while i != stop { sums[(int)(i & 63u)] += x; i++; }
    return sums[5];
}

@compute(1)
fun slope(out: GpuBuffer<float>, stop: uint): void {
    let x = GpuDiffPair(1.0f);
    GpuDiff.backward(f, ref x, stop, 1.0f);
    out[0] = x.derivative();
}

async fun main(): Result<Unit, GpuError> {
    let device = GpuDevice.create(GpuBackend.Cpu).await?;
    let out = device.buffer_alloc<float>(1)?;
    for (let stop in [640u, 2147483700u]) {
        GpuShaders.slope.dispatch(device, GpuDispatch.threads_1d(1), out, stop).await?;
        System.println(out.read().await?[0]);
    }
    // prints: 10
    // prints: nan
}";
    assert_prints(source, "cpu");
}

/// One step of the loops below, heavy enough for a linked tape.
const STIR: &str = "x += GpuMath.sin(b * GpuMath.sin(a * GpuMath.sin(b * GpuMath.sin(a * GpuMath.sin(b * x + 0.5f)) + x))) / (float)n;";

fn stir(x: Dual, a: Dual, b: Dual, n: usize) -> Dual {
    x + (b * (a * (b * (a * (b * x + 0.5).sin()).sin() + x).sin()).sin()).sin() * (1.0 / n as f64)
}

fn assert_explained(program: String, words: &str) {
    let scratch = Scratch::with_main(program);
    let said = Output::of(scratch.command().args(["explain", "main.dream"])).success();
    assert!(said.contains(words), "{said}");
}

#[test]
fn idle_steps_around_the_ends_of_a_ring() {
    let counts = || [0, 1, 2, 127, 128, 129, 512, 513, 641, 30_000];
    let twin = |a, b, n| (0..n).filter(|i| i % 7 == 1 && i % 600 < 200).fold(a, |x, _| stir(x, a, b, n));
    for looping in ["for (let i in 0..n)", "for (let i = 0; i < n && x < 100; i++)"] {
        let body = format!(
            "let x = a; {looping} {{ if i % 7 != 1 {{ continue; }} if i % 600 < 200 {{ {STIR} }} }} return x;"
        );
        assert_explained(check(&body, (0.7, 1.3), counts(), twin), "last 512 steps that have a derivative");
    }
}

#[test]
fn idle_steps_in_more_batches_than_keep_their_tapes() {
    let body = format!(
        "let x = a;
        for (let first = 0; first < n; first += 200) {{
            if first == 400 {{ continue; }}
            for (let k in 0..GpuMath.min(200, n - first)) {{
                if (first + k) % 3 != 1 {{ continue; }}
                {STIR}
                if k > 180 && first == 200 {{ x *= b; break; }}
            }}
        }}
        return x;"
    );
    let twin = |a, b, n| {
        let busy = (0..n).filter(|i| i % 3 == 1 && !(383..600).contains(i));
        busy.fold(a, |x, i| if i == 382 { stir(x, a, b, n) * b } else { stir(x, a, b, n) })
    };
    assert_explained(
        check(&body, (0.7, 1.3), [0, 1, 200, 201, 383, 601, 1500], twin),
        "at most 200 steps that have a derivative",
    );
}
