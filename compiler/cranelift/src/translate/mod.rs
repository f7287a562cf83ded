//! Translates one function or kernel. Each file adds one group of operations to [`Translator`].
//!
//! A `Bool` is a byte that is 0 or 1. An F16 is an F32 in registers, and two bytes in memory. A place
//! is the address of its first cell.

mod arithmetic;
mod atomics;
mod buffers;
mod calls;
mod control;
mod fast_loops;
mod faults;
mod half;
mod heap;
mod indices;
mod lanes;
mod lockstep;
mod places;
mod rematerialize;
mod select;
mod spills;
mod threads;
mod uniform;

pub(crate) use threads::kernel;

use crate::abi::{Linker, Services};
use crate::codes;
use crate::if_conversion::decides;
use crate::optimize::Optimized;
use crate::versioning::Versioning;
use cranelift_codegen::ir::{self as clif, AbiParam, InstBuilder, MemFlagsData, types};
use cranelift_frontend::FunctionBuilder;
use cranelift_module::{FuncId, Module as Backend};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Constant, Function, FunctionId, Inst, Item, Module, Op, Scalar, Table, Type, Value};
use dreamc_passes::Ranges;
use rustc_hash::{FxHashMap, FxHashSet};

const ADDRESS: clif::Type = types::I64;

/// Every access is checked before it is made, and need not be aligned.
const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

type Outcome<T = ()> = Result<T, Diagnostic>;

#[derive(Clone, Copy)]
pub(crate) struct Environment<'a> {
    pub module: &'a Module,
    pub services: Services,
    /// Present wherever a fault stops the program: in host code and in checked kernels.
    pub linker: Option<&'a dyn Linker>,
    pub functions: &'a FxHashMap<FunctionId, FuncId>,
    pub tables: &'a FxHashMap<Table, Box<[u8]>>,
}

struct Translator<'a> {
    builder: FunctionBuilder<'a>,
    backend: &'a mut dyn Backend,
    environment: Environment<'a>,
    function: &'a Function,
    /// Of the instruction at hand.
    span: Span,
    values: FxHashMap<Value, clif::Value>,
    ranges: &'a Ranges,
    /// The cell indices that cannot be -1, since a fault would have stopped the program.
    checked_cells: FxHashSet<Value>,
    /// For a cell index that may be -1: whether it is in range, and its value if so.
    guarded_cells: FxHashMap<Value, (clif::Value, clif::Value)>,
    /// The lengths of objects, loaded before the loops that are being translated.
    lengths: FxHashMap<Value, clif::Value>,
    /// The lengths of the objects that are made here, if they are constants.
    fixed_lengths: FxHashMap<Value, u32>,
    versioning: Option<&'a Versioning>,
    /// Present within a fast loop.
    unchecked: Option<fast_loops::Unchecked>,
    /// Whether the stack has been checked on every path to here.
    has_room: bool,
    spills: spills::Spills,
    imports: calls::Imports,
    frame: places::Frame,
    kernel: Option<threads::Threads>,
}

pub(crate) fn signature(
    backend: &dyn Backend,
    params: impl IntoIterator<Item = Type>,
    results: impl IntoIterator<Item = Type>,
) -> clif::Signature {
    let mut signature = backend.make_signature();
    signature.params.extend(params.into_iter().map(register_type).map(AbiParam::new));
    signature.returns.extend(results.into_iter().map(register_type).map(AbiParam::new));
    signature
}

fn register_type(ty: impl Into<Type>) -> clif::Type {
    match ty.into().as_scalar() {
        Some(Scalar::F16 | Scalar::F32) => types::F32,
        Some(Scalar::F64) => types::F64,
        Some(integer) => clif::Type::int(integer.bits() as u16).expect("a width that Cranelift has"),
        None => ADDRESS,
    }
}

/// Translates host code.
pub(crate) fn function<'a>(
    builder: FunctionBuilder<'a>,
    backend: &'a mut dyn Backend,
    environment: Environment<'a>,
    optimized: &'a Optimized,
) -> Outcome {
    let function = &optimized.function;
    let (mut translator, params) = Translator::new(builder, backend, environment, optimized);
    translator.define(&function.body.params, &params);
    translator.insts(&function.body.insts)?;
    let results = translator.operands(&function.body.yields);
    translator.finish(&results);
    Ok(())
}

impl<'a> Translator<'a> {
    /// Also returns the parameters of the entry block.
    fn new(
        mut builder: FunctionBuilder<'a>,
        backend: &'a mut dyn Backend,
        environment: Environment<'a>,
        Optimized { function, ranges, versioning }: &'a Optimized,
    ) -> (Self, Vec<clif::Value>) {
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        let params = builder.block_params(entry).to_vec();
        let translator = Self {
            builder,
            backend,
            environment,
            function,
            span: function.span,
            values: FxHashMap::default(),
            ranges,
            checked_cells: FxHashSet::default(),
            guarded_cells: FxHashMap::default(),
            lengths: FxHashMap::default(),
            fixed_lengths: FxHashMap::default(),
            versioning: versioning.as_ref(),
            unchecked: None,
            has_room: false,
            spills: spills::Spills::new(function),
            imports: calls::Imports::default(),
            frame: places::Frame::new(function),
            kernel: None,
        };
        (translator, params)
    }

    fn finish(mut self, results: &[clif::Value]) {
        self.builder.ins().return_(results);
        self.builder.seal_all_blocks();
        self.builder.finalize(self.backend.target_config());
    }

    fn unexpected(&self, what: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::internal(self.span, format!("`{}` has {what}", self.function.name))
    }

    fn linker(&self) -> Outcome<&'a dyn Linker> {
        self.environment.linker.ok_or_else(|| self.unexpected("a host-only operation"))
    }

    fn is_x64(&self) -> bool {
        self.backend.isa().name() == "x64"
    }

    fn scalar(&self, value: Value) -> Scalar {
        self.function.ty(value).as_scalar().expect("the verifier demands a scalar")
    }

    fn define(&mut self, values: &[Value], translated: &[clif::Value]) {
        self.values.extend(values.iter().copied().zip(translated.iter().copied()));
    }

    /// For a value that is about to be translated again.
    fn forget(&mut self, value: Value) {
        self.values.remove(&value);
        self.spills.slots.remove(&value);
        self.checked_cells.remove(&value);
        self.fixed_lengths.remove(&value);
        self.guarded_cells.remove(&value);
    }

    fn operand(&mut self, value: Value) -> clif::Value {
        match self.function.constant(value) {
            Some(constant) => self.constant(constant),
            None => self.fetch(value),
        }
    }

    fn operands(&mut self, values: &[Value]) -> Vec<clif::Value> {
        values.iter().map(|&value| self.operand(value)).collect()
    }

    fn constant(&mut self, constant: Constant) -> clif::Value {
        match (constant.item, constant.as_float()) {
            (Item::Scalar(Scalar::F32), _) => self.float_with_bits(types::F32, constant.bits),
            (item, Some(number)) => self.float(register_type(item), number),
            (item, None) => self.builder.ins().iconst(register_type(item), constant.bits as i64),
        }
    }

    /// `number` in a float type, or in each lane of one.
    fn float(&mut self, ty: clif::Type, number: f64) -> clif::Value {
        let bits =
            if ty.lane_type() == types::F32 { (number as f32).to_bits().into() } else { number.to_bits() };
        let scalar = self.float_with_bits(ty.lane_type(), bits);
        if ty.is_vector() { self.builder.ins().splat(ty, scalar) } else { scalar }
    }

    /// On x86-64, Cranelift builds a scalar constant again in each step of a loop, but keeps a vector in a register.
    fn float_with_bits(&mut self, ty: clif::Type, bits: u64) -> clif::Value {
        match ty {
            _ if self.is_x64() && !self.spills.is_large => {}
            types::F32 => return self.builder.ins().f32const(f32::from_bits(bits as u32)),
            _ => return self.builder.ins().f64const(f64::from_bits(bits)),
        }
        let lanes = ty.by(128 / ty.bits()).expect("a vector of floats");
        let constant = self.builder.func.dfg.constants.insert(u128::from(bits).to_le_bytes()[..].into());
        let vector = self.builder.ins().vconst(lanes, constant);
        self.builder.ins().extractlane(vector, 0)
    }

    /// `number`, wrapped into `ty`.
    fn integer(&mut self, ty: clif::Type, number: i64) -> clif::Value {
        self.builder.ins().iconst(ty, (number as u64 & (u64::MAX >> (64 - ty.bits()))) as i64)
    }

    fn address(&mut self, address: u64) -> clif::Value {
        self.builder.ins().iconst(ADDRESS, address as i64)
    }

    fn allocated(&mut self, address: Option<u64>) -> Outcome<clif::Value> {
        let refusal = || {
            Diagnostic::error(codes::OUT_OF_MEMORY, "out of memory")
                .label(self.span, "there is no room for this")
        };
        Ok(self.address(address.ok_or_else(refusal)?))
    }

    fn type_of(&self, value: clif::Value) -> clif::Type {
        self.builder.func.dfg.value_type(value)
    }

    fn insts(&mut self, mut insts: &[Inst]) -> Outcome {
        while let Some((first, rest)) = insts.split_first() {
            insts = match rest.split_first() {
                Some((second, rest)) if decides(first, second) => {
                    self.branch(Some(first), second)?;
                    self.note_results(second);
                    rest
                }
                _ => {
                    self.inst(first)?;
                    self.note_results(first);
                    rest
                }
            };
        }
        Ok(())
    }

    fn note_results(&mut self, inst: &Inst) {
        self.spill(&inst.results);
        inst.results.iter().for_each(|&result| self.keep_up(inst, result, &[self.values[&result]]));
    }

    fn inst(&mut self, inst: &Inst) -> Outcome {
        self.span = inst.span;
        let result = match &inst.op {
            Op::If => return self.branch(None, inst),
            Op::Loop => return self.with_lengths_loaded(inst, Self::do_while),
            Op::Repeat => return self.with_lengths_loaded(inst, Self::repeat),
            Op::Call(_) | Op::CallIndirect => return self.call(inst),
            Op::Host(name) => return self.call_host(name, inst),
            Op::Store => return self.store(inst),
            Op::BufferStore { leaf, .. } => return self.buffer_store(inst, *leaf),
            Op::PairBuffers => return Ok(()),
            Op::Retain | Op::Release => {
                let object = self.operand(inst.args[0]);
                if inst.op == Op::Retain {
                    self.retain(object)
                } else {
                    self.release(object)
                }
                return Ok(());
            }
            op if op.is_arithmetic() => self.arithmetic(inst)?,
            Op::Local => self.local(inst.results[0])?,
            Op::Table(table) => self.table(table)?,
            Op::Index { len } => self.index(inst, *len),
            Op::Slice => self.slice(inst)?,
            Op::Load => self.load(inst),
            Op::Global(global) => self.allocated(self.linker()?.global(*global))?,
            Op::FunctionAddress(callee) => self.function_address(*callee)?,
            Op::New(layout) => self.new_object(*layout, inst)?,
            Op::Text(text) => self.allocated(self.linker()?.text(text))?,
            Op::BufferLength if self.kernel.is_some() => self.buffer_length(inst.args[0])?,
            Op::Length | Op::BufferLength => self.length(inst.args[0]),
            Op::Field { layout, field } | Op::Element { layout, field } => self.field(inst, *layout, *field),
            // It was made when the workgroup started, and is known by its value.
            Op::WorkgroupArray { .. } => self.address(0),
            Op::BufferLoad { leaf, .. } => self.buffer_load(inst, *leaf)?,
            Op::Atomic { op, leaf, .. } => self.atomic(inst, *op, *leaf)?,
            Op::Builtin(builtin) => self.builtin(*builtin)?,
            op => return Err(self.unexpected(format_args!("{op:?}, which should be gone"))),
        };
        self.values.insert(inst.results[0], result);
        Ok(())
    }
}
