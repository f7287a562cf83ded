//! Finds the parameters that a file of weights stands for, and chooses where each goes.

mod tensors;

use crate::{Archive, Options};
use dreamc_diagnostics::Diagnostic;
use dreamc_formats::NamedTensors;
use dreamc_ir::{Bundle, Export, Module, Shader, ShaderParam, ShaderParamKind, Shape};
use dreamc_plan::{Supply, codes, is_packed_table};
use dreamc_targets::{buffer_contents, layout};
use serde_json::{Value as Json, json};
use tensors::{Reader, Stored};

/// A layer with no more numbers is written out, while all that are stay within the next limit.
const MOST_LAYER_CONSTANTS: u32 = 1024;
const MOST_WRITTEN_OUT: u32 = 8192;
/// A driver may copy a longer array for each thread.
const MOST_BUFFER_CONSTANTS: usize = 64;
/// The code counts halves with an I32.
const MOST_PACKED_BYTES: usize = i32::MAX as usize;

#[derive(Default)]
pub(crate) struct Weights {
    /// For each exported function, one for each of its inputs.
    pub supplies: Vec<Vec<Supply>>,
    pub packed: Vec<u8>,
    pub reflection: Vec<Json>,
    /// Each with what it was made from, since functions may share it.
    placed: Vec<(Json, Supply)>,
    written_out: u32,
}

impl Weights {
    pub fn read(module: &Module, options: &Options) -> Result<Self, Diagnostic> {
        let params = || module.exports.iter().flat_map(Export::inputs);
        if let Some(name) = options.inputs.iter().find(|name| !params().any(|it| is_within(&it.name, name))) {
            return Err(Diagnostic::error(
                codes::BAD_WEIGHTS,
                format!("no exported function has the parameter `{name}`"),
            ));
        }
        let mut weights = Self::default();
        for export in &module.exports {
            let mut supplies = vec![Supply::Caller; export.inputs().len()];
            if let Some(file) = options.weights {
                for (position, stored) in
                    (Finder { module, export, file, inputs: options.inputs }).find_all()?
                {
                    supplies[position] = weights.place(module, &export.inputs()[position], stored)?;
                }
            }
            weights.supplies.push(supplies);
        }
        Ok(weights)
    }

    fn place(&mut self, module: &Module, param: &ShaderParam, stored: Stored) -> Result<Supply, Diagnostic> {
        let Stored { tensors, bytes, len } = stored;
        let (contents, is_small) = match (param.kind, param.layer) {
            (ShaderParamKind::Value(shape), _) => {
                (json!({ "layout": layout(module, module.shape(shape)) }), true)
            }
            (ShaderParamKind::Buffer { element, .. }, layer) => {
                let element = module.shape(element);
                let cells: usize = element.leaves().iter().map(|leaf| leaf.cells() as usize).sum();
                let is_small = layer.is_none() && cells * len as usize <= MOST_BUFFER_CONSTANTS;
                let mut contents = buffer_contents(module, element, layer);
                contents["length"] = len.into();
                (contents, is_small)
            }
        };
        let mut entry = json!({ "parameter": param.name, "tensors": tensors, "contents": contents });
        if let Some((_, supply)) = self.placed.iter().find(|(known, _)| *known == entry) {
            return Ok(supply.clone());
        }
        let numbers = param.layer.map(|layer| (layer.inputs + 1) * layer.outputs);
        let numbers =
            numbers.filter(|&it| it <= MOST_LAYER_CONSTANTS && self.written_out + it <= MOST_WRITTEN_OUT);
        self.written_out += numbers.unwrap_or(0);
        let offset = (!is_small && numbers.is_none()).then_some(self.packed.len());
        let supply = match offset {
            None => Supply::Constant(bytes),
            Some(offset) if offset + bytes.len() > MOST_PACKED_BYTES => {
                return Err(refusal(param, "the packed weights would pass the limit of 2 GiB".into()));
            }
            Some(offset) => {
                self.packed.extend(bytes);
                self.packed.resize(self.packed.len().next_multiple_of(16), 0);
                Supply::Packed { first_word: (offset / 4) as u32, len }
            }
        };
        self.placed.push((entry.clone(), supply.clone()));
        let is_long = |shape| {
            module
                .shape(shape)
                .leaves()
                .iter()
                .any(|leaf| is_packed_table(leaf.cells() as usize, leaf.scalar.bytes()))
        };
        let is_packed =
            offset.is_some() || matches!(param.kind, ShaderParamKind::Value(shape) if is_long(shape));
        entry["stored"] = if is_packed { "packed" } else { "constants" }.into();
        entry["offset"] = offset.into();
        self.reflection.push(entry);
        Ok(supply)
    }
}

/// Looks for the parameters of one function.
struct Finder<'a> {
    module: &'a Module,
    export: &'a Export,
    file: &'a Archive,
    inputs: &'a [String],
}

impl Finder<'_> {
    /// Each with its position among the inputs.
    fn find_all(&self) -> Result<Vec<(usize, Stored)>, Diagnostic> {
        let (shader, mut found) = (&self.export.shader, Vec::new());
        let mut arguments = shader.arguments();
        let is_input = |at: &usize| *at < self.export.inputs().len() && !self.export.refs.contains(at);
        arguments.retain(|(_, bundle)| bundle.parts().iter().all(is_input));
        let holds = |bundle: &Bundle, test: &dyn Fn(usize) -> bool| bundle.parts().into_iter().any(test);
        let is_layer = |at: usize| shader.params[at].layer.is_some();
        let models = arguments.iter().filter(|(_, bundle)| holds(bundle, &is_layer)).count();
        for (name, bundle) in &arguments {
            let is_named = self.has_any(name);
            if !is_named && !holds(bundle, &|at| self.is_trained(shader, at)) {
                continue;
            }
            // PyTorch saves a model's tensors without a name for the model itself.
            let is_bare = !is_named
                && models == 1
                && holds(bundle, &is_layer)
                && match bundle {
                    Bundle::Struct { fields, .. } if fields.iter().any(|(field, _)| self.has_any(field)) => {
                        true
                    }
                    Bundle::Part(_) => self.file.contains("weight"),
                    _ => !self.numbered("").is_empty(),
                };
            self.find(bundle, if is_bare { "" } else { name }, &mut found)?;
        }
        self.check_tables(&found)?;
        Ok(found)
    }

    fn has_any(&self, name: &str) -> bool {
        self.file.names().iter().any(|tensor| is_within(tensor, name))
    }

    /// The parts of `name` that have a number and a `weight` or a `bias`, in order.
    fn numbered(&self, name: &str) -> Vec<String> {
        let (names, prefix) = (self.file.names(), joined(name, ""));
        let number = |tensor: &&str| match tensor.strip_prefix(&prefix)?.split_once('.')? {
            (number, "weight" | "bias") => number.parse::<u32>().ok(),
            _ => None,
        };
        let mut numbers: Vec<u32> = names.iter().filter_map(number).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().map(|number| format!("{prefix}{number}")).collect()
    }

    /// Whether the file must have it: a layer, a hash grid, or a buffer that is no texture's.
    fn is_trained(&self, shader: &Shader, position: usize) -> bool {
        match shader.params[position].kind {
            ShaderParamKind::Buffer { .. } => shader.textures().iter().all(|&(_, at)| at != position),
            ShaderParamKind::Value(shape) => grid_features(self.module.shape(shape)).is_some(),
        }
    }

    fn find(&self, bundle: &Bundle, name: &str, found: &mut Vec<(usize, Stored)>) -> Result<(), Diagnostic> {
        let (params, parts) = (self.export.inputs(), bundle.parts());
        let is_callers = |&at: &usize| self.inputs.iter().any(|input| is_within(&params[at].name, input));
        if parts.iter().all(is_callers) {
            return Ok(());
        }
        let (param, reader) = (&params[parts[0]], Reader { module: self.module, file: self.file });
        let refuse = |reason: String| match (self.has_any(name), param.layer) {
            (false, None) => refusal(param, reason)
                .help(format!("if the shader that calls it supplies this, pass `--input {}`", param.name)),
            (true, Some(_)) if !self.has_any(&joined(name, "bias")) => {
                refusal(param, reason).help("save zeros for a layer that has no bias")
            }
            _ => refusal(param, reason),
        };
        // `nn.Sequential` numbers its activations too, so its layers are taken in order.
        let numbered = self.numbered(name);
        if !numbered.is_empty() && parts.iter().all(|&at| params[at].layer.is_some() && !is_callers(&at)) {
            if numbered.len() != parts.len() {
                let (listed, count) = (numbered.join("`, `"), parts.len());
                return Err(refusal(
                    param,
                    format!("the weights have the layers `{listed}`, but the function takes {count}"),
                ));
            }
            return parts
                .iter()
                .zip(numbered)
                .try_for_each(|(&at, name)| self.find(&Bundle::Part(at), &name, found));
        }
        match bundle {
            &Bundle::Part(position) => found.push((position, reader.parameter(param, name).map_err(refuse)?)),
            &Bundle::Texture(kind, position) => {
                found.extend((position..).zip(reader.texture(kind, param, name).map_err(refuse)?));
            }
            Bundle::Array(elements) => {
                let next = joined(name, &elements.len().to_string());
                if self.has_any(&next) {
                    let reason = format!(
                        "the weights have `{next}`, but the array ends at the index {}",
                        elements.len() - 1
                    );
                    return Err(refusal(param, reason));
                }
                for (index, element) in elements.iter().enumerate() {
                    self.find(element, &joined(name, &index.to_string()), found)?;
                }
            }
            Bundle::Struct { fields, .. } => {
                fields.iter().try_for_each(|(field, part)| self.find(part, &joined(name, field), found))?;
            }
        }
        Ok(())
    }

    /// A hash grid gives NaN for a table of another length.
    fn check_tables(&self, found: &[(usize, Stored)]) -> Result<(), Diagnostic> {
        let params = self.export.inputs();
        let is_table = |at: &usize| {
            matches!(params[*at].kind, ShaderParamKind::Buffer { .. }) && params[*at].layer.is_none()
        };
        let tables: Vec<_> = found.iter().filter(|(at, _)| is_table(at)).map(|(_, stored)| stored).collect();
        if tables.len() < (0..params.len()).filter(is_table).count() {
            return Ok(());
        }
        for (position, grid) in found {
            let ShaderParamKind::Value(shape) = params[*position].kind else { continue };
            let (Some(features), Some(&entries)) =
                (grid_features(self.module.shape(shape)), grid.bytes.last_chunk())
            else {
                continue;
            };
            let wanted = i64::from(i32::from_le_bytes(entries)) * features;
            if !tables.is_empty() && tables.iter().all(|table| i64::from(table.len) != wanted) {
                let lengths = tables.iter().map(|table| format!("`{}` has {}", table.tensors[0], table.len));
                let reason = format!(
                    "the grid needs a table of {wanted} values, but {}",
                    Vec::from_iter(lengths).join(" and ")
                );
                return Err(refusal(&params[*position], reason));
            }
        }
        Ok(())
    }
}

/// For a `GpuHashGrid`, whose last field counts its entries: the features in each.
fn grid_features(shape: &Shape) -> Option<i64> {
    let Shape::Struct { name, .. } = shape else { return None };
    name.strip_prefix("GpuHashGrid<")?.strip_suffix('>')?.rsplit(", ").next()?.parse().ok()
}

/// Whether `name` is `whole`, or a part of it.
fn is_within(name: &str, whole: &str) -> bool {
    name.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn joined(whole: &str, part: &str) -> String {
    if whole.is_empty() { part.into() } else { format!("{whole}.{part}") }
}

fn refusal(param: &ShaderParam, reason: String) -> Diagnostic {
    Diagnostic::error(codes::BAD_WEIGHTS, reason)
        .label(param.span, format!("`{}` comes from the weights", param.name))
}
