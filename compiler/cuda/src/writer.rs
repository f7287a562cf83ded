//! The state of one translation: the text so far, and an expression for each value.

use crate::memory::{Buffer, Place};
use crate::subgroup::Lanes;
use crate::types::Types;
use crate::warpgroup::Warpgroups;
use crate::{dynamic_shared_bytes, entry_point, library, names};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Builtin, Function, Scalar, Table, Value};
use dreamc_plan::{Pass, Plan, Sampler};
use dreamc_text::{Body, Expr, Names, Statements, spelled};
use rustc_hash::FxHashMap;

pub(crate) struct Writer<'a> {
    pub plan: &'a Plan,
    pub pass: &'a Pass,
    pub source: &'a Function,
    pub names: Names,
    pub types: Types,
    pub buffers: FxHashMap<Value, Buffer>,
    pub places: FxHashMap<Value, Place>,
    /// By the parameter of its image: its name, and whether it has layers.
    pub texture_objects: FxHashMap<(usize, Sampler), (String, bool)>,
    /// The name of each.
    pub tables: FxHashMap<Table, String>,
    /// By the result of the load that fetched each.
    pub loaded_vectors: FxHashMap<Value, String>,
    pub lanes: Lanes,
    pub warpgroups: Warpgroups,
    pub body: Body,
}

impl<'a> Writer<'a> {
    pub fn new(plan: &'a Plan, pass: &'a Pass) -> Self {
        Self {
            plan,
            pass,
            source: &pass.function,
            names: names::scope(),
            types: Types::default(),
            buffers: FxHashMap::default(),
            places: FxHashMap::default(),
            texture_objects: FxHashMap::default(),
            tables: FxHashMap::default(),
            loaded_vectors: FxHashMap::default(),
            lanes: Lanes::new(&pass.function),
            warpgroups: Warpgroups::of(&pass.function.body.insts),
            body: Body::of(&pass.function),
        }
    }

    pub fn finish(mut self) -> Result<String, Diagnostic> {
        let (name, [x, y, z]) = (entry_point(self.pass), self.pass.workgroup_size);
        self.names.reserve(&name);
        let mut parameters = self.declare_buffers();
        parameters.extend(self.declare_texture_objects());
        parameters.extend(self.declare_arguments());
        self.declare_workgroup_arrays();
        self.declare_lanes(x * y * z);
        self.insts(&self.source.body.insts)?;

        let parameters: Vec<String> = parameters.iter().map(|text| format!("\n    {text}")).collect();
        let (shader, types, body) = (spelled(&self.pass.name), &self.types.declarations, self.body.text());
        let code = format!(
            "namespace {shader}_shader {{\n\n{types}\
             extern \"C\" __global__ void __launch_bounds__({}) {name}({})\n{{\n{body}}}\n\n\
             }}  // namespace {shader}_shader\n",
            x * y * z,
            parameters.join(","),
        );
        let library = library::needed_by(&code);
        let shared = match dynamic_shared_bytes(self.plan, self.pass) {
            0 => String::new(),
            bytes => format!(" and {bytes} bytes of dynamic shared memory"),
        };
        Ok(format!(
            "// Written by dreamc. Launch with blocks of {x} x {y} x {z} threads{shared}.\n\n{library}{code}"
        ))
    }

    pub fn builtin(&self, builtin: Builtin) -> Expr {
        let along =
            |variable: &str, axis| Expr::primary(format!("{variable}.{}", ["x", "y", "z"][axis as usize]));
        let index = Expr::primary(match self.pass.workgroup_size {
            [_, 1, 1] => "threadIdx.x",
            _ => "dream::local_index()",
        });
        let unsigned = match builtin {
            Builtin::GlobalId(axis) => along("blockIdx", axis)
                .infix("*", &along("blockDim", axis))
                .infix("+", &along("threadIdx", axis)),
            Builtin::LocalId(axis) => along("threadIdx", axis),
            Builtin::WorkgroupId(axis) => along("blockIdx", axis),
            Builtin::WorkgroupCount(axis) => along("gridDim", axis),
            Builtin::LocalIndex => index,
            Builtin::SubgroupSize => Expr::primary("32u"),
            Builtin::SubgroupInvocationId => index.infix("%", &Expr::primary("32u")),
            Builtin::SubgroupId => index.infix("/", &Expr::primary("32u")),
        };
        if builtin.scalar() == Scalar::U32 { unsigned } else { unsigned.cast("int") }
    }
}
