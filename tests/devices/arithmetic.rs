//! Float arithmetic means what it says, at each width, whatever a driver would like to make of it.

use crate::support::{assert_prints_everywhere, for_each};

/// Each expression and its value. `a` is 1, `zero` is 0, and `big` is the power of two from which on adding 1
/// changes nothing. `BIG` is that as a constant, and `LARGE` one whose square overflows.
/// The shader reads its variables from a buffer.
const CASES: &[(&str, &str)] = &[
    ("(a + big) - big", "0"),
    ("(big + a) - big", "0"),
    ("big - (big + a)", "0"),
    ("-big + (a + big)", "0"),
    ("((big + a) + a) - big", "0"),
    ("(a - big * (T)2) + big * (T)2", "0"),
    ("(a + BIG) - BIG", "0"),
    ("((big + (T)1) + (T)1) - big", "0"),
    ("(a * (T)2.5 + BIG / (T)2) - BIG / (T)2", "2"),
    ("(zero == a ? a : a + big) - big", "0"),
    ("big + a > big ? (T)1 : (T)0", "0"),
    ("big + a == big ? (T)1 : (T)0", "1"),
    ("infinity - infinity", "nan"),
    ("infinity + -infinity", "nan"),
    ("infinity * (T)0", "nan"),
    ("nan * (T)0", "nan"),
    ("(T)0 * nan + a", "nan"),
    ("(T)0 / zero", "nan"),
    ("zero / zero", "nan"),
    ("(a * zero) / zero", "nan"),
    ("(a / infinity) * infinity", "nan"),
    ("GpuMath.sqrt(-a) * GpuMath.sqrt(-a)", "nan"),
    ("(T)1 / ((T)0 - zero)", "inf"),
    ("counted(big, a) - big", "0"),
    ("(big - a) * (a * (T)0.3) - ((T)0.3 * a) * (big - a)", "0"),
    ("(a * LARGE * LARGE) * ((T)1 / LARGE)", "inf"),
    ("(a / LARGE * LARGE) * LARGE == a * LARGE ? (T)1 : (T)0", "1"),
    ("compensated(big, a)", "8"),
    ("low_half(big - a)", "-1"),
];

const PROGRAM: &str = "
import system.gpu;

// Kahan's sum of `big`, eight times `small`, and `-big`.
fun compensated(big: T, small: T): T {
    let (sum, excess) = (big, (T)0);
    for (let _step in 0..(int)small * 8) {
        let term = small - excess;
        let next = sum + term;
        excess = (next - sum) - term;
        sum = next;
    }
    return (sum - big) - excess;
}

fun counted(start: T, step: T): T {
    for (let _step in 0..8) {
        start += step;
    }
    return start;
}

// Veltkamp's split, which needs every use of the product to see it rounded.
fun low_half(x: T): T {
    let scaled = x * (T)9;
    return x - (scaled - (scaled - x));
}

@compute(1)
fun probe(@readonly values: GpuBuffer<T>, results: GpuBuffer<T>): void {
    let (a, zero, big, infinity, nan) = (values[0], values[1], values[2], values[3], values[4]);
    STATEMENTS
}

async fun main(): Result<Unit, GpuError> {
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    let values = device.buffer_from([(T)1, (T)0, BIG, (T)1 / (T)0, (T)0 / (T)0])?;
    let results = device.buffer_alloc<T>(COUNT)?;
    GpuShaders.probe.dispatch(device, GpuDispatch.threads_1d(1), values, results).await?;
    for (let result in results.read().await?) {
        System.println(result);
    }
}
";

#[test]
fn nothing_is_regrouped_or_folded_away() {
    let programs =
        [("float16", 11, 8), ("float", 24, 64), ("double", 53, 512)].map(|(ty, digits, half_range)| {
            let statements =
                CASES.iter().enumerate().map(|(k, case)| format!("results[{k}] = {};\n", case.0));
            let source = PROGRAM
                .replace("STATEMENTS", &statements.collect::<String>())
                .replace("COUNT", &CASES.len().to_string())
                .replace("BIG", &format!("(T){}.0d", 1u64 << digits))
                .replace("LARGE", &format!("(T){:e}d", 2f64.powi(half_range)))
                .replace('T', ty);
            let expected: String = CASES.iter().map(|case| format!("// prints: {}\n", case.1)).collect();
            let only = if ty == "double" { "// only: cpu vulkan cuda\n" } else { "" };
            (ty.to_owned(), source + &expected + only)
        });
    for_each(programs, assert_prints_everywhere);
}
