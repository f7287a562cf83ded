//! Transposes the calls that were not inlined.

use super::sweep::{Adjoints, Sweep};
use crate::linear::{clear, convert_like, copy_converting, load_widened};
use crate::opaque::Opaque;
use crate::subject::local_like;
use dreamc_ir::{Differentiation, FunctionId, Inst, Mode, Op, Role, Type, Value};

impl Sweep<'_> {
    pub(super) fn reverse_call(&mut self, call: Opaque, inst: &Inst, adjoints: &mut Adjoints) {
        let seeded = inst.results.iter().any(|result| adjoints.contains_key(result));
        if !seeded
            && !call.varied(inst).any(|(arg, role)| role == Role::Output && self.subject.is_active(arg))
        {
            return;
        }
        let module = self.subject.module;
        let (scalars, shadowed): (Vec<_>, Vec<_>) =
            call.varied(inst).partition(|&(arg, _)| self.builder.ty(arg).is_float());
        let shadows = shadowed.iter().enumerate().map(|(position, &(arg, role))| {
            let adapter = call.derivatives.backward.map(|adapter| &module.functions[adapter]);
            self.shadow_argument(
                arg,
                role,
                adapter.and_then(|adapter| adapter.param_types().nth(inst.args.len() + position)),
            )
        });
        let shadows: Vec<Value> = shadows.collect();
        let floats: Vec<Value> =
            inst.results.iter().copied().filter(|&result| self.builder.ty(result).is_float()).collect();
        let seeds = floats.iter().map(|&result| match adjoints.swap_remove(&result) {
            Some(seed) => convert_like(self.builder, seed, result),
            None => self.builder.zero(self.builder.ty(result).item()),
        });
        let seeds: Vec<Value> = seeds.collect();

        let gradient_types: Vec<Type> = scalars.iter().map(|&(arg, _)| self.builder.ty(arg)).collect();
        let (op, args, results) = match (call.derivatives.backward, call.derivatives.forward) {
            (Some(adapter), _) => {
                (Op::Call(adapter), [&inst.args[..], &shadows, &seeds].concat(), Vec::new())
            }
            (None, Some(adapter)) => self.transposed_forward(call, adapter, inst, &shadows, &seeds),
            (None, None) => {
                let op = backward_of(call.callee, call.derivatives.roles.clone());
                (op, [&inst.args[..], &shadows, &seeds].concat(), self.builder.types(&inst.results))
            }
        };
        let gradients = self.builder.emit(op, &args, &[&results[..], &gradient_types].concat());

        for (&(arg, _), &gradient) in scalars.iter().zip(&gradients[results.len()..]) {
            self.accumulate(adjoints, arg, gradient);
        }
        for (&(arg, role), &given) in shadowed.iter().zip(&shadows) {
            if let (Role::Input, Some(place), Some(shadow)) =
                (role, self.builder.ty(arg).as_place(), self.shadow(arg))
            {
                self.builder.for_each_cell(place.len, |builder, cell| {
                    let gradient = load_widened(builder, given, cell);
                    builder.store(shadow, cell, gradient);
                });
            }
        }
    }

    /// The shadow of a place or buffer, in the type that a derivative takes it in.
    fn shadow_argument(&mut self, arg: Value, role: Role, expected: Option<Type>) -> Value {
        let ty = self.builder.ty(arg);
        let known = self.shadow(arg);
        if ty.as_place().is_none() {
            return known.unwrap_or_else(|| self.builder.zero(expected.unwrap_or(ty).item()));
        }
        let given = local_like(self.builder, arg);
        match (role, known) {
            (Role::Output, Some(shadow)) => copy_converting(self.builder, given, shadow),
            _ => clear(self.builder, given),
        }
        given
    }

    /// A custom forward derivative is linear in its tangents, so its transpose is its gradient along
    /// them, taken anywhere. Gives the request, its operands, and the types of the function's results.
    fn transposed_forward(
        &mut self,
        call: Opaque,
        adapter: FunctionId,
        inst: &Inst,
        shadows: &[Value],
        seeds: &[Value],
    ) -> (Op, Vec<Value>, Vec<Type>) {
        let function = &self.subject.module.functions[adapter];
        let mut args = inst.args.to_vec();
        let mut roles = vec![Role::Constant; args.len()];
        for ((_, role), ty) in call.varied(inst).zip(function.param_types().skip(inst.args.len())) {
            roles.push(role);
            args.push(match ty.as_place() {
                None => self.builder.zero(ty.item()),
                Some(place) => {
                    let tangents = self.builder.local(place.item, place.len);
                    clear(self.builder, tangents);
                    tangents
                }
            });
        }
        args.extend(shadows);
        args.extend(seeds.iter().map(|&seed| {
            let item = self.builder.ty(seed).item();
            self.builder.zero(item)
        }));
        args.extend(seeds);
        (backward_of(adapter, roles), args, function.result_types().collect())
    }
}

fn backward_of(function: FunctionId, roles: Vec<Role>) -> Op {
    Op::Differentiate(Box::new(Differentiation { function, mode: Mode::Backward, roles }))
}
