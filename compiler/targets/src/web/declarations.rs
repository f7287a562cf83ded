//! The TypeScript types of shaders, from their reflection.

use crate::{Built, Names};
use serde_json::{Value, json};

/// Words that cannot name a type or a parameter.
const KEYWORDS: &str = "any arguments as await bigint boolean break case catch class const continue debugger \
    default delete do else enum eval export extends false finally for function if implements import in infer \
    instanceof interface intrinsic keyof let never new null number object package private protected public \
    readonly return static string super switch symbol this throw true try typeof undefined unique unknown var \
    void while with yield";

/// The types that the declarations define or use.
const TYPES: &str = "Counts Grid ShaderBuffer LayerValues Layer RawBuffer BufferArgument Shader Array ArrayLike \
    GpuSampler GpuStorageTexture GPUTexture \
    Promise Readonly Record GPUBuffer GPUCommandEncoder GPUComputePassEncoder GPUDevice GPURequestAdapterOptions \
    Int8Array Uint8Array Uint16Array Int32Array Uint32Array BigInt64Array BigUint64Array Float32Array \
    Float64Array";

struct Writer<'a> {
    names: Names,
    /// Each struct's layout and name.
    known: Vec<(&'a Value, String)>,
    interfaces: String,
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_default()
}

fn list<'a>(object: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> {
    object[field].as_array().into_iter().flatten()
}

/// `exports` has each shader with the name that it is exported by.
pub(super) fn write(exports: &[(String, &Built)]) -> String {
    let mut names = Names::avoiding(&format!("{KEYWORDS} {TYPES}"));
    // A type and a value may share a name, but not when the value is exported under an alias.
    exports.iter().for_each(|(name, _)| _ = names.claim(name));
    let mut writer = Writer { names, known: Vec::new(), interfaces: String::new() };
    let shaders: String = exports.iter().map(|(name, shader)| writer.shader(name, shader)).collect();
    writer.interfaces + &shaders
}

/// A property's name, in quotes if it needs them.
fn key(name: &str) -> String {
    let is_plain = Names::avoiding("").claim(name) == name;
    if is_plain { name.into() } else { Value::from(name).to_string() }
}

fn scalar(ty: &str) -> &'static str {
    match ty {
        "bool" => "boolean",
        "i64" | "u64" => "bigint",
        _ => "number",
    }
}

/// What a buffer of these is read as, if not as a plain array.
fn typed_array(element: &Value) -> Option<&'static str> {
    Some(match Some(text(element, "type")).filter(|_| element["kind"] == "scalar")? {
        "i8" => "Int8Array",
        "u8" => "Uint8Array",
        "u16" => "Uint16Array",
        "i32" => "Int32Array",
        "u32" => "Uint32Array",
        "i64" => "BigInt64Array",
        "u64" => "BigUint64Array",
        // Not every project's `lib` has `Float16Array`.
        "f16" => "ArrayLike<number>",
        "f32" => "Float32Array",
        "f64" => "Float64Array",
        _ => return None,
    })
}

impl<'a> Writer<'a> {
    fn shader(&mut self, name: &str, shader: &'a Built) -> String {
        let (mut labels, mut arguments, mut buffers) =
            (Names::avoiding(KEYWORDS), String::new(), String::new());
        let parameters = &shader.reflection["parameters"];
        let each = list(&shader.reflection, "parameters").enumerate();
        let plain = each.map(|(position, it)| json!({ "name": it["name"], "parameter": position })).collect();
        for bundle in shader.reflection["signature"].as_array().unwrap_or(&plain) {
            let (name, (ty, allocators)) = (text(bundle, "name"), self.bundle(bundle, parameters));
            arguments += &format!("    {}: {ty},\n", labels.claim(name));
            buffers.extend(allocators.map(|allocators| format!("    {}: {allocators};\n", key(name))));
        }
        format!(
            "\ndeclare const ${name}: Shader<\n  [\n{arguments}  ],\n  {{\n{buffers}  }}\n>;\nexport {{ ${name} as {name} }};\n"
        )
    }

    /// The type of an argument, and that of the allocators of its buffers if it has any.
    fn bundle(&mut self, bundle: &Value, parameters: &'a Value) -> (String, Option<String>) {
        if let Some(position) = bundle["parameter"].as_u64() {
            return self.parameter(&parameters[position as usize]);
        }
        if bundle["texture"].is_u64() {
            return ("GPUTexture".into(), None);
        }
        if let Some(position) = bundle["storage_texture"].as_u64() {
            let (element, types) = self.elements(&parameters[position as usize]);
            let given =
                format!("device: GPUDevice, width: number, height: number, texels?: ArrayLike<{element}>");
            let allocator = format!("({given}) => GpuStorageTexture<ShaderBuffer<{types}>>");
            return (format!("GpuStorageTexture<BufferArgument<{types}>>"), Some(allocator));
        }
        if bundle["elements"].is_array() {
            let (element, allocators) = self.bundle(&bundle["elements"][0], parameters);
            return (
                format!("ArrayLike<{element}>"),
                allocators.map(|allocators| format!("Array<{allocators}>")),
            );
        }
        let (mut fields, mut all) = (String::new(), String::new());
        for field in list(bundle, "fields") {
            let (name, (ty, allocators)) = (key(text(field, "name")), self.bundle(field, parameters));
            fields += &format!(" {name}: {ty};");
            all.extend(allocators.map(|allocators| format!(" {name}: {allocators};")));
        }
        (format!("{{{fields} }}"), Some(format!("{{{all} }}")))
    }

    fn parameter(&mut self, parameter: &'a Value) -> (String, Option<String>) {
        let allocator = |contents: &str, buffer: &str| {
            Some(format!("(device: GPUDevice, contents: {contents}) => {buffer}"))
        };
        if parameter["kind"] == "value" {
            return (self.ty(&parameter["type"]), None);
        } else if parameter["layer"].is_object() {
            return ("Layer | RawBuffer".into(), allocator("LayerValues", "Layer"));
        }
        let (element, types) = self.elements(parameter);
        let contents = format!("ArrayLike<{element}> | number");
        (format!("BufferArgument<{types}>"), allocator(&contents, &format!("ShaderBuffer<{types}>")))
    }

    /// The type of a buffer's elements, and the arguments of its `ShaderBuffer`.
    fn elements(&mut self, buffer: &'a Value) -> (String, String) {
        let element = self.ty(&buffer["element"]);
        let types =
            typed_array(&buffer["element"]).map_or(element.clone(), |array| format!("{element}, {array}"));
        (element, types)
    }

    /// Declares each struct on its first use.
    fn ty(&mut self, layout: &'a Value) -> String {
        match text(layout, "kind") {
            "scalar" => scalar(text(layout, "type")).into(),
            "vector" => {
                let count = layout["count"].as_u64().unwrap_or_default() as usize;
                format!("[{}]", vec![scalar(text(layout, "type")); count].join(", "))
            }
            "array" => format!("{}[]", self.ty(&layout["element"])),
            _ if layout["sampler"] == true => "GpuSampler".into(),
            _ => match self.known.iter().find(|(known, _)| *known == layout) {
                Some((_, name)) => name.clone(),
                None if layout["variants"].is_array() => self.union(layout),
                None => self.interface(layout),
            },
        }
    }

    fn union(&mut self, layout: &'a Value) -> String {
        let mut variants = String::new();
        for variant in list(layout, "variants") {
            let field =
                |field: &'a Value| format!(" {}: {};", key(text(field, "name")), self.ty(&field["type"]));
            let fields: String = list(variant, "fields").map(field).collect();
            let payload = if fields.is_empty() { fields } else { format!(" payload: {{{fields} }};") };
            variants += &format!("\n  | {{ variant: {};{payload} }}", variant["name"]);
        }
        let name = self.names.claim(text(layout, "name"));
        self.interfaces += &format!("\nexport type {name} ={variants};\n");
        self.known.push((layout, name.clone()));
        name
    }

    fn interface(&mut self, layout: &'a Value) -> String {
        let field =
            |field: &'a Value| format!("  {}: {};\n", key(text(field, "name")), self.ty(&field["type"]));
        let fields: String = list(layout, "fields").map(field).collect();
        let name = self.names.claim(text(layout, "name"));
        self.interfaces += &format!("\nexport interface {name} {{\n{fields}}}\n");
        self.known.push((layout, name.clone()));
        name
    }
}
