//! Forward mode: each active value is followed by its tangent.

use crate::derive::Request;
use crate::kinks::sides::Sides;
use crate::layers::Layer;
use crate::linear::{
    clear, convert, convert_like, copy_converting, derivative_type, load_widened, widen, zero_derivative,
};
use crate::opaque::{Opaque, is_repeatable};
use crate::subject::{Subject, leaf_type, local_like};
use crate::{rules, subgroups};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{
    Builder, Compare, Differentiation, Function, FunctionId, Inst, Item, LayerOp, LayerShape, Mode, Module,
    Op, Region, Role, Substitution, Tile, TileOp, Type, Value,
};
use rustc_hash::FxHashMap;

pub(crate) fn derive(
    module: &Module,
    function: &mut Function,
    request: &Request,
    plain_twins: &FxHashMap<FunctionId, FunctionId>,
) -> Result<(), Diagnostic> {
    let params = function.body.params.iter().copied().zip(request.differentiation.roles.iter().copied());
    let varied: Vec<_> = params.filter(|(_, role)| *role != Role::Constant).zip(&request.shadows).collect();
    let floats: Vec<Value> =
        function.body.yields.iter().copied().filter(|&value| function.ty(value).is_float()).collect();
    let with_role = |wanted: Role| {
        varied
            .iter()
            .filter(move |((_, role), (_, nonzero))| *role == wanted && *nonzero)
            .map(|((param, _), _)| *param)
    };
    let wanted = floats.iter().zip(&request.wanted).filter(|(_, wanted)| **wanted).map(|(&value, _)| value);
    let subject =
        Subject::new(module, function, with_role(Role::Input), wanted.chain(with_role(Role::Output)))?;

    Builder::rewrite(function, |builder, insts, mut yields| {
        let tangents = Substitution::default();
        let mut pass =
            Forward { builder, subject, tangents, plain_twins, nested: request.is_nested(), sides: None };
        for &((param, role), &(ty, _)) in &varied {
            let shadow = pass.builder.param(ty);
            if pass.subject.is_active(param) {
                let tangent = if ty.is_float() { widen(pass.builder, shadow) } else { shadow };
                pass.tangents.insert(param, tangent);
            } else if role == Role::Output {
                clear(pass.builder, shadow);
            }
        }
        insts.into_iter().for_each(|inst| pass.inst(inst));
        for result in floats {
            let tangent = pass.tangent(result);
            yields.push(convert_like(pass.builder, tangent, result));
        }
        yields
    });
    Ok(())
}

/// Makes a shader carry tangents. Each of `shadowed` is a buffer, with the type of a new parameter for them.
/// `arrays` has that type for each workgroup array.
pub(crate) fn derive_shader(
    module: &Module,
    function: &mut Function,
    shadowed: &[(Value, Type)],
    arrays: &[(Value, u32, Type)],
    plain_twins: &FxHashMap<FunctionId, FunctionId>,
) -> Result<(), Diagnostic> {
    let buffers = || shadowed.iter().map(|&(buffer, _)| buffer);
    let subject = Subject::within(module, function, buffers(), buffers(), true)?;
    Builder::rewrite(function, |builder, insts, yields| {
        let mut tangents: Substitution =
            shadowed.iter().map(|&(buffer, ty)| (buffer, builder.param(ty))).collect();
        for &(array, len, ty) in arrays.iter().filter(|array| subject.is_active(array.0)) {
            tangents.insert(array, builder.value(Op::WorkgroupArray { len }, &[], ty));
        }
        let mut pass = Forward { builder, subject, tangents, plain_twins, nested: true, sides: None };
        insts.into_iter().for_each(|inst| pass.inst(inst));
        yields
    });
    Ok(())
}

/// Follows the tangents in `direction` as far as `sides` needs them, and lets it rewrite the lengths.
pub(crate) fn take_sides(
    module: &Module,
    function: &mut Function,
    direction: &[(Value, Value)],
    sides: &mut Sides,
    plain_twins: &FxHashMap<FunctionId, FunctionId>,
) -> Result<(), Diagnostic> {
    let subject = Subject::new(module, function, direction.iter().map(|&(input, _)| input), sides.guides())?;
    Builder::rewrite(function, |builder, insts, yields| {
        let widened = |&(input, given): &(Value, Value)| {
            (input, if builder.ty(given).is_float() { widen(builder, given) } else { given })
        };
        let tangents = direction.iter().filter(|(input, _)| subject.is_active(*input)).map(widened).collect();
        let mut pass = Forward { builder, subject, tangents, plain_twins, nested: true, sides: Some(sides) };
        insts.into_iter().for_each(|inst| pass.inst(inst));
        yields
    });
    Ok(())
}

struct Forward<'a> {
    builder: &'a mut Builder,
    subject: Subject<'a>,
    /// For a place or buffer, the one that holds its tangents. Whatever is missing is zero.
    tangents: Substitution,
    plain_twins: &'a FxHashMap<FunctionId, FunctionId>,
    nested: bool,
    sides: Option<&'a mut Sides>,
}

impl Forward<'_> {
    fn tangent(&mut self, value: Value) -> Value {
        self.tangents.get(&value).copied().unwrap_or_else(|| zero_derivative(self.builder, value))
    }

    fn new_tangent(&mut self, value: Value) -> Value {
        let ty = derivative_type(self.builder, value);
        let tangent = self.builder.new_value(ty);
        self.tangents.insert(value, tangent);
        tangent
    }

    fn inst(&mut self, inst: Inst) {
        self.builder.span = inst.span.derivative();
        if !inst.regions.is_empty() {
            return self.structured(inst);
        }
        if self.sides.as_mut().is_some_and(|sides| sides.take(self.builder, &inst, &mut self.tangents)) {
            return;
        }
        if let Some(call) = Opaque::of(self.subject.module, &inst)
            && inst.results.iter().chain(&inst.args).any(|&value| self.subject.is_active(value))
        {
            return self.call(call, inst);
        }
        self.builder.push(inst.clone());
        if let Op::Layer(op, shape) = inst.op {
            self.layer(op, shape, &inst);
        } else if inst.op == Op::Store {
            if let Some(&shadow) = self.tangents.get(&inst.args[0]) {
                let tangent = self.tangent(inst.args[2]);
                let tangent = convert_like(self.builder, tangent, shadow);
                self.builder.store(shadow, inst.args[1], tangent);
            }
        } else if matches!(
            inst.op,
            Op::BufferStore { .. } | Op::Atomic { .. } | Op::Tile(TileOp::Store(_) | TileOp::AddTo(_))
        ) {
            self.write_tangent(&inst);
        } else if let [result] = inst.results[..]
            && self.subject.is_active(result)
            && let Some(tangent) = self.result_tangent(&inst, result)
        {
            self.tangents.insert(result, tangent);
        }
    }

    /// Only a whole shader writes to a buffer that has tangents.
    fn write_tangent(&mut self, inst: &Inst) {
        let (mut args, last) = (inst.args.clone(), inst.args.len() - 1);
        let is_written = |_: &&Value| self.subject.in_shader && self.builder.ty(args[last]).is_float();
        let Some(&shadow) = self.tangents.get(&args[0]).filter(is_written) else { return };
        (args[0], args[last]) = (shadow, self.tangent(args[last]));
        let ty = self.builder.ty(args[last]);
        self.builder.emit(inst.op.clone(), &args, &[ty][..inst.results.len()]);
    }

    fn result_tangent(&mut self, inst: &Inst, result: Value) -> Option<Value> {
        let builder = &mut *self.builder;
        let ty = derivative_type(builder, result);
        match inst.op {
            Op::Local => Some(builder.local(ty, builder.place_type(result).len)),
            Op::Load => Some(load_widened(builder, *self.tangents.get(&inst.args[0])?, inst.args[1])),
            Op::BufferLoad { leaf, .. } => {
                let shadow = *self.tangents.get(&inst.args[0])?;
                let stored = leaf_type(self.subject.module, builder, shadow, leaf);
                let stored = builder.ty(result).with_lane(stored);
                Some(self.load_tangent(inst, shadow, stored, ty))
            }
            Op::Tile(TileOp::Load(_)) => {
                let shadow = *self.tangents.get(&inst.args[0])?;
                let scalar = leaf_type(self.subject.module, builder, shadow, 0);
                let stored = Tile { scalar, ..builder.ty(result).as_tile()? };
                Some(self.load_tangent(inst, shadow, stored.into(), ty))
            }
            Op::Subgroup(op) => {
                let tangent = *self.tangents.get(&inst.args[0])?;
                Some(subgroups::forward(builder, op, inst, tangent))
            }
            _ => rules::tangent(builder, inst, &self.tangents),
        }
    }

    fn load_tangent(&mut self, load: &Inst, shadow: Value, stored: Item, ty: Item) -> Value {
        let tangent = self.unless_frozen(Some(shadow), |builder, moves| {
            let args = [shadow, load.args[1], load.args[2]];
            vec![if moves { builder.value(load.op.clone(), &args, stored) } else { builder.zero(stored) }]
        });
        convert(self.builder, tangent[0], ty)
    }

    /// `emit` is told whether a buffer has tangents. A one-sided function learns that only when it is called.
    fn unless_frozen(
        &mut self,
        shadow: Option<Value>,
        emit: impl Fn(&mut Builder, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        let Some(shadow) = shadow.filter(|_| self.sides.is_some()) else { return emit(self.builder, true) };
        let length = self.builder.value(Op::BufferLength, &[shadow], Type::I32);
        let moves = self.builder.compare_with(Compare::Greater, length, 0.0);
        self.builder.if_else(moves, |builder| emit(builder, true), |builder| emit(builder, false)).to_vec()
    }

    fn layer(&mut self, op: LayerOp, shape: LayerShape, inst: &Inst) {
        if !inst.results.iter().any(|&result| self.subject.is_active(result)) {
            return;
        }
        let (result, tangent) = (inst.results[0], self.tangents.get(&inst.args[2]).copied());
        let shadows = [0, 1].map(|buffer| self.tangents.get(&inst.args[buffer]).copied());
        let tangents = self.unless_frozen(shadows[0], |builder, moves| {
            let layer = Layer { inst, op, shape, shadows: shadows.map(|shadow| shadow.filter(|_| moves)) };
            vec![layer.forward(builder, tangent).unwrap_or_else(|| zero_derivative(builder, result))]
        });
        self.tangents.insert(result, tangents[0]);
    }

    fn structured(&mut self, mut inst: Inst) {
        let count = inst.results.len();
        let is_active = |&position: &usize| {
            self.subject.is_active(if inst.is_loop() {
                inst.carried_at(position).1
            } else {
                inst.results[position]
            })
        };
        let active: Vec<usize> = (0..count).filter(is_active).collect();
        if inst.is_loop() {
            let carried: Vec<_> = active.iter().map(|&position| inst.carried_at(position)).collect();
            for (initial, param, ..) in carried {
                inst.args.push(self.tangent(initial));
                inst.regions[0].params.push(self.new_tangent(param));
            }
        }
        for region in &mut inst.regions {
            let Region { params, insts, mut yields } = std::mem::take(region);
            self.builder.open();
            insts.into_iter().for_each(|inst| self.inst(inst));
            let first = yields.len() - count;
            for position in &active {
                yields.push(self.tangent(yields[first + position]));
            }
            *region = self.builder.close(params, yields);
        }
        for position in active {
            inst.results.push(self.new_tangent(inst.results[position]));
        }
        self.builder.push(inst);
    }

    fn call(&mut self, call: Opaque, inst: Inst) {
        let module = self.subject.module;
        let mut args = inst.args.to_vec();
        for (arg, role) in call.varied(&inst) {
            let expected = call
                .derivatives
                .forward
                .and_then(|adapter| module.functions[adapter].param_types().nth(args.len()));
            args.push(self.shadow_argument(arg, role, expected));
        }
        let floats: Vec<Value> =
            inst.results.iter().copied().filter(|&value| self.builder.ty(value).is_float()).collect();
        let types = self.builder.types(&[&inst.results[..], &floats].concat());
        let op = call.derivatives.forward.map(Op::Call).unwrap_or_else(|| {
            let function = self.plain_twins.get(&call.callee).copied().unwrap_or(call.callee);
            let roles = call.derivatives.roles.clone();
            Op::Differentiate(Box::new(Differentiation { function, mode: Mode::Forward, roles }))
        });
        let results = self.builder.emit(op, &args, &types);

        // An enclosing backward pass must still meet the call whose derivative is custom.
        let only_backward = call.derivatives.backward.is_some() && call.derivatives.forward.is_none();
        if self.sides.is_some() || self.nested && only_backward && is_repeatable(module, call.callee) {
            self.builder.push(inst.clone());
        } else if let Some(emitted) = self.builder.insts().last_mut() {
            emitted.results[..inst.results.len()].copy_from_slice(&inst.results);
        }
        for (&result, &tangent) in floats.iter().zip(&results[inst.results.len()..]) {
            self.tangents.insert(result, widen(self.builder, tangent));
        }
        for ((arg, role), &given) in call.varied(&inst).zip(&args[inst.args.len()..]) {
            if let (Role::Output, Some(&shadow)) = (role, self.tangents.get(&arg)) {
                copy_converting(self.builder, shadow, given);
            }
        }
    }

    /// The tangent of an argument, in the type that a derivative takes it in.
    fn shadow_argument(&mut self, arg: Value, role: Role, expected: Option<Type>) -> Value {
        let ty = self.builder.ty(arg);
        let known = self.tangents.get(&arg).copied();
        if ty.as_place().is_none() {
            let tangent = known.unwrap_or_else(|| self.builder.zero(expected.unwrap_or(ty).item()));
            return convert_like(self.builder, tangent, arg);
        }
        let given = local_like(self.builder, arg);
        match (role, known) {
            (Role::Output, _) => {}
            (_, Some(shadow)) => copy_converting(self.builder, given, shadow),
            (_, None) => clear(self.builder, given),
        }
        given
    }
}
