//! An `@export` function is lowered as any other, and called by one that has the parameters of a shader.

use crate::function::Lowering;
use crate::program::{Instance, ProgramLowering, cells_of};
use dreamc_ir::{self as ir, Op, ShaderParam, ShaderParamKind, Shape, Value};
use dreamc_sema::tree::Export;
use dreamc_sema::types::Type;

impl ProgramLowering<'_> {
    pub fn add_export(&mut self, export: &Export) {
        let (program, callee) = (self.program, self.function(export.function));
        let declared = &program.functions[export.function];
        let mut caller = Lowering::generated(self, declared.name.clone(), declared.span);
        caller.b.origin = declared.origin;
        let (mut args, mut outputs) = (Vec::new(), Vec::new());
        for local in declared.parameters.iter().map(|&id| &program.locals[id]) {
            let mut leaves = caller.take_parts(&local.name, local.ty);
            if local.is_by_ref() {
                let places = caller.temporaries(local.ty);
                caller.store_all(&places, &std::mem::replace(&mut leaves, places.clone()));
                outputs.push((local.name.as_str(), local.ty, places));
            }
            args.extend(leaves);
        }
        let has_result = declared.result != Type::VOID;
        let (result, leaves) = (caller.temporaries(declared.result), caller.leaves(declared.result));
        let (filled, returned): (Vec<_>, Vec<_>) = result
            .iter()
            .copied()
            .zip(leaves.iter().copied())
            .partition(|(_, leaf)| leaf.as_place().is_some());
        args.extend(filled.into_iter().map(|(place, _)| place));
        let (places, types): (Vec<_>, Vec<_>) = returned.into_iter().unzip();
        let values = caller.b.emit(Op::Call(callee), &args, &types);
        caller.store_all(&places, &values);
        outputs.extend(has_result.then_some(("result", declared.result, result)));
        outputs.iter().flat_map(|(_, _, places)| places).for_each(|&place| caller.copy_out(place));
        let function = caller.finish_generated(Vec::new());

        let mut shader = self.signature(&declared.name, &Instance::of(export.function), function);
        let by_ref = declared.parameters.iter().map(|&id| &program.locals[id]).filter(|it| it.is_by_ref());
        let refs = by_ref
            .filter_map(|local| shader.params.iter().position(|param| param.span == local.span))
            .collect();
        for (name, ty, _) in outputs {
            let shape = self.module.intern_shape(Shape::Array(Box::new(program.types.shape(ty)), 1));
            let kind = ShaderParamKind::Value(shape);
            shader.params.push(ShaderParam { name: name.into(), span: declared.span, kind, layer: None });
        }
        self.module.exports.push(ir::Export { shader, refs, has_result, start: export.start });
    }
}

impl Lowering<'_, '_> {
    fn temporaries(&mut self, ty: Type) -> Vec<Value> {
        self.leaves(ty).iter().map(|&leaf| self.temporary(leaf)).collect()
    }

    /// Copies a place to a new parameter.
    fn copy_out(&mut self, place: Value) {
        let scalars = self.lanes_of(place);
        let output = self.b.param(cells_of(self.b.ty(scalars)));
        self.b.copy(output, scalars);
    }
}
