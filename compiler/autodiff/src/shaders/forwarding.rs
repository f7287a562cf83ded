//! Store-to-load forwarding: a thread that reads what it has just stored uses the value, and so need not log it.

use super::accesses::{Access, Addresses, Kind, all_accesses, has_barriers};
use dreamc_ir::{Binary, Builder, Compare, Function, Inst, Op, Scalar, Type, Value};

/// A store that nothing has overwritten: its access, its element and cell, and its value.
type Stored = (Access, [Value; 2], Value);

pub(super) fn forward_stores(function: &mut Function) {
    let addresses = Addresses::of(function);
    Builder::rewrite(function, |b, insts, yields| {
        forward(b, &addresses, insts, Vec::new());
        yields
    });
}

fn forward(b: &mut Builder, addresses: &Addresses, insts: Vec<Inst>, mut known: Vec<Stored>) {
    for mut inst in insts {
        b.span = inst.span;
        let own = all_accesses(b, addresses, std::slice::from_ref(&inst));
        let before = if inst.op == Op::If { known.clone() } else { Vec::new() };
        let waits = has_barriers(std::slice::from_ref(&inst));
        known.retain(|(stored, ..)| !waits && !own.iter().any(|it| it.writes() && it.overlaps(stored)));
        for region in &mut inst.regions {
            b.open();
            let known = if inst.op == Op::If { before.clone() } else { known.clone() };
            forward(b, addresses, std::mem::take(&mut region.insts), known);
            region.insts = b.close(Vec::new(), Vec::new()).insts;
        }
        match (&inst.op, &own[..]) {
            (Op::BufferStore { .. }, &[store]) if b.body.params.contains(&store.buffer) => {
                known.push((store, [inst.args[1], inst.args[2]], inst.args[3]));
            }
            (Op::BufferLoad { .. }, &[load]) if load.buffer == inst.args[0] => {
                let is_same = |&&(store, at, value): &&Stored| {
                    store == Access { kind: Kind::Store, ..load }
                        && at == inst.args[1..]
                        && b.ty(value) == b.ty(inst.results[0])
                };
                if let Some(&(.., value)) = known.iter().find(is_same) {
                    define_as(b, &inst, value);
                    continue;
                }
            }
            _ => {}
        }
        b.push(inst);
    }
}

/// A store outside the buffer was dropped, and the load gives zero.
fn define_as(b: &mut Builder, load: &Inst, value: Value) {
    let length = b.value(Op::BufferLength, &load.args[..1], Type::I32);
    let [element, length] = [load.args[1], length].map(|it| b.bitcast(it, Scalar::U32));
    let (has_element, has_cell) =
        (b.compare(Compare::Less, element, length), b.compare_with(Compare::GreaterEqual, load.args[2], 0.0));
    let is_inside = b.binary(Binary::And, has_element, has_cell);
    let (is_inside, zero) = (b.splat_like(is_inside, b.ty(value)), b.zero(b.ty(value).item()));
    b.define(load.results[0], Op::Select, &[is_inside, value, zero]);
}
