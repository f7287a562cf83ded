//! Machine code in memory, for host code and the CPU device alike.
#![allow(unsafe_code)]

mod math;

use crate::cache::{Cache, Key};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::FuncId;
use dreamc_cranelift::abi::{Linker, Service};
use dreamc_cranelift::{Compiler, KernelCode, KernelSource, Store, address_of_symbol};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Function, FunctionId, Module};
use std::mem::ManuallyDrop;

const FLAGS: &[(&str, &str)] = &[
    ("opt_level", "speed"),
    ("enable_verifier", "false"),
    ("unwind_info", "false"),
    // A function returns each leaf of its result.
    ("enable_multi_ret_implicit_sret", "true"),
    // Windows commits a stack page by page.
    ("enable_probestack", if cfg!(windows) { "true" } else { "false" }),
    ("probestack_strategy", "inline"),
];

/// Owns code, which must not run once this is dropped.
pub(crate) struct Jit {
    backend: ManuallyDrop<JITModule>,
    compiler: Compiler,
}

fn service_address(service: Service) -> u64 {
    let code = match service {
        Service::Unary(op, scalar) => math::unary(op, scalar),
        Service::Binary(op, scalar) => math::binary(op, scalar),
        Service::Subgroup => crate::cpu::subgroup_operation as *const (),
        Service::New => crate::host::services::new_object as *const (),
        Service::Destroy => crate::host::services::destroy as *const (),
        Service::CallHost => crate::host::services::call_host as *const (),
        Service::Fault => crate::host::services::fault as *const (),
        Service::DeferNan => crate::host::services::defer_nan as *const (),
        Service::KeepNan => crate::host::services::keep_nan as *const (),
        Service::Touch => crate::host::services::touch as *const (),
        Service::Meet => crate::host::services::meet as *const (),
    };
    code.expose_provenance() as u64
}

impl Store for Cache {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        Cache::get(self, &Key::of(&[key]))
    }

    fn put(&self, key: &[u8], entry: &[u8]) {
        Cache::put(self, &Key::of(&[key]), entry);
    }
}

impl Default for Jit {
    fn default() -> Self {
        let mut builder = JITBuilder::with_flags(FLAGS, cranelift_module::default_libcall_names())
            .expect("the flags are valid");
        builder.symbol_lookup_fn(Box::new(|name| {
            address_of_symbol(name).map(|address| std::ptr::with_exposed_provenance(address as usize))
        }));
        let store = Cache::of_user("cpu").map(|cache| Box::new(cache) as _);
        Self {
            backend: ManuallyDrop::new(JITModule::new(builder)),
            compiler: Compiler::new(service_address, store),
        }
    }
}

impl Jit {
    pub fn largest_frame(&self) -> usize {
        self.compiler.largest_frame() as usize
    }

    /// The address of `function` as host code.
    pub fn function(
        &mut self,
        module: &Module,
        linker: &dyn Linker,
        function: FunctionId,
    ) -> Result<*const u8, Diagnostic> {
        let code = self.compiler.function(&mut *self.backend, module, linker, function)?;
        self.finalize(code, &module.functions[function])
    }

    /// The address of a kernel, and what it needs.
    pub fn kernel(
        &mut self,
        module: &Module,
        linker: Option<&dyn Linker>,
        source: KernelSource,
    ) -> Result<(*const u8, KernelCode), Diagnostic> {
        let code = self.compiler.kernel(&mut *self.backend, module, linker, source)?;
        Ok((self.finalize(code.entry, source.function)?, code))
    }

    fn finalize(&mut self, code: FuncId, function: &Function) -> Result<*const u8, Diagnostic> {
        self.backend.finalize_definitions().map_err(|error| Diagnostic::internal(function.span, error))?;
        Ok(self.backend.get_finalized_function(code))
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        // SAFETY: the module is not used again, and whoever runs its code holds this `Jit`.
        unsafe { ManuallyDrop::take(&mut self.backend).free_memory() };
    }
}
