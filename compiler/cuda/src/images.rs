//! Texture objects, each of which is an image with one sampler.

use crate::writer::Writer;
use dreamc_ir::Inst;
use dreamc_plan::{Image, Sampler};
use dreamc_text::{Expr, Statements};

impl Writer<'_> {
    /// The kernel's parameters for them.
    pub fn declare_texture_objects(&mut self) -> Vec<String> {
        let pass = self.pass;
        let declare = |(image, sampler): (&Image, Sampler)| {
            let name = self.names.fresh(&format!("{}_{}", image.name, sampler.name()));
            let parameter = format!("unsigned long long {name}");
            self.texture_objects.insert((image.parameter, sampler), (name, image.is_layered));
            parameter
        };
        pass.sampled_images().map(declare).collect()
    }

    pub fn sample(&mut self, inst: &Inst, sampler: Sampler) {
        let (object, is_layered) = &self.texture_objects[&(Image::parameter_of(self.source, inst), sampler)];
        let [layer, level, u, v] = [1, 2, 3, 4].map(|operand| self.value(inst.args[operand]));
        let call = match is_layered {
            true => format!("dream::sample_layer({object}, {layer}, {u}, {v}, {level})"),
            false => format!("dream::sample({object}, {u}, {v}, {level})"),
        };
        let texel = self.hold("texel", "dream::vec4<float>", call);
        for (&result, component) in inst.results.iter().zip(["x", "y", "z", "w"]) {
            self.alias(result, Expr::primary(format!("{texel}.{component}")));
        }
    }
}
