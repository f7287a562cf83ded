//! Every arithmetic operation on every scalar, against `Op::evaluate`.
#![allow(unsafe_code)]

use super::{builder, session};
use dreamc_cranelift::abi::SCALARS;
use dreamc_ir::{Binary, Compare, Constant, Module, Op, Place, Scalar, Stage, Unary};

/// The edges of each type, and of each conversion to a narrower one.
fn samples(scalar: Scalar) -> Vec<Constant> {
    if scalar == Scalar::Bool {
        return [false, true].map(Constant::bool).into();
    }
    if scalar.is_float() {
        let sizes =
            [0.0, 3e-8, 6.1e-5, 0.1, 0.5, 1.0, 1.00048828125 + f64::EPSILON, 1.5, 2.5, 3.0, 200.7, 65504.0];
        let sizes =
            sizes.into_iter().chain([65519.0, 65520.0, 2.2e9, 5e9, 1e19, 1e30, f64::INFINITY, f64::NAN]);
        return sizes.flat_map(|size| [size, -size]).map(|x| Constant::float(scalar, x)).collect();
    }
    let sizes =
        [0, 1, 2, 7, 33, 127, 128, 2049, 65520, (1 << 24) + 1, 1 << 31, (1 << 60) + (1 << 36) + 1, 1 << 63];
    sizes.into_iter().flat_map(|size| [size, -size]).map(|x| Constant::integer(scalar, x)).collect()
}

/// Calls `check` with a function that applies the compiled `op` to constants.
fn compiled(
    op: &Op,
    operands: &[Scalar],
    result: Scalar,
    check: impl FnOnce(&dyn Fn(&[Constant]) -> Constant),
) {
    let mut builder = builder();
    let scalars = (0..3).map(|k| operands.get(k).copied().unwrap_or(result)).chain([result]);
    let places: Vec<_> = scalars.map(|scalar| builder.param(Place { item: scalar.into(), len: 1 })).collect();
    let args: Vec<_> = places[..operands.len()].iter().map(|&place| builder.get(place)).collect();
    let value = builder.value(op.clone(), &args, result);
    builder.set(places[3], value);
    let mut module = Module::default();
    let function = module.functions.alloc(builder.finish(Vec::new()));
    let session = session(module);
    type Code = extern "C" fn(&u64, &u64, &u64, &mut u64);
    // SAFETY: the function takes four places, and makes no call that needs a running session.
    let code = unsafe { std::mem::transmute::<*const u8, Code>(session.compile(function).unwrap()) };
    check(&|args| {
        let ([x, y, z], mut bits) = ([0, 1, 2].map(|k| args.get(k).map_or(0, |arg| arg.bits)), 0);
        code(&x, &y, &z, &mut bits);
        Constant { item: result.into(), bits }
    });
}

/// Functions that the system computes may differ in the last bits, and a minimum in a zero's sign.
fn agree(op: &Op, got: Constant, expected: Constant) -> bool {
    let (Some(x), Some(y)) = (got.as_float(), expected.as_float()) else { return got == expected };
    let slack = match op {
        Op::Binary(Binary::Min | Binary::Max) => return x == y || x.is_nan() && y.is_nan(),
        Op::Unary(Unary::Sqrt | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc) => 0,
        Op::Unary(Unary::Negate | Unary::Abs) => 0,
        Op::Unary(_) | Op::Binary(Binary::Pow | Binary::Atan2) => 2,
        _ => 0,
    };
    got.bits.abs_diff(expected.bits) <= slack || x.is_nan() && y.is_nan()
}

fn compare_all(op: Op, operands: &[Scalar], result: Scalar) {
    let mut cases = vec![Vec::new()];
    for &scalar in operands {
        let extend = |case: &Vec<Constant>| {
            samples(scalar).into_iter().map(|x| [&case[..], &[x]].concat()).collect::<Vec<_>>()
        };
        cases = cases.iter().flat_map(extend).collect();
    }
    compiled(&op, operands, result, |apply| {
        // The reference has no result where the host panics.
        for (case, expected) in cases.iter().filter_map(|case| Some((case, op.evaluate(case)?))) {
            let got = apply(case);
            assert!(agree(&op, got, expected), "{op:?} of {case:x?}: {got:x?}, expected {expected:x?}");
        }
    });
}

#[test]
fn every_operation_agrees_with_the_reference() {
    let reaches_the_host = |op: Op| op.stages().contains(&Stage::Counted);
    for scalar in SCALARS {
        for &op in Unary::ALL.iter().filter(|&&op| op.accepts(scalar) && reaches_the_host(Op::Unary(op))) {
            compare_all(Op::Unary(op), &[scalar], scalar);
        }
        for &op in Binary::ALL.iter().filter(|&&op| op.accepts(scalar) && reaches_the_host(Op::Binary(op))) {
            compare_all(Op::Binary(op), &[scalar; 2], scalar);
        }
        for &op in Compare::ALL.iter().filter(|op| op.accepts(scalar)) {
            compare_all(Op::Compare(op), &[scalar; 2], Scalar::Bool);
        }
        if scalar.is_float() {
            compare_all(Op::Fma, &[scalar; 3], scalar);
        }
        compare_all(Op::Select, &[Scalar::Bool, scalar, scalar], scalar);
        for to in SCALARS.into_iter().filter(|&to| to != Scalar::Bool) {
            compare_all(Op::Convert(to), &[scalar], to);
            if scalar != Scalar::Bool && scalar.bytes() == to.bytes() {
                compare_all(Op::Bitcast(to), &[scalar], to);
            }
        }
    }
}

#[test]
fn every_half_survives_a_register_and_rounds_as_the_half_crate_does() {
    compiled(&Op::Bitcast(Scalar::U16), &[Scalar::F16], Scalar::U16, |apply| {
        (0..=0xffff)
            .for_each(|bits| assert_eq!(apply(&[Constant { item: Scalar::F16.into(), bits }]).bits, bits));
    });
    compiled(&Op::Convert(Scalar::F16), &[Scalar::F32], Scalar::F16, |apply| {
        // Each tie between two halves, and its neighbours.
        let ties = (0x3200_0000u32..0x4800_0000).step_by(0x1000);
        for x in ties.flat_map(|bits| [bits - 1, bits, bits + 1]).map(f32::from_bits) {
            let got = apply(&[Constant::float(Scalar::F32, x.into())]);
            assert_eq!(got.bits, u64::from(half::f16::from_f32(x).to_bits()), "{x}");
        }
    });
}
