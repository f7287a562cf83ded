//! The state of one translation: the text so far, and an expression for each value.

use crate::expression::Expr;
use crate::memory::{Buffer, Place};
use crate::names::{Names, spelled};
use crate::subgroup::Lanes;
use crate::types::{Types, scalar_name};
use crate::warpgroup::Warpgroups;
use crate::{dynamic_shared_bytes, entry_point, library};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Builtin, Constant, Function, Item, Op, Region, Scalar, Table, Value};
use dreamc_plan::{Pass, Plan, Sampler};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::{Display, Write};

/// A longer expression gets a name.
const MOST_INLINE_CHARACTERS: usize = 60;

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
    uses: Uses,
    values: FxHashMap<Value, Expr>,
    /// For a value that is written out where it is used: the variables that it reads.
    inlined: FxHashMap<Value, Vec<Value>>,
    body: String,
    depth: usize,
}

impl<'a> Writer<'a> {
    pub fn new(plan: &'a Plan, pass: &'a Pass) -> Self {
        let mut uses = Uses::default();
        uses.count(&pass.function.body);
        Self {
            plan,
            pass,
            source: &pass.function,
            names: Names::default(),
            types: Types::default(),
            buffers: FxHashMap::default(),
            places: FxHashMap::default(),
            texture_objects: FxHashMap::default(),
            tables: FxHashMap::default(),
            loaded_vectors: FxHashMap::default(),
            lanes: Lanes::new(&pass.function),
            warpgroups: Warpgroups::of(&pass.function.body.insts),
            uses,
            values: FxHashMap::default(),
            inlined: FxHashMap::default(),
            body: String::new(),
            depth: 1,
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
        let (shader, types, body) = (spelled(&self.pass.name), &self.types.declarations, &self.body);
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

    pub fn line(&mut self, text: impl Display) {
        _ = writeln!(self.body, "{:indent$}{text}", "", indent = 4 * self.depth);
    }

    /// Indents the lines that `write` adds.
    pub fn nested<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.depth += 1;
        let result = write(self);
        self.depth -= 1;
        result
    }

    pub fn scalar(&self, value: Value) -> Scalar {
        match self.source.ty(value).item() {
            Item::Scalar(scalar) => scalar,
            _ => unreachable!("the verifier allows only scalars here"),
        }
    }

    /// Of the value, or of what the place holds.
    pub fn type_of(&self, value: Value) -> String {
        match self.source.ty(value).item() {
            Item::Tile(tile) => format!("dream::{}", crate::tile::type_name(tile)),
            _ => scalar_name(self.scalar(value)).into(),
        }
    }

    pub fn value(&self, value: Value) -> Expr {
        match self.source.constant(value) {
            Some(Constant { item: Item::Tile(_), .. }) => Expr::primary(self.type_of(value) + "{}"),
            Some(constant) => Expr::constant(constant),
            None => self.values.get(&value).expect("a value is defined before its use").clone(),
        }
    }

    pub fn values(&self, values: &[Value]) -> Vec<Expr> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    pub fn is_used(&self, value: Value) -> bool {
        self.uses.all.contains(&value)
    }

    /// A new identifier: the user's name for `value`, or else `fallback`.
    pub fn name_for(&mut self, value: Value, fallback: &str) -> String {
        self.names.fresh(self.source.value_name(value).map_or(fallback, |name| name))
    }

    /// Lets `expr`, which must be cheap and keep its meaning, stand for `value`.
    pub fn alias(&mut self, value: Value, expr: Expr) {
        self.values.insert(value, expr);
    }

    /// Evaluates `expr` here, for `value` if anything uses that.
    pub fn define(&mut self, value: Value, expr: Expr) {
        if !self.is_used(value) {
            return self.line(format_args!("{expr};"));
        }
        let name = self.name_for(value, "t");
        self.line(format_args!("const {} {name} = {expr};", self.type_of(value)));
        self.alias(value, Expr::primary(name));
    }

    /// As [`Self::define`], for an expression that depends on nothing but `operands`, and so may wait
    /// until its use.
    pub fn define_pure(&mut self, value: Value, expr: Expr, operands: &[Value]) {
        let waits = self.source.value_name(value).is_none()
            && (expr.is_plain() || !self.uses.pinned.contains(&value))
            && expr.to_string().len() <= MOST_INLINE_CHARACTERS;
        if waits {
            let reads = operands.iter().flat_map(|&operand| self.variables_in(operand)).collect();
            self.inlined.insert(value, reads);
            self.alias(value, expr);
        } else if self.is_used(value) {
            self.define(value, expr);
        }
    }

    /// The values whose variables the expression for `value` reads.
    pub fn variables_in(&self, value: Value) -> Vec<Value> {
        self.inlined.get(&value).cloned().unwrap_or_else(|| vec![value])
    }

    /// Evaluates `expr` here, into a new constant.
    pub fn hold(&mut self, name: &str, ty: &str, expr: impl Display) -> Expr {
        let name = self.names.fresh(name);
        self.line(format_args!("const {ty} {name} = {expr};"));
        Expr::primary(name)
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

#[derive(Default)]
struct Uses {
    all: FxHashSet<Value>,
    /// Those that need a variable: they are used twice, or in another region, or where C++ would not
    /// evaluate them exactly once.
    pinned: FxHashSet<Value>,
}

impl Uses {
    fn count(&mut self, region: &Region) {
        let own: FxHashSet<Value> =
            region.insts.iter().flat_map(|inst| inst.results.iter().copied()).collect();
        let note = |uses: &mut Self, value: Value, pins: bool| {
            if !uses.all.insert(value) || pins || !own.contains(&value) {
                uses.pinned.insert(value);
            }
        };
        for inst in &region.insts {
            for (position, &arg) in inst.args.iter().enumerate() {
                let pins = match inst.op {
                    Op::Select => position > 0,
                    Op::Repeat => position == 0,
                    _ => false,
                };
                note(self, arg, pins);
            }
            inst.regions.iter().for_each(|inner| self.count(inner));
        }
        region.yields.iter().for_each(|&value| note(self, value, false));
    }
}
