//! Vector maths: the elementary functions of F32 that kernels call, on a scalar or on vectors.
//!
//! A thread that runs alone computes the same formula, so its results have the same bits as in a lane. The functions are
//! not inlined, since a derivative may have hundreds of calls.

mod expression;
mod formulas;

use crate::abi::{Service, Services};
use crate::lanes::LANES;
use crate::stored;
use cranelift_codegen::ir::{self as clif, AbiParam, InstBuilder, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::FunctionBuilder;
use cranelift_module::Module as Backend;
use dreamc_ir::{Scalar, Unary};
use expression::Vector;
use formulas::Domain;
use std::cell::RefCell;

/// Applies `op` to a scalar, or to each lane of some vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct MathsFunction {
    pub op: Unary,
    pub lanes: usize,
}

/// The formulas rely on fused multiply-adds.
pub(crate) fn is_available(isa: &dyn TargetIsa) -> bool {
    ["x64", "aarch64"].contains(&isa.name()) && isa.has_native_fma()
}

/// An F16 goes through F32.
pub(crate) fn covers(op: Unary, scalar: Scalar) -> bool {
    matches!(scalar, Scalar::F16 | Scalar::F32) && formulas::of(op).is_some()
}

impl MathsFunction {
    /// This convention returns all the vectors in registers.
    pub fn signature(self) -> clif::Signature {
        let ty = if self.lanes == 1 { types::F32 } else { types::F32X4 };
        let values = vec![AbiParam::new(ty); self.lanes.div_ceil(LANES)];
        clif::Signature { params: values.clone(), returns: values, call_conv: CallConv::Tail }
    }

    pub fn translate(self, mut builder: FunctionBuilder, backend: &mut dyn Backend, services: Services) {
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        let mut args = builder.block_params(entry).to_vec();
        if self.lanes == 1 {
            args[0] = builder.ins().splat(types::F32X4, args[0]);
        }
        let shared = RefCell::new(builder);
        let args: Vec<_> = args.into_iter().map(|value| Vector { builder: &shared, value }).collect();
        let formula = formulas::of(self.op).expect("a function that is covered");

        let unusual: Vec<_> = args.iter().filter_map(|&x| formulas::is_unusual(self.op, x)).collect();
        if let Some(any) = unusual.iter().copied().reduce(|any, next| any | next) {
            let any = any.make(|b| b.ins().vhigh_bits(types::I32, any.value)).value;
            let usual = rarely(&mut shared.borrow_mut(), any, &[]);
            let mut results: Vec<_> = args.iter().map(|&x| formula(x, Domain::Whole).value).collect();
            let builder = &mut *shared.borrow_mut();
            if formulas::takes_angle(self.op) {
                let library = services(Service::Unary(self.op, Scalar::F32));
                for lane in 0..self.lanes {
                    let (position, lane) = (lane / LANES, (lane % LANES) as u8);
                    let vectors = [unusual[position].value, args[position].value, results[position]];
                    results[position] = ask_library(builder, backend, library, vectors, lane);
                }
            }
            self.give(builder, results);
            builder.switch_to_block(usual);
        }
        let results = args.iter().map(|&x| formula(x, Domain::Usual).value).collect();
        let mut builder = shared.into_inner();
        self.give(&mut builder, results);
        builder.seal_all_blocks();
        builder.finalize(backend.target_config());
    }

    fn give(self, builder: &mut FunctionBuilder, mut results: Vec<clif::Value>) {
        if self.lanes == 1 {
            results[0] = builder.ins().extractlane(results[0], 0);
        }
        builder.ins().return_(&results);
    }
}

/// Starts cold code that runs if `condition` is not zero. Otherwise the returned block gets `args`.
fn rarely(builder: &mut FunctionBuilder, condition: clif::Value, args: &[clif::BlockArg]) -> clif::Block {
    let (rare, usual) = (builder.create_block(), builder.create_block());
    builder.set_cold_block(rare);
    builder.ins().brif(condition, rare, &[], usual, args);
    builder.switch_to_block(rare);
    usual
}

/// Replaces one lane of `results` by what the C function at `library` gives, if that lane of `angles` is `huge`.
fn ask_library(
    builder: &mut FunctionBuilder,
    backend: &mut dyn Backend,
    library: u64,
    [huge, angles, results]: [clif::Value; 3],
    lane: u8,
) -> clif::Value {
    let is_huge = builder.ins().extractlane(huge, lane);
    let next = rarely(builder, is_huge, &[results.into()]);
    let mut signature = backend.make_signature();
    signature.params.push(AbiParam::new(types::F32));
    signature.returns.push(AbiParam::new(types::F32));
    let (signature, symbol) =
        (builder.import_signature(signature), stored::import(backend, builder.func, library));
    let (address, angle) =
        (builder.ins().symbol_value(types::I64, symbol), builder.ins().extractlane(angles, lane));
    let call = builder.ins().call_indirect(signature, address, &[angle]);
    let value = builder.inst_results(call)[0];
    let mended = builder.ins().insertlane(results, value, lane);
    builder.ins().jump(next, &[mended.into()]);
    builder.set_cold_block(next);
    builder.switch_to_block(next);
    builder.append_block_param(next, types::F32X4)
}
