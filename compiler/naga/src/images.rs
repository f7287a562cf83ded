//! Images and their samplers.

use crate::writer::{Expr, Writer};
use dreamc_ir::{Inst, TextureOp};
use dreamc_plan::{Image, Sampler};
use naga::{AddressSpace, Expression, ImageClass, ImageDimension, SampleLevel, ScalarKind, Span, TypeInner};

impl Writer<'_> {
    pub fn declare_images(&mut self) {
        let pass = self.pass;
        for (number, image) in pass.numbered_images() {
            let class = ImageClass::Sampled { kind: ScalarKind::Float, multi: false };
            let ty = TypeInner::Image { dim: ImageDimension::D2, arrayed: image.is_layered, class };
            let handle = self.handle(&image.name, number, ty);
            self.images.insert(image.parameter, (handle, image.is_layered));
        }
        for (number, sampler) in pass.numbered_samplers() {
            let handle = self.handle(sampler.name(), number, TypeInner::Sampler { comparison: false });
            self.samplers.insert(sampler, handle);
        }
    }

    fn handle(&mut self, name: &str, binding: usize, inner: TypeInner) -> Expr {
        let ty = self.module.types.insert(naga::Type { name: None, inner }, Span::UNDEFINED);
        self.global(name, AddressSpace::Handle, Some(binding), ty)
    }

    pub fn read_image(&mut self, op: TextureOp, inst: &Inst) {
        let (image, is_layered) = self.images[&Image::parameter_of(self.source, inst)];
        let array_index = is_layered.then(|| self.value(inst.args[1]));
        let [level, x, y] = [2, 3, 4].map(|operand| self.value(inst.args[operand]));
        let scalar = self.scalar(inst.args[3]);
        let ty = self.types().vector(scalar, 2);
        let coordinate = self.emit(Expression::Compose { ty, components: vec![x, y] });
        let texel = self.emit(match op {
            TextureOp::Sample { wraps } => Expression::ImageSample {
                image,
                sampler: self.samplers[&Sampler { wraps }],
                gather: None,
                coordinate,
                array_index,
                offset: None,
                level: SampleLevel::Exact(level),
                depth_ref: None,
                clamp_to_edge: false,
            },
            _ => Expression::ImageLoad { image, coordinate, array_index, sample: None, level: Some(level) },
        });
        self.name(texel, "texel");
        for (index, &result) in (0..).zip(&inst.results) {
            let channel = self.emit(Expression::AccessIndex { base: texel, index });
            self.define(result, channel, &[]);
        }
    }
}
