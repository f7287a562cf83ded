//! Proofs that a dispatch stays inside its buffers, which let a plan drop its checks.

use crate::support::compile;
use dreamc_plan::{Contract, Extents, Indexing};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

const THREADS: i32 = 24;

/// The shortest `table` for which `body` is proved to be in range, with [`THREADS`] threads and this `n`.
fn least_proved_length(body: &str, n: i32) -> Option<u32> {
    let module = compile(&format!(
        "import system.gpu;
        @compute(8) fun run(table: GpuBuffer<int>, @readonly other: GpuBuffer<int>, n: int): void {{
            let i = global_id().x;
            {body}
        }}"
    ))
    .module;
    let shader = &module.shaders[0];
    let indexing = Indexing::of(&module, shader, &Contract::of(&module, shader).unwrap());
    let is_proved = |length| {
        let integers = vec![n as u32; indexing.integers.len()];
        indexing.in_range(&Extents { groups: [3, 1, 1], lengths: vec![length, 7], integers }).contains(&0)
    };
    let (mut low, mut high) = (0, i32::MAX as u32);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if is_proved(middle) { (low, middle) } else { (middle + 1, high) };
    }
    is_proved(low).then_some(low)
}

#[test]
fn usual_indices_are_proved_at_exactly_the_length_that_they_need() {
    for (body, length) in [
        ("table[i] = 1;", Some(24)),
        ("if i >= n { return; } table[i] = 1;", Some(10)),
        ("if i < table.length { table[i] = 1; }", Some(0)),
        ("if i > 0 && i < n { table[i - 1] = table[i + 1]; }", Some(11)),
        ("for (let k in 0..n) { table[i * n + k] += 1; }", Some(240)),
        ("for (let k = n - 1; k >= 0; k -= 1) { table[k] += 1; }", Some(10)),
        ("let k = i; while k < 5 * n { table[k] += 1; k += n; }", Some(50)),
        ("table[(int)(((uint)other[i] * 2654435761u) % (uint)n)] = 1;", Some(10)),
        ("table[other[i] & 63] = 1;", Some(64)),
        ("if i < other.length { table[3 * i + 2] = 1; }", Some(21)),
        ("table[i - 1] = 1;", None),
        ("table[other[i]] = 1;", None),
        ("table[other[i] % n] = 1;", None),
        ("table[i * 100000000] = 1;", None),
        ("let k = i; while other[k] > 0 { k += 1; } table[k] = 1;", None),
        ("if i < n || other[0] > 0 { table[n - i] = 1; }", None),
    ] {
        assert_eq!(least_proved_length(body, 10), length, "{body}");
    }
}

/// An integer expression as source, and its value in each thread when `n` is [`N`].
#[derive(Clone, Debug)]
struct Index(String, Vec<i32>);

const N: i32 = 13;

fn indices() -> impl Strategy<Value = Index> {
    let same = |text: String, value| Index(text, vec![value; THREADS as usize]);
    let number = prop_oneof![4 => -3..40, 1 => Just(i32::MAX), 1 => Just(1 << 28)];
    let leaf = prop_oneof![
        3 => Just(Index("i".into(), (0..THREADS).collect())),
        1 => Just(same("n".into(), N)),
        2 => number.prop_map(move |value| same(format!("(n - {N} + {value})"), value)),
    ];
    type Operator = (&'static str, fn(i32, i32) -> i32);
    let operators: Vec<Operator> = vec![
        ("(X + Y)", i32::wrapping_add),
        ("(X - Y)", i32::wrapping_sub),
        ("(X * Y)", i32::wrapping_mul),
        ("(X / Y)", |x, y| if y == 0 { x } else { x.wrapping_div(y) }),
        ("(X % Y)", |x, y| if y == 0 { 0 } else { x.wrapping_rem(y) }),
        ("(X & Y)", |x, y| x & y),
        ("(X | Y)", |x, y| x | y),
        ("(X ^ Y)", |x, y| x ^ y),
        ("(X << Y)", |x, y| x.wrapping_shl(y as u32)),
        ("(X >> Y)", |x, y| x.wrapping_shr(y as u32)),
        ("(int)((uint)X >> (uint)Y)", |x, y| (x as u32).wrapping_shr(y as u32) as i32),
        ("(int)((uint)X % (uint)Y)", |x, y| (x as u32).checked_rem(y as u32).unwrap_or(0) as i32),
        ("(GpuMath.abs(X) + -Y)", |x, y| x.wrapping_abs().wrapping_sub(y)),
        ("GpuMath.max(X, Y)", i32::max),
        ("(X < Y ? X * 2 : Y + 1)", |x, y| if x < y { x.wrapping_mul(2) } else { y.wrapping_add(1) }),
        ("(X != 0 && !(X > Y) ? X - 1 : 0)", |x, y| if x != 0 && x <= y { x.wrapping_sub(1) } else { 0 }),
    ];
    leaf.prop_recursive(3, 8, 2, move |inner| {
        (proptest::sample::select(operators.clone()), inner.clone(), inner).prop_map(
            |((form, apply), x, y)| {
                let values = x.1.iter().zip(y.1).map(|(&x, y)| apply(x, y));
                Index(form.replace('X', &x.0).replace('Y', &y.0), values.collect())
            },
        )
    })
}

#[test]
fn no_thread_passes_a_length_that_was_proved() {
    let config = Config { cases: 150, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let proved = std::cell::Cell::new(0);
    let outcome = runner.run(&indices(), |Index(text, values)| {
        if let Some(length) = least_proved_length(&format!("table[{text}] = 1;"), N) {
            proved.set(proved.get() + 1);
            prop_assert!(values.iter().all(|&index| (0..length as i32).contains(&index)), "{text}: {length}");
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(proved.get() > 50, "only {} indices were proved", proved.get());
}
