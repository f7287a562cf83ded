//! Calls to compiled functions, host functions and the runtime's services.

use super::{ADDRESS, MEMORY, Outcome, Translator, register_type, signature};
use crate::abi::{Control, Fault, Service};
use crate::maths::{self, MathsFunction};
use crate::stored;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, AbiParam, InstBuilder, types};
use cranelift_module::FuncId;
use dreamc_diagnostics::Origin;
use dreamc_ir::{FunctionId, Inst, Op, Scalar, Type, Unary, Value};
use rustc_hash::FxHashMap;
use std::mem::offset_of;

const CALLER: i32 = offset_of!(Control, caller) as i32;
const STACK_LIMIT: i32 = offset_of!(Control, stack_limit) as i32;

/// What the function at hand has declared so far.
#[derive(Default)]
pub(super) struct Imports {
    functions: FxHashMap<FunctionId, clif::FuncRef>,
    signatures: FxHashMap<clif::Signature, clif::SigRef>,
    addresses: FxHashMap<u64, clif::GlobalValue>,
    /// Whoever compiles a kernel must define these too.
    pub maths: Vec<(MathsFunction, FuncId, clif::FuncRef)>,
    /// Memory for the slots of a host call, by their number.
    slots: FxHashMap<usize, clif::StackSlot>,
}

impl Translator<'_> {
    fn call_address(
        &mut self,
        signature: clif::Signature,
        address: clif::Value,
        args: &[clif::Value],
    ) -> clif::Inst {
        let imported = self.imports.signatures.entry(signature);
        let imported =
            *imported.or_insert_with_key(|signature| self.builder.import_signature(signature.clone()));
        self.builder.ins().call_indirect(imported, address, args)
    }

    /// The address of something that lies elsewhere in another process, where a kernel's code may run too.
    pub(super) fn imported(&mut self, address: u64) -> clif::Value {
        if self.environment.linker.is_some() {
            return self.address(address);
        }
        let symbol = self.imports.addresses.entry(address);
        let symbol = *symbol.or_insert_with(|| stored::import(self.backend, self.builder.func, address));
        self.builder.ins().symbol_value(ADDRESS, symbol)
    }

    fn call_service(
        &mut self,
        service: Service,
        args: &[clif::Value],
        result: Option<clif::Type>,
    ) -> clif::Inst {
        let mut signature = self.backend.make_signature();
        signature.params.extend(args.iter().map(|&arg| AbiParam::new(self.type_of(arg))));
        signature.returns.extend(result.map(AbiParam::new));
        let address = self.imported((self.environment.services)(service));
        self.call_address(signature, address, args)
    }

    pub(super) fn service(&mut self, service: Service, args: &[clif::Value]) {
        self.call_service(service, args, None);
    }

    pub(super) fn service_value(
        &mut self,
        service: Service,
        args: &[clif::Value],
        result: clif::Type,
    ) -> clif::Value {
        let call = self.call_service(service, args, Some(result));
        self.builder.inst_results(call)[0]
    }

    /// Host code calls the C library instead.
    pub(super) fn has_maths(&self) -> bool {
        self.kernel.is_some() && maths::is_available(self.backend.isa())
    }

    pub(super) fn call_maths(&mut self, op: Unary, args: &[clif::Value]) -> Outcome<Vec<clif::Value>> {
        let function = MathsFunction { op, lanes: args.len() * self.type_of(args[0]).lane_count() as usize };
        let callee = match self.imports.maths.iter().find(|known| known.0 == function) {
            Some(&(.., callee)) => callee,
            None => {
                let code = self.backend.declare_anonymous_function(&function.signature());
                let code = code.map_err(|error| self.unexpected(error))?;
                let callee = self.declare(code);
                self.imports.maths.push((function, code, callee));
                callee
            }
        };
        let call = self.builder.ins().call(callee, args);
        Ok(self.builder.inst_results(call).to_vec())
    }

    fn declare(&mut self, code: FuncId) -> clif::FuncRef {
        let declared = self.backend.declare_func_in_func(code, self.builder.func);
        // Code lies wherever the system finds memory, which may be out of a near call's reach.
        self.builder.func.dfg.ext_funcs[declared].colocated = false;
        declared
    }

    fn import(&mut self, callee: FunctionId) -> Outcome<clif::FuncRef> {
        let code = *self.environment.functions.get(&callee).ok_or_else(|| self.unexpected("a call"))?;
        let imported = self.imports.functions.get(&callee).copied().unwrap_or_else(|| self.declare(code));
        self.imports.functions.insert(callee, imported);
        Ok(imported)
    }

    pub(super) fn function_address(&mut self, callee: FunctionId) -> Outcome<clif::Value> {
        let callee = self.import(callee)?;
        Ok(self.builder.ins().func_addr(ADDRESS, callee))
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.function.ty(value)).collect()
    }

    /// `Op::Call` or `Op::CallIndirect`.
    pub(super) fn call(&mut self, inst: &Inst) -> Outcome {
        let linker = self.linker()?;
        if self.kernel.is_some() && self.types(&inst.args).iter().any(|ty| ty.as_buffer().is_some()) {
            return Err(self.unexpected("a call that passes a buffer"));
        }
        let control = self.address(linker.control());
        // A checked kernel's segments may each be skipped.
        if !std::mem::replace(&mut self.has_room, self.kernel.is_none()) {
            let limit = self.builder.ins().load(ADDRESS, MEMORY, control, STACK_LIMIT);
            let top = self.builder.ins().get_stack_pointer(ADDRESS);
            let has_room = self.builder.ins().icmp(IntCC::UnsignedGreaterThan, top, limit);
            self.require(has_room, Fault::StackOverflow, &[]);
        }
        self.poll_interrupt();

        // A panic in the library is reported at the user's call, which a callback must not replace.
        let callee = if let Op::Call(callee) = inst.op { Some(callee) } else { None };
        let origin = callee.map(|callee| self.environment.module.functions[callee].origin);
        let mut outer_caller = None;
        if linker.is_users(self.span) {
            if origin != Some(Origin::User) {
                let site = self.site(Fault::InCall);
                self.builder.ins().store(MEMORY, site, control, CALLER);
            }
        } else if origin != Some(Origin::Library) {
            outer_caller = Some(self.builder.ins().load(types::I32, MEMORY, control, CALLER));
        }

        let args = self.operands(&inst.args);
        let call = match callee {
            Some(callee) => {
                let callee = self.import(callee)?;
                self.builder.ins().call(callee, &args)
            }
            None => {
                // A zero-filled variable of function type holds no address.
                self.require(args[0], Fault::Unset, &[]);
                let signature =
                    signature(self.backend, self.types(&inst.args[1..]), self.types(&inst.results));
                self.call_address(signature, args[0], &args[1..])
            }
        };
        let results = self.builder.inst_results(call).to_vec();
        self.define(&inst.results, &results);
        if let Some(site) = outer_caller {
            self.builder.ins().store(MEMORY, site, control, CALLER);
        }
        Ok(())
    }

    pub(super) fn call_host(&mut self, name: &str, inst: &Inst) -> Outcome {
        let (params, results) = (self.types(&inst.args), self.types(&inst.results));
        let Some(function) = self.linker()?.host_function(name, &params, &results) else {
            return Err(
                self.unexpected(format_args!("a call that no `{name}` suits: {params:?} to {results:?}"))
            );
        };
        let count = params.len().max(results.len());
        let slots =
            self.imports.slots.get(&count).copied().unwrap_or_else(|| self.stack_slot(8 * count as u64));
        self.imports.slots.insert(count, slots);
        let slots = self.builder.ins().stack_addr(ADDRESS, slots, 0);
        for (&arg, offset) in inst.args.iter().zip((0..).step_by(8)) {
            let slot = self.slot_of(arg);
            self.builder.ins().store(MEMORY, slot, slots, offset);
        }
        let (function, site) = (self.address(function), self.site(Fault::InCall));
        self.service(Service::CallHost, &[function, slots, site]);
        for (&result, offset) in inst.results.iter().zip((0..).step_by(8)) {
            let slot = self.builder.ins().load(types::I64, MEMORY, slots, offset);
            let scalar = self.function.ty(result).as_scalar().unwrap_or(Scalar::U64);
            let width = if scalar == Scalar::F16 { types::I16 } else { register_type(scalar).as_int() };
            let bits = self.resize(slot, false, width);
            let value = self.with_bits(bits, scalar);
            self.values.insert(result, value);
        }
        Ok(())
    }

    /// The bits of `value`, zero-extended to 64.
    pub(super) fn slot_of(&mut self, value: Value) -> clif::Value {
        let translated = self.operand(value);
        let bits = self.bits_of(translated, self.function.ty(value).as_scalar().unwrap_or(Scalar::U64));
        self.resize(bits, false, types::I64)
    }
}
