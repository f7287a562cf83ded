//! Chooses which reads of textures go to the device's images, and lists the images of a pass.

use crate::emit::{one, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use crate::{Contract, Image, Sampler, Variant, cooperative};
use dreamc_ir::{Function, Module, Op, Scalar, TextureOp, Value, any_inst, walk};
use dreamc_passes::Settings;
use rustc_hash::FxHashMap;

/// The images that every graphics API lets one shader bind.
const MOST_IMAGES: usize = 16;

pub(crate) fn choose(
    module: &Module,
    kernel: &mut PassBuilder,
    context: &Context,
    variant: &Variant,
    settings: Settings,
) {
    if !any_inst(kernel.b.insts(), |inst| matches!(inst.op, Op::Texture(_))) {
        return;
    }
    let params = &kernel.b.body.params;
    let textures: FxHashMap<Value, usize> =
        context.contract.textures.iter().map(|&parameter| (params[parameter], parameter)).collect();
    let filters =
        context.profile.filters_textures && !context.exact && (1..=MOST_IMAGES).contains(&textures.len());
    let loads = variant.loads_images && context.profile.loads_images();
    rewrite_all(&mut kernel.b, |b, inst| {
        let parameter = inst.args.first().and_then(|buffer| textures.get(buffer));
        match (&inst.op, parameter) {
            (Op::Texture(TextureOp::Filters), _) => one(b.bool(filters)),
            (&Op::Texture(op), Some(&parameter)) if loads || op != TextureOp::Load => {
                let args = [&[b.i32(parameter as i32)], &inst.args[1..]].concat();
                Some(b.emit(inst.op.clone(), &args, &b.types(&inst.results)))
            }
            (Op::Texture(_), _) => Some([b.zero(Scalar::F32); 4][..].into()),
            (Op::BufferLoad { .. }, Some(_)) if loads => one(b.zero(Scalar::F32)),
            _ => None,
        }
    });
    // Later steps must not meet the side that was not chosen.
    cooperative::as_function(&mut kernel.b, |function| {
        dreamc_passes::optimize_with(module, function, settings)
    });
}

/// Those that `function` reads, in the order of the shader's parameters.
pub(crate) fn used_by(function: &Function, contract: &Contract) -> Vec<Image> {
    let mut images: Vec<Image> = Vec::new();
    walk(&function.body.insts, &mut |inst| {
        let Op::Texture(op) = inst.op else { return };
        let parameter = Image::parameter_of(function, inst);
        let position =
            images.binary_search_by_key(&parameter, |image| image.parameter).unwrap_or_else(|position| {
                let name = contract.names[parameter].clone();
                images.insert(
                    position,
                    Image { name, parameter, is_layered: false, samplers: Default::default() },
                );
                position
            });
        images[position].is_layered |= function.integer(inst.args[1]) != Some(0);
        if let TextureOp::Sample { wraps } = op {
            images[position].samplers.insert(Sampler { wraps });
        }
    });
    images
}
