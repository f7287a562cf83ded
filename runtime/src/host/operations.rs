//! What the library calls to give an operation its reverse. A buffer that was never created has spoiled the
//! recording already, so nothing here reports it.

use super::gpu::{Recording, buffer, buffer_object, device, record};
use super::{Host, Object, Registry};
use crate::device::{Buffer, Operands, Work};
use dreamc_ir::ShapeId;
use std::cell::{RefCell, RefMut};

pub(super) fn register(registry: &mut Registry) {
    registry.add("gpu_recording_length", |_: &Host, handle: Object| {
        recording(&handle).borrow().as_ref().map_or(0, |commands| commands.list.work().len() as i32)
    });
    registry.add("gpu_operands", |_: &Host| Object::native(RefCell::<Operands>::default(), 0));
    registry.add("gpu_operand_gradients", |_: &Host, handle: Object, values: Object, is_output: bool| {
        let name = if is_output { Operands::output } else { Operands::input };
        buffer(&values).map(|values| buffer_object(name(&mut operands(&handle), values))).unwrap_or_default()
    });
    registry.add("gpu_operand_permuted", |_: &Host, handle: Object, values: Object| -> (Object, Object) {
        let gradients = |values| operands(&handle).permuted(values).map(buffer_object);
        buffer(&values).map(gradients).unwrap_or_default().into()
    });
    registry.add(
        "gpu_operand_scratch",
        |host: &Host, handle: Object, owner: Object, shape: i32, length: i32| {
            let element = host.module.shape(ShapeId(shape as u32));
            let scratch = |device| operands(&handle).scratch(device, element, length.max(0) as usize);
            device(&owner).map(scratch).map(buffer_object).unwrap_or_default()
        },
    );
    registry.add("gpu_record_addition", |_: &Host, recording: Object, sums: Object, terms: Object| {
        let add = |sums: &Buffer| sums.device().addition(sums, buffer(&terms)?).map(Work::Launch);
        record(&recording, buffer(&sums).and_then(add));
    });
    registry.add(
        "gpu_record_operation",
        |_: &Host, forward: Object, start: i32, name: String, handle: Object, reverse: Object| {
            let launch = |work: &Work| match work {
                Work::Launch(launch) => launch.clone(),
                _ => unreachable!("a reverse only dispatches"),
            };
            let reverse = (recording(&reverse).borrow().as_ref().map_err(Clone::clone))
                .map(|commands| commands.list.work().iter().map(launch).collect());
            if let Ok(commands) = &mut *recording(&forward).borrow_mut() {
                let (all, operands) = (commands.list.work_mut(), std::mem::take(&mut *operands(&handle)));
                let work = all.split_off(start as usize);
                all.push(operands.operation(&name, work, reverse));
            }
        },
    );
}

fn recording(handle: &Object) -> &Recording {
    handle.as_native().expect("an encoder has a recording")
}

fn operands(handle: &Object) -> RefMut<'_, Operands> {
    handle.as_native::<RefCell<Operands>>().expect("the library passes operands").borrow_mut()
}
