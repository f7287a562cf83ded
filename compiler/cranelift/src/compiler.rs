//! Compiles functions and kernels, with all that they call, into a Cranelift module.

use crate::abi::{Linker, Services};
use crate::kernel_analysis::{self, SumKind};
use crate::translate::{self, Environment};
use crate::{Store, codes, optimize, stored};
use cranelift_codegen::{CodegenError, Context, ir as clif};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, Module as Backend, ModuleError};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Constant, Function, FunctionId, Module, Op, Stage, Table, Type, verify_at, walk};
use rustc_hash::FxHashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A shader's function, and how to run it.
#[derive(Clone, Copy)]
pub struct KernelSource<'a> {
    pub function: &'a Function,
    pub workgroup_size: [u32; 3],
    /// Whether its loops watch `Launch::interrupt`.
    pub interruptible: bool,
}

pub struct KernelCode {
    /// A C function that takes the address of a `Launch`.
    pub entry: FuncId,
    pub scratch_bytes: u64,
    /// The parameters that may be given `Argument::sums`.
    pub sums: Vec<(usize, SumKind)>,
    /// Whether it has atomic operations on the floats of other buffers.
    pub shares_floats: bool,
}

/// Remembers what it has compiled. Every call must pass the same back end, module and linker.
pub struct Compiler {
    services: Services,
    /// For kernels that are not checked.
    store: Option<Box<dyn Store + Send>>,
    functions: FxHashMap<FunctionId, FuncId>,
    /// The bytes of each, which the code reads where they lie.
    tables: FxHashMap<Table, Box<[u8]>>,
    context: Context,
    builder_context: FunctionBuilderContext,
    largest_frame: u32,
    /// After a function fails, others may refer to code that does not exist, so nothing more is compiled.
    failure: Option<Diagnostic>,
}

impl Compiler {
    pub fn new(services: Services, store: Option<Box<dyn Store + Send>>) -> Self {
        Self {
            services,
            store,
            functions: FxHashMap::default(),
            tables: FxHashMap::default(),
            context: Context::new(),
            builder_context: FunctionBuilderContext::new(),
            largest_frame: 0,
            failure: None,
        }
    }

    /// The most stack that one call of any host function or checked kernel compiled so far takes.
    pub fn largest_frame(&self) -> u32 {
        self.largest_frame
    }

    /// Compiles `root` as host code. It follows the C convention if it has at most one result.
    pub fn function(
        &mut self,
        backend: &mut dyn Backend,
        module: &Module,
        linker: &dyn Linker,
        root: FunctionId,
    ) -> Result<FuncId, Diagnostic> {
        self.define_reachable(backend, module, linker, &[root])?;
        Ok(self.functions[&root])
    }

    /// With a linker, the kernel is *checked*: it stops at a bad access, a new NaN or an infinity that
    /// is kept, may call host code, and must run on the host's thread.
    pub fn kernel(
        &mut self,
        backend: &mut dyn Backend,
        module: &Module,
        linker: Option<&dyn Linker>,
        source: KernelSource,
    ) -> Result<KernelCode, Diagnostic> {
        if let Some(linker) = linker {
            self.define_reachable(backend, module, linker, &source.function.callees())?;
        }
        self.lay_out_tables(source.function);
        // Tracing uses every float, so this comes first.
        let discardable =
            linker.map(|_| kernel_analysis::discardable_floats(source.function)).unwrap_or_default();
        let (function, size) = (source.function, source.workgroup_size);
        let optimized = match linker {
            Some(linker) => optimize::checked_kernel(function, size, linker),
            None => optimize::kernel(module, function.clone(), size, has_vectors(backend)),
        };
        let sums = if linker.is_some() { Vec::new() } else { kernel_analysis::summed_buffers(function) };
        let signature = translate::signature(backend, [Type::U64], []);
        let entry =
            backend.declare_anonymous_function(&signature).map_err(|error| refusal(function, error))?;
        let builder = start(&mut self.context, &mut self.builder_context, signature);
        let environment = Environment {
            module,
            services: self.services,
            linker,
            functions: &self.functions,
            tables: &self.tables,
        };
        let (scratch_bytes, maths) =
            translate::kernel(builder, backend, environment, source, &optimized, &sums, discardable)?;
        let define = |this: &mut Self, backend: &mut dyn Backend, code| match this
            .store
            .as_deref()
            .filter(|_| linker.is_none())
        {
            Some(store) => stored::define(backend, code, &mut this.context, store)
                .map_err(|error| refusal(function, *error)),
            None => this.define(backend, code, function),
        };
        define(self, backend, entry)?;
        for (callee, code) in maths {
            let builder = start(&mut self.context, &mut self.builder_context, callee.signature());
            callee.translate(builder, backend, self.services);
            define(self, backend, code)?;
        }
        Ok(KernelCode {
            entry,
            scratch_bytes,
            shares_floats: kernel_analysis::shares_floats(function, &sums),
            sums,
        })
    }

    fn define_reachable(
        &mut self,
        backend: &mut dyn Backend,
        module: &Module,
        linker: &dyn Linker,
        roots: &[FunctionId],
    ) -> Result<(), Diagnostic> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let (mut wanted, mut declared) = (roots.to_vec(), Vec::new());
        while let Some(id) = wanted.pop() {
            if self.functions.contains_key(&id) {
                continue;
            }
            let function = &module.functions[id];
            let signature = translate::signature(backend, function.param_types(), function.result_types());
            let code =
                backend.declare_anonymous_function(&signature).map_err(|error| refusal(function, error))?;
            self.functions.insert(id, code);
            declared.push((id, code, signature));
            wanted.extend(function.callees());
            self.lay_out_tables(function);
        }
        for (id, code, signature) in declared {
            let function = &module.functions[id];
            let compile = AssertUnwindSafe(|| {
                let builder = start(&mut self.context, &mut self.builder_context, signature);
                let linker = Some(linker);
                let environment = Environment {
                    module,
                    services: self.services,
                    linker,
                    functions: &self.functions,
                    tables: &self.tables,
                };
                let optimized = optimize::host_code(module, function.clone(), has_vectors(backend));
                if cfg!(debug_assertions) {
                    verify_at(module, &optimized.function, Stage::Counted)?;
                }
                translate::function(builder, backend, environment, &optimized)?;
                self.define(backend, code, function)
            });
            let panicked = |_| Err(Diagnostic::internal(function.span, "generating its machine code failed"));
            catch_unwind(compile)
                .unwrap_or_else(panicked)
                .inspect_err(|failure| self.failure = Some(failure.clone()))?;
        }
        Ok(())
    }

    fn lay_out_tables(&mut self, function: &Function) {
        walk(&function.body.insts, &mut |inst| {
            let Op::Table(table) = &inst.op else { return };
            let bytes =
                |cell: &Constant| cell.bits.to_le_bytes().into_iter().take(cell.item.bytes() as usize);
            self.tables
                .entry(table.clone())
                .or_insert_with(|| table.cells().iter().flat_map(bytes).collect());
        });
    }

    fn define(
        &mut self,
        backend: &mut dyn Backend,
        code: FuncId,
        function: &Function,
    ) -> Result<(), Diagnostic> {
        backend.define_function(code, &mut self.context).map_err(|error| refusal(function, error))?;
        let layout = self.context.compiled_code().and_then(|compiled| compiled.buffer.frame_layout());
        self.largest_frame = self.largest_frame.max(layout.map_or(0, |layout| layout.frame_to_fp_offset));
        Ok(())
    }
}

fn has_vectors(backend: &dyn Backend) -> bool {
    ["x64", "aarch64"].contains(&backend.isa().name())
}

fn start<'a>(
    context: &'a mut Context,
    builder_context: &'a mut FunctionBuilderContext,
    signature: clif::Signature,
) -> FunctionBuilder<'a> {
    context.clear();
    context.func.signature = signature;
    // A translation that failed leaves its builder unfinished.
    *builder_context = FunctionBuilderContext::new();
    FunctionBuilder::new(&mut context.func, builder_context)
}

fn refusal(function: &Function, error: ModuleError) -> Diagnostic {
    match error {
        ModuleError::Compilation(CodegenError::ImplLimitExceeded | CodegenError::CodeTooLarge) => {
            Diagnostic::error(codes::FRAME_TOO_LARGE, format!("`{}` is too large to run", function.name))
                .label(function.span, "its variables take more than 1 GiB")
                .help("keep large data in arrays made by `Array.alloc`")
        }
        error => Diagnostic::internal(function.span, format!("{error:?}")),
    }
}
