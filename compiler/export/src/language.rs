//! The five languages, and how each spells types and declarations.

use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Scalar, Target};
use dreamc_plan::{Profile, codes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Wgsl,
    Glsl,
    Hlsl,
    Msl,
    Cuda,
}

use Language::*;

impl Language {
    /// As `--target` and reflection spell it.
    pub fn name(self) -> &'static str {
        ["wgsl", "glsl", "hlsl", "msl", "cuda"][self as usize]
    }

    pub(crate) fn extension(self) -> &'static str {
        ["wgsl", "glsl", "hlsl", "metal", "cu"][self as usize]
    }

    /// As messages spell it.
    pub(crate) fn title(self) -> String {
        self.name().to_uppercase()
    }

    /// The caller chooses the compiler and its flags, so all but CUDA's count as a browser's.
    pub(crate) fn profile(self) -> Profile {
        let target = Some(if self == Cuda { Target::Cuda } else { Target::WebGpu });
        Profile { target, filters_textures: false, ..Profile::portable_webgpu() }
    }

    /// Whether a function takes its buffers as pointers. Otherwise the file declares them.
    pub(crate) fn has_pointers(self) -> bool {
        matches!(self, Msl | Cuda)
    }

    /// Refuses a type that the language lacks, or has only behind a directive at the top of the caller's file.
    pub(crate) fn require(self, scalar: Scalar, span: Span) -> Result<(), Diagnostic> {
        let (what, instead) = match (scalar, self) {
            (Scalar::F64, Wgsl | Glsl | Hlsl | Msl) => ("`double`", "use `float`"),
            (Scalar::I64 | Scalar::U64, Wgsl | Glsl) => ("`long` or `ulong`", "use `int` or `uint`"),
            (Scalar::I8 | Scalar::U8 | Scalar::U16, _) => ("`byte`", "use `uint`"),
            _ => return Ok(()),
        };
        let message = format!("a function that is exported to {} cannot use {what}", self.title());
        Err(Diagnostic::error(codes::MISSING_FEATURE, message).label(span, "this needs it").help(instead))
    }

    /// An F16 is held in an F32.
    pub(crate) fn scalar(self, scalar: Scalar) -> &'static str {
        let spellings = match scalar {
            Scalar::Bool => ["bool"; 5],
            Scalar::F16 | Scalar::F32 => ["f32", "float", "float", "float", "float"],
            Scalar::F64 => ["f64", "double", "double", "double", "double"],
            Scalar::I8 | Scalar::I32 => ["i32", "int", "int", "int", "int"],
            Scalar::U8 | Scalar::U16 | Scalar::U32 => ["u32", "uint", "uint", "uint", "unsigned"],
            Scalar::I64 => ["i64", "int64_t", "int64_t", "long", "long long"],
            Scalar::U64 => ["u64", "uint64_t", "uint64_t", "ulong", "unsigned long long"],
        };
        spellings[self as usize]
    }

    /// `None` if it has none of its own.
    pub(crate) fn vector(self, scalar: Scalar, len: u32) -> Option<String> {
        let name = self.scalar(scalar);
        Some(match (self, scalar) {
            (Wgsl, Scalar::Bool) => format!("vec{len}<bool>"),
            (Wgsl, _) => format!("vec{len}{}", &name[..1]),
            (Glsl, Scalar::F16 | Scalar::F32) => format!("vec{len}"),
            (Glsl, _) => format!("{}vec{len}", &name[..1]),
            (Cuda, Scalar::U32) => format!("uint{len}"),
            (Cuda, _) if scalar == Scalar::Bool || scalar.bytes() == 8 => return None,
            _ => format!("{name}{len}"),
        })
    }

    /// Of floats. HLSL counts the rows first, and the others the columns.
    pub(crate) fn matrix(self, rows: u32, columns: u32) -> Option<String> {
        Some(match self {
            Wgsl => format!("mat{columns}x{rows}f"),
            Glsl => format!("mat{columns}x{rows}"),
            Hlsl => format!("float{rows}x{columns}"),
            Msl => format!("metal::float{columns}x{rows}"),
            Cuda => return None,
        })
    }

    pub(crate) fn texture(self, is_layered: bool) -> &'static str {
        let spellings = match self {
            Wgsl => ["texture_2d<f32>", "texture_2d_array<f32>"],
            Glsl => ["sampler2D", "sampler2DArray"],
            Hlsl => ["Texture2D<float4>", "Texture2DArray<float4>"],
            Msl => ["metal::texture2d<float>", "metal::texture2d_array<float>"],
            Cuda => unreachable!("CUDA reads a texture's buffer"),
        };
        spellings[usize::from(is_layered)]
    }

    /// A parameter or a field.
    pub(crate) fn typed(self, ty: &str, name: &str) -> String {
        if self == Wgsl { format!("{name}: {ty}") } else { format!("{ty} {name}") }
    }

    /// A parameter that the function changes, and what stands for its value.
    pub(crate) fn reference(self, ty: &str, name: &str) -> (String, String) {
        match self {
            Wgsl => (format!("{name}: ptr<function, {ty}>"), format!("(*{name})")),
            Glsl | Hlsl => (format!("inout {ty} {name}"), name.into()),
            Msl => (format!("thread {ty}& {name}"), name.into()),
            Cuda => (format!("{ty}& {name}"), name.into()),
        }
    }

    /// A function's first line, without its brace.
    pub(crate) fn heading(self, name: &str, parameters: &[String], result: Option<&str>) -> String {
        let (parameters, ty) = (parameters.join(", "), result.unwrap_or("void"));
        match self {
            Wgsl => {
                format!("fn {name}({parameters}){}", result.map_or(String::new(), |ty| format!(" -> {ty}")))
            }
            Glsl | Hlsl => format!("{ty} {name}({parameters})"),
            Msl => format!("inline {ty} {name}({parameters})"),
            Cuda => format!("__device__ inline {ty} {name}({parameters})"),
        }
    }

    pub(crate) fn table(self, name: &str, ty: &str, cells: &[String]) -> String {
        let lines: Vec<String> = cells.chunks(8).map(|line| line.join(", ")).collect();
        let (len, cells) = (cells.len(), lines.join(",\n    "));
        match self {
            // naga would copy a `const` array wherever it is indexed.
            Wgsl => format!("var<private> {name} = array<{ty}, {len}>(\n    {cells}\n);"),
            Glsl => format!("const {ty} {name}[{len}] = {ty}[{len}](\n    {cells}\n);"),
            Hlsl => format!("static const {ty} {name}[{len}] = {{\n    {cells}\n}};"),
            Msl => format!("static constant {ty} {name}[{len}] = {{\n    {cells}\n}};"),
            Cuda => format!("static __device__ const {ty} {name}[{len}] = {{\n    {cells}\n}};"),
        }
    }

    /// A read-only buffer of words, in a language without pointers. `block` is a name that nothing else has.
    pub(crate) fn buffer(self, name: &str, block: &str, group: u32, binding: u32) -> String {
        match self {
            Wgsl => format!("@group({group}) @binding({binding}) var<storage, read> {name}: array<u32>;"),
            Glsl => format!(
                "#ifdef VULKAN\nlayout(std430, set = {group}, binding = {binding})\n\
                 #else\nlayout(std430, binding = {binding})\n#endif\n\
                 readonly buffer {block} {{ uint {name}[]; }};"
            ),
            // Shader model 5.0 has no spaces.
            _ if group == 0 => format!("ByteAddressBuffer {name} : register(t{binding});"),
            _ => format!("ByteAddressBuffer {name} : register(t{binding}, space{group});"),
        }
    }
}
