//! Describes a plan as JSON, for a host that runs it without our runtime.

use crate::assumptions::Assumptions;
use crate::{Code, Devices, Format};
use dreamc_ir::{
    Bundle, LayerShape, Module, Op, Scalar, Shader, ShaderParamKind, Shape, TextureKind, Variant, walk,
};
use dreamc_plan::{ArgumentSpace, Arrangement, Contract, Image, Input, Limits, Pass, Plan, Sampler, Scratch};
use serde_json::{Value, json};

pub(crate) struct Subject<'a> {
    pub module: &'a Module,
    pub shader: &'a Shader,
    pub contract: &'a Contract,
    pub devices: &'a Devices,
    pub plan: &'a Plan,
}

/// For each parameter of the shader's function: its length, if it holds a layer's gradients.
pub fn gradient_lengths(module: &Module, shader: &Shader) -> Vec<Option<usize>> {
    let body = &module.functions[shader.function].body;
    let mut lengths = vec![None; body.params.len()];
    walk(&body.insts, &mut |inst| {
        let Op::Layer(_, LayerShape { inputs, outputs, packed: false }) = inst.op else { return };
        for (buffer, length) in inst.args.iter().zip([inputs * outputs, outputs]) {
            if let Some(position) = body.params.iter().position(|param| param == buffer) {
                lengths[position] = Some(length as usize);
            }
        }
    });
    lengths
}

/// `object`, with the fields of `more` after its own.
pub(crate) fn joined(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}

impl Subject<'_> {
    /// `code` is that of each pass.
    pub fn reflection(&self, code: &[Code], limits: Limits, assumptions: &Assumptions) -> Value {
        let Self { shader, contract, plan, .. } = self;
        let buffer_name = |buffer: usize| &contract.names[contract.buffers[buffer].parameter];
        let pairs = contract.pairs.iter().map(|&(a, b)| json!([buffer_name(a), buffer_name(b)]));
        // A host that knows only version 1 would go wrong with these forms of scratch and with tables, and nowhere else.
        let is_new = plan.scratch.iter().any(|scratch| scratch.per_element.len() > 1 || scratch.bytes > 0);
        let has_tables = plan.passes.iter().flat_map(|pass| &pass.bindings).any(|it| !it.contents.is_empty());
        let version = match () {
            () if !self.devices.features.0.is_empty() => 4,
            () if !shader.textures().is_empty() => 3,
            () if is_new || has_tables => 2,
            () => 1,
        };
        let mut reflection = json!({
            "version": version,
            "shader": shader.name,
            "target": self.devices.format.name(),
            "profile": self.devices.profile.name,
            "exact": plan.exact,
            "workgroup_size": shader.workgroup_size,
            "parameters": self.parameters(),
            "equal_lengths": pairs.collect::<Value>(),
            "features": assumptions.features,
            "limits": limits,
            "scratch": plan.scratch.iter().map(|scratch| self.scratch(scratch)).collect::<Value>(),
            "passes": plan.passes.iter().zip(code).map(|(pass, code)| self.pass(pass, code)).collect::<Value>(),
        });
        if !shader.bundles.is_empty() {
            reflection["signature"] = named_bundles(&shader.arguments());
        }
        if !assumptions.facts.is_empty() {
            reflection["assumes"] = assumptions.facts.clone().into();
        }
        reflection
    }

    fn parameters(&self) -> Value {
        let (module, lengths) = (self.module, gradient_lengths(self.module, self.shader));
        let mut buffers = self.contract.buffers.iter();
        let parameters = self.shader.params.iter().map(|param| match param.kind {
            ShaderParamKind::Buffer { element, readonly } => {
                let usage = buffers.next().expect("the contract lists every buffer");
                if self.contract.textures.contains(&usage.parameter) {
                    return json!({ "name": param.name, "kind": "texture" });
                }
                let buffer = json!({
                    "name": param.name,
                    "kind": "buffer",
                    "readonly": readonly,
                    "atomic": usage.atomic,
                    "stride": module.shape(element).packing().stride(),
                    "element": layout(module, module.shape(element)),
                });
                match (param.layer, lengths[usage.parameter]) {
                    (Some(shape), _) if shape.packed => joined(buffer, layer(shape)),
                    (_, Some(length)) => joined(buffer, json!({ "length": length })),
                    _ => buffer,
                }
            }
            ShaderParamKind::Value(shape) => {
                json!({ "name": param.name, "kind": "value", "type": layout(module, module.shape(shape)) })
            }
        });
        parameters.collect()
    }

    fn scratch(&self, scratch: &Scratch) -> Value {
        let room = |&(parameter, bytes): &(usize, u64)| json!({ "bytes_per_element": bytes, "of": self.contract.names[parameter] });
        let size = match &scratch.per_element[..] {
            [] if scratch.bytes > 0 => {
                json!({ "bytes": scratch.bytes, "bytes_per_group": scratch.bytes_per_group })
            }
            [] => json!({ "bytes_per_group": scratch.bytes_per_group }),
            [only] => room(only),
            rooms => {
                json!({ "rooms": rooms.iter().map(room).collect::<Value>(), "alignment": scratch.alignment })
            }
        };
        joined(json!({ "name": scratch.name }), size)
    }

    fn source(&self, input: Input) -> Value {
        let names = &self.contract.names;
        match input {
            Input::Parameter(parameter) => json!({ "parameter": names[parameter] }),
            Input::Length(parameter) => json!({ "length": names[parameter] }),
            Input::Groups(axis) => json!({ "groups": axis as usize }),
            Input::Grid => unreachable!("`dreamc build` plans for a grid that the host knows"),
            Input::Arranged => {
                let layers =
                    self.plan.arranged.iter().map(|&(parameter, it)| arranged(&names[parameter], it));
                json!({ "arranged_layers": layers.collect::<Value>() })
            }
            Input::Tables(_) => {
                let mut bindings = self
                    .plan
                    .passes
                    .iter()
                    .flat_map(|pass| pass.bindings.iter().filter(|it| pass.inputs[it.input] == input));
                json!({ "words": bindings.next().map(|binding| &binding.contents) })
            }
            Input::Scratch(scratch) => json!({ "scratch": scratch }),
        }
    }

    /// In HLSL, `binding` with its register.
    fn with_register(&self, binding: Value, class: char, number: usize) -> Value {
        match self.devices.format {
            Format::Hlsl => joined(binding, json!({ "register": format!("{class}{number}") })),
            _ => binding,
        }
    }

    fn arguments(&self, pass: &Pass) -> Value {
        let (block, number) = (&pass.arguments, pass.bindings.len());
        let place = json!({ "space": block.space, "binding": number });
        let place = match block.space {
            ArgumentSpace::Immediate => json!({ "space": block.space, "binding": null }),
            ArgumentSpace::Uniform => self.with_register(place, 'b', 0),
            ArgumentSpace::Storage => self.with_register(place, 't', number),
        };
        let fields = block.fields.iter().map(|field| {
            json!({
                "offset": field.offset,
                "type": scalar_name(field.stored),
                "count": field.cells.unwrap_or(1),
                "source": self.source(pass.inputs[field.input]),
            })
        });
        joined(place, json!({ "size": block.size, "fields": fields.collect::<Value>() }))
    }

    fn pass(&self, pass: &Pass, code: &Code) -> Value {
        let bindings = pass.bindings.iter().enumerate().map(|(number, binding)| {
            let source = self.source(pass.inputs[binding.input]);
            let description = json!({ "binding": number, "readonly": binding.readonly, "source": source });
            self.with_register(description, if binding.readonly { 't' } else { 'u' }, number)
        });
        let common = json!({
            "file": code.file,
            "entry_point": code.entry_point,
            "workgroup_size": pass.workgroup_size,
            "grid": {
                "per_element_of": pass.per_element_of.map(|parameter| &self.contract.names[parameter]),
                "merged_along_x": pass.grid.merged_along_x,
                "most_per_axis": pass.grid.most_per_axis,
                "most_in_all": (pass.grid.most_in_all != u64::MAX).then_some(pass.grid.most_in_all),
            },
            "bindings": bindings.collect::<Value>(),
            "arguments": self.arguments(pass),
        });
        joined(joined(common, self.images(pass)), code.particulars.clone())
    }

    /// The fields that only a pass with images has.
    fn images(&self, pass: &Pass) -> Value {
        let describe = |image: &Image, binding: usize| {
            let dimension = if image.is_layered { "2d-array" } else { "2d" };
            json!({ "binding": binding, "parameter": image.name, "dimension": dimension })
        };
        let address =
            |sampler: Sampler| json!({ "address": if sampler.wraps { "repeat" } else { "clamp-to-edge" } });
        if pass.images.is_empty() {
            return json!({});
        } else if self.devices.format == Format::Cuda {
            let objects = (pass.bindings.len()..).zip(pass.sampled_images());
            let objects =
                objects.map(|(number, (image, sampler))| joined(describe(image, number), address(sampler)));
            return json!({ "textures": objects.collect::<Value>() });
        }
        // Metal has slots of their own for each kind.
        let binding = |number: usize, position: usize| {
            if self.devices.format == Format::Msl { position } else { number }
        };
        let textures = pass.numbered_images().enumerate().map(|(position, (number, image))| {
            let filtered = json!({ "filtered": !image.samplers.is_empty() });
            self.with_register(joined(describe(image, binding(number, position)), filtered), 't', number)
        });
        let samplers = pass.numbered_samplers().enumerate().map(|(position, (number, sampler))| {
            self.with_register(
                joined(json!({ "binding": binding(number, position) }), address(sampler)),
                's',
                position,
            )
        });
        json!({ "textures": textures.collect::<Value>(), "samplers": samplers.collect::<Value>() })
    }
}

/// What the passes need as they were written. WGSL may take a word more than was planned, to show that a
/// barrier is uniform.
pub(crate) fn limits(plan: &Plan, passes: &[Code]) -> Limits {
    let written = passes.iter().flat_map(|code| &code.module).map(|module| workgroup_sizes(module).sum());
    Limits { workgroup_bytes: written.fold(plan.limits.workgroup_bytes, u64::max), ..plan.limits }
}

fn workgroup_sizes(module: &naga::Module) -> impl Iterator<Item = u64> {
    let shared =
        module.global_variables.iter().filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
    shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()).next_multiple_of(16).into())
}

fn named_bundles(bundles: &[(String, Bundle)]) -> Value {
    bundles.iter().map(|(name, part)| joined(json!({ "name": name }), bundle(part))).collect()
}

fn bundle(whole: &Bundle) -> Value {
    match whole {
        Bundle::Part(position) => json!({ "parameter": position }),
        Bundle::Texture(TextureKind::Sampled, position) => json!({ "texture": position }),
        Bundle::Texture(TextureKind::Storage, position) => json!({ "storage_texture": position }),
        Bundle::Array(elements) => json!({ "elements": elements.iter().map(bundle).collect::<Value>() }),
        Bundle::Struct { name, fields } => json!({ "struct": name, "fields": named_bundles(fields) }),
    }
}

/// What a buffer holds.
pub fn buffer_contents(module: &Module, element: &Shape, packed: Option<LayerShape>) -> Value {
    let contents = json!({ "stride": element.packing().stride(), "element": layout(module, element) });
    joined(contents, packed.map_or(Value::Null, layer))
}

fn layer(shape: LayerShape) -> Value {
    json!({
        "length": shape.packed_len(),
        "layer": {
            "inputs": shape.inputs,
            "outputs": shape.outputs,
            "panel_width": shape.stride(),
            "panel_stride": shape.index(0, shape.stride()),
        },
    })
}

fn arranged(parameter: &str, layer: Arrangement) -> Value {
    json!({
        "parameter": parameter,
        "transposed": layer.transposed,
        "bias_offset": (!layer.transposed).then_some(layer.offset),
        "matrix_offset": layer.matrix_offset(),
        "end": layer.end(),
    })
}

fn scalar_name(scalar: Scalar) -> String {
    format!("{scalar:?}").to_lowercase()
}

fn variant(module: &Module, variant: &Variant) -> Value {
    let fields = variant.fields.iter().enumerate().map(|(position, field)| {
        let name = if field.name.is_empty() { format!("item{position}") } else { field.name.clone() };
        json!({ "name": name, "type": layout(module, &field.shape), "slots": field.slots })
    });
    json!({ "name": variant.name, "tag": variant.tag, "fields": fields.collect::<Value>() })
}

pub fn layout(module: &Module, shape: &Shape) -> Value {
    let size = shape.packing().size;
    match shape {
        Shape::Scalar(scalar) => json!({ "kind": "scalar", "size": size, "type": scalar_name(*scalar) }),
        Shape::Vector(scalar, count) => {
            json!({ "kind": "vector", "size": size, "type": scalar_name(*scalar), "count": count })
        }
        Shape::Array(element, count) => {
            let stride = element.packing().stride();
            json!({ "kind": "array", "size": size, "count": count, "stride": stride, "element": layout(module, element) })
        }
        Shape::Struct { name, fields } => {
            let placed = fields.iter().zip(Shape::pack_fields(fields).0);
            let fields = placed.map(
                |((name, field), offset)| json!({ "name": name, "offset": offset, "type": layout(module, field) }),
            );
            let mut whole =
                json!({ "kind": "struct", "size": size, "name": name, "fields": fields.collect::<Value>() });
            if let Some(variants) = module.unions.get(shape) {
                whole["variants"] = variants.iter().map(|it| variant(module, it)).collect();
            }
            if shape.is_sampler() {
                whole["sampler"] = true.into();
            }
            whole
        }
    }
}
