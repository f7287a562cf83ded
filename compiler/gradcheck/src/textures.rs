//! The textures that a subject is given, whose plain data must agree with their buffers.

use dreamc_ir::{FunctionId, Module, TextureKind};

/// 4 x 3 texels and a second level, in one layer of `Rgba32Float`.
const SAMPLED: [usize; 6] = [4, 3, 2, 1, 4, 11];
const SAMPLED_FLOATS: usize = (4 * 3 + 2) * 4;

/// Each with the position of its buffer among the function's parameters. Its plain data come next.
pub(crate) struct Textures(Vec<(TextureKind, usize)>);

impl Textures {
    pub fn of(module: &Module, id: FunctionId) -> Self {
        let Some(shader) = module.shaders.iter().find(|shader| shader.function == id) else {
            let own = module.textures.iter().filter(|texture| texture.function == id);
            return Self(own.map(|texture| (texture.kind, texture.position)).collect());
        };
        Self(
            shader
                .textures()
                .into_iter()
                .map(|(kind, param)| (kind, shader.first_leaf(module, param)))
                .collect(),
        )
    }

    /// That of the parameter at `position`, if it is the buffer of a sampled texture.
    pub fn length(&self, position: usize) -> Option<usize> {
        self.0.contains(&(TextureKind::Sampled, position)).then_some(SAMPLED_FLOATS)
    }

    /// The value of the parameter at `position`, if it is among a texture's plain data. `size` is that of a storage texture.
    pub fn number(&self, position: usize, size: [usize; 2]) -> Option<f64> {
        self.0.iter().find_map(|&(kind, buffer)| {
            let fields = if kind == TextureKind::Sampled { &SAMPLED[..] } else { &size };
            fields.get(position.checked_sub(buffer + 1)?).map(|&field| field as f64)
        })
    }
}
