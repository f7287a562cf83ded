//! One pass of a plan while it is being built.

use crate::emit::{aside, removed, rewrite, rewrite_all};
use crate::{Arrangement, Choice, Contract, Input, Pass, Plan, Profile, Scratch, Variant, interface};
use dreamc_ir::{
    Axis, Builder, Builtin, Function, Inst, Item, Module, Op, Region, Scalar, Shape, Substitution, Type,
    Value, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// What the passes of one plan have in common.
pub(crate) struct Context<'a> {
    pub profile: &'a Profile,
    pub exact: bool,
    pub contract: &'a Contract,
    pub shapes: Module,
    pub scratch: Vec<Scratch>,
    pub arranged: Vec<(usize, Arrangement)>,
    pub choices: Vec<Choice>,
    /// The words of each `Input::Tables`.
    pub tables: FxHashMap<Scalar, Vec<u32>>,
    /// Workgroup memory that a later step will take.
    pub reserved_workgroup_bytes: u64,
}

impl<'a> Context<'a> {
    pub fn new(profile: &'a Profile, contract: &'a Contract, shapes: Module, exact: bool) -> Self {
        Self {
            profile,
            exact,
            contract,
            shapes,
            scratch: Vec::new(),
            arranged: Vec::new(),
            choices: Vec::new(),
            tables: FxHashMap::default(),
            reserved_workgroup_bytes: 0,
        }
    }

    pub fn into_plan(self, name: String, passes: Vec<Pass>) -> Plan {
        Plan {
            name,
            target: self.profile.target,
            exact: self.exact,
            is_differentiable: false,
            features: interface::features(&self, &passes),
            limits: interface::limits(&self, &passes),
            shapes: self.shapes,
            scratch: self.scratch,
            arranged: self.arranged,
            choices: self.choices,
            passes,
        }
    }

    pub fn buffer_of(&mut self, scalar: Scalar) -> Type {
        Item::Buffer(self.shapes.intern_shape(Shape::Scalar(scalar))).into()
    }

    pub fn element<'s>(&'s self, function: &Function, buffer: Value) -> &'s Shape {
        self.shapes.shape(function.ty(buffer).as_buffer().expect("a buffer"))
    }

    pub fn readonly_buffers(&self, function: &Function) -> FxHashSet<Value> {
        let readonly = self.contract.buffers.iter().filter(|buffer| buffer.readonly);
        readonly.map(|buffer| function.body.params[buffer.parameter]).collect()
    }

    /// The bytes of the workgroup arrays that `insts` make.
    pub fn workgroup_bytes(&self, function: &Function, insts: &[Inst]) -> u64 {
        let mut bytes = 0u64;
        walk(insts, &mut |inst| {
            if let Op::WorkgroupArray { len } = inst.op {
                let stride = self.element(function, inst.results[0]).packing().stride();
                // WebGPU counts each variable in units of 16 bytes.
                bytes = bytes.saturating_add(stride.saturating_mul(len.into()).saturating_add(15) & !15);
            }
        });
        bytes
    }
}

pub(crate) struct PassBuilder {
    pub b: Builder,
    /// One for each parameter.
    pub inputs: Vec<Input>,
    /// The compiler's own buffers, which it never indexes out of range.
    pub trusted: FxHashSet<Value>,
    /// The buffer parameters that are now addressed by words, and how many an element has.
    pub words_per_element: FxHashMap<Value, u32>,
    /// See [`Variant::uncrowded`].
    pub uncrowded: Vec<usize>,
}

impl PassBuilder {
    /// Starts from the shader's own function.
    pub fn new(function: &Function, contract: &Contract, variant: &Variant) -> Self {
        let mut proved = function.clone();
        let buffers: FxHashSet<Value> =
            variant.in_range.iter().map(|&parameter| function.body.params[parameter]).collect();
        proved.body.walk_mut(&mut |inst| {
            inst.op.set_in_range(inst.args.first().is_some_and(|first| buffers.contains(first)))
        });
        let mut b = Builder::new(proved);
        for (param, name) in function.body.params.iter().zip(&contract.names) {
            b.suggest_name(*param, name.as_str());
        }
        rewrite_all(&mut b, |_, inst| if inst.op == Op::PairBuffers { removed() } else { None });
        let inputs = (0..function.body.params.len()).map(Input::Parameter).collect();
        let mut kernel = Self::with(b, inputs);
        kernel.uncrowded = variant.uncrowded.clone();
        kernel.merge(&variant.aliases);
        kernel
    }

    pub fn with(b: Builder, inputs: Vec<Input>) -> Self {
        let (trusted, words_per_element) = Default::default();
        Self { b, inputs, trusted, words_per_element, uncrowded: Vec::new() }
    }

    /// The parameter that receives `input`, which is added if there is none.
    pub fn input(&mut self, input: Input, ty: Type) -> Value {
        if let Some(position) = self.inputs.iter().position(|&known| known == input) {
            return self.b.body.params[position];
        }
        self.inputs.push(input);
        self.b.param(ty)
    }

    /// How many workgroups the program asked for along each axis.
    pub fn groups(&mut self) -> [Value; 3] {
        Axis::ALL.map(|axis| self.input(Input::Groups(axis), Type::I32))
    }

    /// Makes each later parameter of a pair stand for the earlier. A driver takes two bindings to be
    /// two buffers, and would reorder their accesses.
    fn merge(&mut self, aliases: &[(usize, usize)]) {
        let params = &self.b.body.params;
        let mut map: Substitution =
            aliases.iter().map(|&(first, again)| (params[again], params[first])).collect();
        let insts = std::mem::take(self.b.insts());
        rewrite(&mut self.b, insts, &mut map, &mut |_, _| None);
    }

    /// For a step that will run the program's accesses in threads that would not have reached them.
    pub fn withdraw_proofs(&mut self) {
        let mut body = Region { insts: std::mem::take(self.b.insts()), ..Region::default() };
        body.walk_mut(&mut |inst| inst.op.set_in_range(false));
        *self.b.insts() = body.insts;
    }

    /// A scratch buffer with `len` scalars for each launched workgroup.
    pub fn scratch(&mut self, context: &mut Context, name: &str, scalar: Scalar, len: u64) -> Value {
        context.scratch.push(Scratch {
            name: name.into(),
            bytes: 0,
            bytes_per_group: len * u64::from(scalar.bytes()),
            ..Scratch::default()
        });
        let buffer = self.input(Input::Scratch(context.scratch.len() - 1), context.buffer_of(scalar));
        self.trusted.insert(buffer);
        buffer
    }

    /// Puts what `write` appends before all other instructions.
    pub fn prepend<T>(&mut self, write: impl FnOnce(&mut Builder) -> T) -> T {
        let (insts, result) = aside(&mut self.b, write);
        self.b.insts().splice(0..0, insts);
        result
    }
}

/// This workgroup's number among all that were launched.
pub(crate) fn launched_group(b: &mut Builder) -> Value {
    use crate::emit::Emit;
    let last = b.builtin(Builtin::WorkgroupId(Axis::Z));
    [Axis::Y, Axis::X].into_iter().fold(last, |outer, axis| {
        let (count, id) = (b.builtin(Builtin::WorkgroupCount(axis)), b.builtin(Builtin::WorkgroupId(axis)));
        let start = b.mul(outer, count);
        b.add(start, id)
    })
}
