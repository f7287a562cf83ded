//! Where derivatives stop: `GpuDiff.detach` and `@no_diff`.

use crate::activity::can_vary;
use dreamc_ir::{
    Binary, Builder, Compare, Constant, Differentiability, Function, Inst, Op, Role, Substitution, Unary,
    Value, rewrite_function, substitute,
};

/// Writes `@no_diff` and `Detached` regions as `Detach` instructions, which survive inlining.
pub fn seal(function: &mut Function) {
    Builder::rewrite(function, |builder, insts, mut yields| {
        let mut map = Substitution::default();
        if let Differentiability::Marked(derivatives) = builder.differentiability.clone() {
            for (param, role) in builder.body.params.clone().into_iter().zip(derivatives.roles) {
                if role == Role::Constant {
                    map.insert(param, detached(builder, param));
                }
            }
        }
        seal_insts(builder, &mut map, insts, false);
        substitute(&mut yields, &map);
        yields
    });
}

fn detached(builder: &mut Builder, value: Value) -> Value {
    if can_vary(builder.ty(value)) { builder.unary(Unary::Detach, value) } else { value }
}

fn seal_insts(builder: &mut Builder, map: &mut Substitution, insts: Vec<Inst>, inside: bool) {
    for mut inst in insts {
        builder.span = inst.span;
        substitute(&mut inst.args, map);
        if inst.op == Op::Detached {
            let mut region = inst.regions.remove(0);
            seal_insts(builder, map, region.insts, true);
            substitute(&mut region.yields, map);
            map.extend(inst.results.into_iter().zip(region.yields));
            continue;
        }
        // Nothing that is handed over inside `detach` takes a derivative with it.
        let is_call = inst.op.is_call();
        let hands_over = matches!(
            inst.op,
            Op::Store
                | Op::BufferStore { .. }
                | Op::Atomic { .. }
                | Op::Subgroup(_)
                | Op::Tile(_)
                | Op::Bitcast(_)
                | Op::PackHalves
        );
        for arg in &mut inst.args {
            if inside && (is_call || hands_over && builder.ty(*arg).is_float()) {
                *arg = detached(builder, *arg);
            }
        }
        for region in &mut inst.regions {
            builder.open();
            seal_insts(builder, map, std::mem::take(&mut region.insts), inside);
            substitute(&mut region.yields, map);
            region.insts = builder.close(Vec::new(), Vec::new()).insts;
        }
        builder.push(inst);
    }
}

/// Removes `Detach`, `Scale` and `Norm`, once nothing will differentiate `function` again.
pub fn lower_remnants(function: &mut Function) {
    function.differentiability = Differentiability::Unmarked;
    let mut bounded = rustc_hash::FxHashMap::default();
    rewrite_function(function, |builder, inst| {
        let value = match (&inst.op, &inst.args[..]) {
            (Op::Unary(Unary::Detach), &[value]) => value,
            // Choosing the slope, not the product, leaves a multiplication that can fuse with a sum.
            (Op::Binary(Binary::Scale), &[slope, adjoint]) => {
                let zero = builder.number_like(adjoint, 0.0);
                let is_zero = builder.compare(Compare::Equal, adjoint, zero);
                let slope = builder.select(is_zero, zero, slope);
                builder.binary(Binary::Multiply, slope, adjoint)
            }
            // A GPU takes the greater of two pairs of F16s at once, but selects one by one.
            (Op::Select, &[condition, x, bound]) if bounded.get(&condition) == Some(&[x, bound]) => {
                builder.binary(Binary::Max, x, bound)
            }
            (&Op::Compare(op @ (Compare::Greater | Compare::Less)), &[x, y]) if builder.is_lanewise(inst) => {
                let [greater, bound] = if op == Compare::Greater { [x, y] } else { [y, x] };
                let is_number =
                    builder.constant(bound).and_then(Constant::as_float).is_some_and(f64::is_finite);
                bounded.extend(is_number.then_some((inst.results[0], [greater, bound])));
                return None;
            }
            (Op::Norm, components) => crate::norm::length(builder, components),
            _ => return None,
        };
        Some([value][..].into())
    });
}
