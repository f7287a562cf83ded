//! Functions for other people's shaders.

use crate::{Shader, ShaderParam};
use dreamc_diagnostics::Span;

/// An `@export` function, as the code of one thread. Nothing calls it.
#[derive(Clone, Debug)]
pub struct Export {
    /// Its parameters end in the *outputs*: the last value of each of `refs`, and then any result. Each is a fixed
    /// array of one, whose places the function fills and never reads.
    pub shader: Shader,
    /// The positions of its `ref` parameters.
    pub refs: Vec<usize>,
    pub has_result: bool,
    /// Where its declaration starts.
    pub start: Span,
}

impl Export {
    /// The parameters before the outputs.
    pub fn inputs(&self) -> &[ShaderParam] {
        let params = &self.shader.params;
        &params[..params.len() - self.refs.len() - usize::from(self.has_result)]
    }
}
