//! Machine code that outlives its process.
//!
//! Most of the time that a kernel takes to compile is Cranelift's. So its output is stored under all that it is made from: the
//! function as it was translated, the CPU's features, and Cranelift's settings and version. No change to the rest of the compiler
//! can then make an entry stale. Such a function holds no address of this process, but imports a symbol for each.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{self as clif, ExternalName, UserExternalNameRef};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{CompiledCode, Context, FinalizedMachReloc, FinalizedRelocTarget};
use cranelift_module::{FuncId, Linkage, Module as Backend, ModuleError, ModuleReloc, ModuleRelocTarget};
use std::hash::{Hash, Hasher};

/// Changes with what [`encode`] writes.
const FORMAT: u32 = 1;

/// Where machine code is kept.
pub trait Store {
    /// Exactly what was put under this key, or nothing.
    fn get(&self, key: &[u8]) -> Option<Vec<u8>>;

    fn put(&self, key: &[u8], entry: &[u8]);
}

/// The address that a symbol of a kernel stands for. The back end must look symbols up with this.
pub fn address_of_symbol(name: &str) -> Option<u64> {
    name.parse().ok()
}

pub(crate) fn import(
    backend: &mut dyn Backend,
    function: &mut clif::Function,
    address: u64,
) -> clif::GlobalValue {
    let data = backend.declare_data(&address.to_string(), Linkage::Import, false, false);
    backend.declare_data_in_func(data.expect("nothing else has a number for its name"), function)
}

/// Gives `id` the code of the function in `context`, which is compiled only if `store` lacks it.
pub(crate) fn define(
    backend: &mut dyn Backend,
    id: FuncId,
    context: &mut Context,
    store: &dyn Store,
) -> Result<(), Box<ModuleError>> {
    let key = key(backend.isa(), &context.func);
    let entry = store.get(&key);
    if let Some((alignment, relocations, code)) = entry.as_ref().and_then(|it| decode(it, &context.func)) {
        return Ok(backend.define_function_bytes(id, alignment, code, &relocations)?);
    }
    backend.define_function(id, context)?;
    if let Some(entry) = context.compiled_code().and_then(encode) {
        store.put(&key, &entry);
    }
    Ok(())
}

fn key(isa: &dyn TargetIsa, function: &clif::Function) -> Vec<u8> {
    struct Bytes(Vec<u8>);
    impl Hasher for Bytes {
        fn write(&mut self, bytes: &[u8]) {
            self.0.extend_from_slice(bytes);
        }

        fn finish(&self) -> u64 {
            unreachable!("it only collects")
        }
    }
    let mut bytes = Bytes(Vec::new());
    let target = (isa.triple(), isa.flags(), isa.isa_flags_hash_key());
    (FORMAT, cranelift_codegen::VERSION, target, &function.stencil).hash(&mut bytes);
    bytes.0
}

/// A line of words, and then the code. The first word is its alignment, and each relocation has an offset, an addend and a target.
fn encode(compiled: &CompiledCode) -> Option<Vec<u8>> {
    let mut line = compiled.buffer.alignment.to_string();
    for FinalizedMachReloc { offset, kind, target, addend } in compiled.buffer.relocs() {
        let target = match (kind, target) {
            (Reloc::Abs8, FinalizedRelocTarget::ExternalName(ExternalName::User(name))) => {
                name.index().to_string()
            }
            (Reloc::Abs8, FinalizedRelocTarget::ExternalName(ExternalName::LibCall(call))) => {
                call.to_string()
            }
            _ => return None,
        };
        line += &format!(" {offset} {addend} {target}");
    }
    Some([line.as_bytes(), b"\n", compiled.code_buffer()].concat())
}

fn decode<'a>(entry: &'a [u8], function: &clif::Function) -> Option<(u64, Vec<ModuleReloc>, &'a [u8])> {
    let end = entry.iter().position(|&byte| byte == b'\n')?;
    let words = Vec::from_iter(str::from_utf8(&entry[..end]).ok()?.split(' '));
    let relocations = words[1..].as_chunks().0.iter().map(|[offset, addend, target]| {
        let name = match target.parse() {
            Ok(index) => {
                let name = function.params.user_named_funcs().get(UserExternalNameRef::new(index))?;
                ModuleRelocTarget::user(name.namespace, name.index)
            }
            Err(_) => ModuleRelocTarget::LibCall(target.parse().ok()?),
        };
        Some(ModuleReloc {
            offset: offset.parse().ok()?,
            kind: Reloc::Abs8,
            name,
            addend: addend.parse().ok()?,
        })
    });
    Some((words[0].parse().ok()?, relocations.collect::<Option<_>>()?, &entry[end + 1..]))
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use cranelift_codegen::settings::{self, Configurable};

    #[test]
    fn code_for_other_features_or_settings_has_another_key() {
        let keys = [("true", "speed"), ("true", "speed"), ("false", "speed"), ("true", "none")].map(
            |(avx, level)| {
                let (mut isa, mut flags) =
                    (cranelift_codegen::isa::lookup_by_name("x86_64").unwrap(), settings::builder());
                isa.set("has_avx", avx).and_then(|()| flags.set("opt_level", level)).unwrap();
                key(&*isa.finish(settings::Flags::new(flags)).unwrap(), &clif::Function::new())
            },
        );
        assert_eq!(keys.each_ref().map(|key| *key == keys[0]), [true, true, false, false]);
    }
}
