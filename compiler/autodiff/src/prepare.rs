//! Gives a function the simple use of memory that both modes rely on: it works on its own locals,
//! and an opaque call takes whole locals that nothing else writes.

use crate::opaque::{Opaque, written_arguments};
use crate::subject::local_like;
use dreamc_ir::{Builder, Function, Inst, Module, Role, Substitution, Value, substitute, walk};
use dreamc_passes::Places;
use rustc_hash::FxHashSet;

/// Makes `function` work on a copy of each parameter that it writes, and write it back at the end.
pub(crate) fn copy_written_params(function: &mut Function, roles: &[Role]) {
    let places = Places::of(function, &function.body.insts);
    let mut written = FxHashSet::default();
    walk(&function.body.insts, &mut |inst| written.extend(places.written_by(function, inst)));
    let params = function.body.params.iter().copied().zip(roles.iter().copied());
    let params: Vec<(Value, Role)> = params.filter(|(param, _)| written.contains(param)).collect();
    Builder::rewrite(function, |builder, insts, yields| {
        let mut copies = Substitution::default();
        for &(param, role) in &params {
            let copy = local_like(builder, param);
            if role != Role::Output {
                builder.copy(copy, param);
            }
            copies.insert(param, copy);
        }
        let mut body = dreamc_ir::Region { insts, ..Default::default() };
        body.walk_mut(&mut |inst| substitute(&mut inst.args, &copies));
        builder.insts().extend(body.insts);
        for (param, _) in params.into_iter().filter(|(_, role)| *role != Role::Input) {
            builder.copy(param, copies[&param]);
        }
        yields
    });
}

pub(crate) fn isolate_opaque_calls(module: &Module, function: &mut Function) {
    Builder::rewrite(function, |builder, insts, yields| {
        isolate(module, builder, insts);
        yields
    });
}

fn isolate(module: &Module, builder: &mut Builder, insts: Vec<Inst>) {
    for mut inst in insts {
        for region in &mut inst.regions {
            builder.open();
            isolate(module, builder, std::mem::take(&mut region.insts));
            region.insts = builder.close(Vec::new(), Vec::new()).insts;
        }
        builder.span = inst.span;
        let roles = Opaque::of(module, &inst).map_or(&[][..], |call| &call.derivatives.roles);
        let changed = if roles.is_empty() { Vec::new() } else { written_arguments(module, builder, &inst) };
        let mut written = Vec::new();
        for (arg, &role) in inst.args.iter_mut().zip(roles) {
            if builder.ty(*arg).as_place().is_some() {
                let copy = local_like(builder, *arg);
                if role != Role::Output {
                    builder.copy(copy, *arg);
                }
                if changed.contains(arg) {
                    written.push((*arg, copy));
                }
                *arg = copy;
            }
        }
        builder.push(inst);
        written.into_iter().for_each(|(place, copy)| builder.copy(place, copy));
    }
}
