//! A *routine* is a public function that takes a device: host code, which dispatches shaders on the caller's arrays.
//!
//! Its backward pass runs it again, on a tape and on copies of what it writes. So nothing is kept between the two passes, and
//! any number of calls may wait for their gradients. The price is that a routine must do the same each time.

mod call;
mod staging;
mod writes;

use crate::operation::Source;
use crate::ports::{At, Layout, Slot};
use crate::{Entry, Error, Form, Library, Operation, PublicFunction, library};
use dreamc_diagnostics::Origin;
use dreamc_driver::Options;
use dreamc_driver::public::{Numbers, Parameter, Signature};
use dreamc_ir::{Builder, Function, FunctionId, HeapLayout, Module, Op, Place, Scalar, Type};
use dreamc_runtime::{RunOptions, host};
use std::sync::Arc;

/// The last parameter of every routine, as its caller sees it.
const MEMORY: &str = "tape_memory";

pub(crate) struct Routine {
    code: host::Routine,
    /// The leaves that are the device.
    devices: Vec<usize>,
    movers: staging::Movers,
}

fn memory_parameter() -> Parameter {
    let numbers =
        Numbers { scalar: Scalar::I64, dimensions: Vec::new(), offsets: vec![0], is_in_array: false };
    Parameter {
        name: MEMORY.into(),
        ty: "long".into(),
        form: Form::Numbers(numbers),
        default: Some("0".into()),
        default_function: None,
        is_no_diff: true,
        is_readonly: false,
        is_device: false,
    }
}

/// If `function` is a routine, leaves it the parameters that a caller gives, and returns its own signature.
pub(crate) fn present(function: &mut PublicFunction) -> Option<Signature> {
    let signature =
        function.signature.as_mut().ok().filter(|it| it.parameters.iter().any(|it| it.is_device))?;
    if signature.parameters.iter().any(|parameter| parameter.name == MEMORY) {
        function.signature =
            Err(format!("the name `{MEMORY}` is kept for the bound on its tape; rename that parameter"));
        return None;
    }
    let own = signature.clone();
    signature.parameters.retain(|parameter| !parameter.is_device);
    signature.parameters.push(memory_parameter());
    Some(own)
}

pub(crate) fn entry(library: &Arc<Library>, name: &str, signature: &Signature) -> Result<Entry, Error> {
    let (mut layout, mut parameters, mut devices, mut writable) =
        (Layout::default(), Vec::new(), Vec::new(), Vec::new());
    for parameter in signature.parameters.iter().chain([&memory_parameter()]) {
        if parameter.is_device {
            devices.push(layout.leaves);
            layout.leaves += 1;
            continue;
        }
        let first = layout.slots.len();
        layout.varies = !parameter.is_no_diff;
        let tree = layout.add(&parameter.name, &parameter.form, 0);
        parameters.push(tree.map_err(|error| Error::uncallable(name, error))?);
        writable.extend((first..layout.slots.len()).filter(|_| !parameter.is_readonly));
    }
    let (module, arguments, written) = library.compiling(|| {
        let mut module = library.lowered.clone();
        let arguments = add_main(&mut module, signature.function);
        library::finish(&mut module, &Options::default())?;
        let written = writes::written_arguments(&module).map_err(|error| vec![error])?;
        Ok((module, arguments, written))
    })?;
    for slot in writable {
        if matches!(&layout.slots[slot], (Slot::Buffer(..), to) if written.contains(&to.first_leaf)) {
            layout.mark_written(slot);
        }
    }
    let options = RunOptions { extension: Some(dreamc_onnx::register), ..RunOptions::default() };
    let code = host::Routine::new(name, module.into(), library.sources.clone().into(), arguments, options)?;
    let source = Source {
        library: library.clone(),
        name: name.into(),
        function: signature.function,
        shader: None,
        is_differentiable: true,
        input_leaves: code.layout.fields.len(),
        routine: Some(Routine { code, devices, movers: staging::Movers::default() }),
        slots: layout.slots,
        inputs: layout.inputs,
        outputs: layout.outputs,
    };
    Ok(Entry { parameters, result: None, operation: Operation::new(source) })
}

/// Makes the program one that fetches the arguments and calls `start`. Gives the layout of the object that holds them.
fn add_main(module: &mut Module, start: FunctionId) -> HeapLayout {
    let leaves: Vec<Type> = module.functions[start].param_types().collect();
    let cells = |leaf: &Type| leaf.as_place().unwrap_or(Place { item: leaf.item(), len: 1 });
    let arguments = HeapLayout::new(leaves.iter().map(cells));
    let layout = module.intern_heap_layout(arguments.clone());
    let mut b = Builder::new(Function::new("start", module.functions[start].span, Origin::User));
    let object = b.value(Op::Host(host::Routine::ARGUMENTS.into()), &[], Type::OBJECT);
    let values = (0..).zip(&leaves).map(|(field, leaf)| {
        let place = b.value(Op::Field { layout, field }, &[object], cells(leaf));
        if leaf.as_place().is_some() { place } else { b.get(place) }
    });
    let values = Vec::from_iter(values);
    let status = b.value(Op::Call(start), &values, Type::I32);
    (module.main, module.tests) = (Some(module.functions.alloc(b.finish(vec![status]))), Vec::new());
    arguments
}

impl Routine {
    pub fn permit_derivative(
        &self,
        operation: &Operation,
        is_backward: bool,
        varied: &[bool],
    ) -> Result<(), Error> {
        let name = operation.name();
        let plain = operation.source.slots.iter().find_map(|(slot, _)| match *slot {
            Slot::Data(At::Input(input)) if varied.get(input) == Some(&true) => {
                Some(&operation.inputs[input]).filter(|port| port.varies)
            }
            _ => None,
        });
        Err(Error::Type(match (self.code.impurity, plain) {
            _ if !is_backward || !operation.derivations.is_empty() => format!(
                "`{name}` is differentiated by a tape, which gives neither forward mode nor second derivatives; \
                 call its shaders one by one for those"
            ),
            (Some(impurity), _) => format!(
                "`{name}` has no gradient, since its backward pass must run it again on a tape, and it {impurity}"
            ),
            (None, Some(port)) => format!(
                "`{}` is a plain argument of `{name}`, and so a constant on its tape; \
                 make it a `GpuBuffer` to get its gradient, or detach it",
                port.name
            ),
            (None, None) => return Ok(()),
        }))
    }
}
