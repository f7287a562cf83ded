//! What a shader requires of the buffers passed to it, on every device.

use crate::codes;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{
    HeapLayout, Module, Op, Place, Shader, ShaderParamKind, Shape, ShapeId, TextureKind, Type, walk,
};
use dreamc_passes::{BufferUses, written_buffers};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Debug, Default)]
pub struct Contract {
    /// One for each parameter of the shader's function: `particle.at.x`, say.
    pub names: Vec<String>,
    /// Where the host keeps the argument for each parameter of the shader's function.
    pub layout: HeapLayout,
    pub buffers: Vec<BufferUse>,
    /// Positions in `buffers` of values and their gradients, whose lengths must be equal.
    pub pairs: Vec<(usize, usize)>,
    /// The parameters of the shader's function that are the buffers of `GpuTexture`s. The plain data of each come next.
    pub textures: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct BufferUse {
    /// Its position among the parameters of the shader's function.
    pub parameter: usize,
    pub element: ShapeId,
    pub readonly: bool,
    /// Whether it receives atomics or gradients.
    pub atomic: bool,
    /// Whether the shader does nothing with its elements but add to them.
    pub only_summed: bool,
    /// What the shader really does, whatever it declares.
    pub access: Access,
}

/// What a dispatch, a copy or a clear does with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// It touches no element.
    Length,
    Read,
    /// It adds to elements, and cannot tell what they hold.
    Add,
    /// It may read any element, and write any.
    Update,
    /// It writes every element, and reads none. No shader is known to.
    Overwrite,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Self::Add | Self::Update | Self::Overwrite)
    }
}

impl Contract {
    pub fn of(module: &Module, shader: &Shader) -> Result<Self, Diagnostic> {
        let function = &module.functions[shader.function];
        let (mut names, mut buffers) = (Vec::new(), Vec::new());
        let all_uses = BufferUses::of(function, &function.body.insts);
        let mut written = FxHashSet::default();
        walk(&function.body.insts, &mut |inst| written.extend(written_buffers(function, inst)));
        for param in &shader.params {
            match param.kind {
                ShaderParamKind::Buffer { element, readonly } => {
                    let buffer = function.body.params[names.len()];
                    let uses = all_uses.get(&buffer);
                    let access = match uses {
                        None => Access::Length,
                        Some(uses) if uses.is_only_added_to() => Access::Add,
                        Some(_) if written.contains(&buffer) => Access::Update,
                        Some(_) => Access::Read,
                    };
                    let uses = uses.copied().unwrap_or_default();
                    buffers.push(BufferUse {
                        parameter: names.len(),
                        element,
                        readonly,
                        atomic: uses.is_atomic,
                        only_summed: !uses.is_touched_otherwise,
                        access,
                    });
                    names.push(param.name.clone());
                }
                ShaderParamKind::Value(shape) => name_leaves(module.shape(shape), &param.name, &mut names),
            }
        }
        let positions: FxHashMap<_, _> = buffers
            .iter()
            .enumerate()
            .map(|(k, buffer)| (function.body.params[buffer.parameter], k))
            .collect();
        let (mut pairs, mut paired_with_itself) = (Vec::new(), None);
        walk(&function.body.insts, &mut |inst| {
            let buffer = |operand: usize| positions.get(&inst.args[operand]).copied();
            match (inst.op == Op::PairBuffers).then(|| buffer(0).zip(buffer(1))).flatten() {
                Some((values, gradients)) if values == gradients => {
                    paired_with_itself.get_or_insert((inst.span, values));
                }
                Some(pair) => pairs.push(pair),
                None => {}
            }
        });
        if let Some((span, buffer)) = paired_with_itself {
            let name = &names[buffers[buffer].parameter];
            return Err(Diagnostic::error(
                codes::PAIRED_WITH_ITSELF,
                format!("`{name}` is paired with itself"),
            )
            .label(span, "its gradients would change the values that they are computed from")
            .help(format!("pass a second buffer for the gradients, or freeze it: `GpuDiffPair({name})`")));
        }
        pairs.sort_unstable();
        pairs.dedup();
        let layout = HeapLayout::new(function.param_types().map(|ty| match ty {
            Type::Place(place) => place,
            Type::Item(item) => Place { item, len: 1 },
        }));
        let sampled = shader.textures().into_iter().filter(|&(kind, _)| kind == TextureKind::Sampled);
        let textures = sampled.map(|(_, param)| shader.first_leaf(module, param)).collect();
        Ok(Self { names, layout, buffers, pairs, textures })
    }

    /// The position in `buffers` of a parameter of the shader's function.
    pub fn buffer_at(&self, parameter: usize) -> Option<usize> {
        self.buffers.binary_search_by_key(&parameter, |buffer| buffer.parameter).ok()
    }
}

fn name_leaves(shape: &Shape, path: &str, names: &mut Vec<String>) {
    match shape {
        Shape::Scalar(_) => names.push(path.into()),
        Shape::Vector(_, len) => {
            names.extend("xyzw".chars().take(*len as usize).map(|component| format!("{path}.{component}")));
        }
        Shape::Array(element, _) => name_leaves(element, path, names),
        Shape::Struct { fields, .. } => {
            fields.iter().for_each(|(name, field)| name_leaves(field, &format!("{path}.{name}"), names));
        }
    }
}
