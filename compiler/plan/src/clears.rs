//! A reverse shader takes a gradient by loading its cell and storing zero there. That store needs nothing from the load, so
//! it is issued while the load is still under way, which stalls NVIDIA's caches. Clearing only what is not zero makes it wait.

use crate::emit::{Address, Emit, is_arithmetic, removed, rewrite_all};
use dreamc_ir::{Builder, Constant, Module, Op, Scalar, Shape};

pub(crate) fn follow_loads(b: &mut Builder, shapes: &Module) {
    rewrite_all(b, |b, inst| {
        let at = Address::of(inst).filter(|_| matches!(inst.op, Op::BufferStore { .. }))?;
        let zero = inst.args[3];
        // The cells of a larger element are better stored together.
        if *shapes.shape(b.ty(at.buffer).as_buffer()?) != Shape::Scalar(Scalar::F32)
            || b.constant(zero) != Some(Constant::zero(Scalar::F32))
            || b.ty(zero).as_vector().is_some()
        {
            return None;
        }
        let load = b.insts().iter().rev().find(|it| !is_arithmetic(&it.op))?;
        if !matches!(load.op, Op::BufferLoad { .. }) || Address::of(load) != Some(at) {
            return None;
        }
        let taken = load.results[0];
        b.ty(taken).as_scalar()?;
        let bits = b.bitcast(taken, Scalar::U32);
        let changes = b.unequal(bits, 0);
        b.when(changes, |b| b.write(at, zero));
        removed()
    });
}
