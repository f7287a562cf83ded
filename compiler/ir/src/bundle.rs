//! A struct, tuple or fixed array that holds buffers, as a parameter of a shader.

use crate::{Shader, TextureKind};

/// How the parts of one argument hang together. Each part is a parameter of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bundle {
    /// A position in [`Shader::params`].
    Part(usize),
    /// The position of its buffer. Its plain data are the next parameter.
    Texture(TextureKind, usize),
    /// Never empty.
    Array(Vec<Bundle>),
    Struct {
        name: String,
        fields: Vec<(String, Bundle)>,
    },
}

impl Bundle {
    /// They are consecutive.
    pub fn parts(&self) -> Vec<usize> {
        match self {
            Self::Part(position) => vec![*position],
            Self::Texture(_, position) => vec![*position, position + 1],
            Self::Array(elements) => elements.iter().flat_map(Self::parts).collect(),
            Self::Struct { fields, .. } => fields.iter().flat_map(|(_, field)| field.parts()).collect(),
        }
    }

    fn textures(&self) -> Vec<(TextureKind, usize)> {
        match self {
            Self::Part(_) => Vec::new(),
            &Self::Texture(kind, position) => vec![(kind, position)],
            Self::Array(elements) => elements.iter().flat_map(Self::textures).collect(),
            Self::Struct { fields, .. } => fields.iter().flat_map(|(_, field)| field.textures()).collect(),
        }
    }
}

impl Shader {
    /// Each with the position of its buffer in `params`.
    pub fn textures(&self) -> Vec<(TextureKind, usize)> {
        self.bundles.iter().flat_map(|(_, bundle)| bundle.textures()).collect()
    }

    /// What a caller passes, by name: the bundles, and each parameter that is in none.
    pub fn arguments(&self) -> Vec<(String, Bundle)> {
        let (mut arguments, mut position) = (Vec::new(), 0);
        while let Some(param) = self.params.get(position) {
            let bundle = self.bundles.iter().find(|(_, bundle)| bundle.parts().first() == Some(&position));
            let argument = bundle.cloned().unwrap_or_else(|| (param.name.clone(), Bundle::Part(position)));
            position += argument.1.parts().len();
            arguments.push(argument);
        }
        arguments
    }
}
