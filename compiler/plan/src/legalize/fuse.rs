//! Joins a product and the one sum that uses it into a multiply-add. Back ends forbid the driver to do
//! so, since it would regroup the rest of the arithmetic too.
//!
//! A product with another use stays as it is, so that all of its uses see one rounded value. So does a
//! difference of two products, which must be zero when they are equal. The sums of a derivative are ours,
//! and rely on neither. F16s are never joined: each of their operations rounds.

use dreamc_ir::{Binary, Builder, Function, Inst, Op, Scalar, Unary, Value};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
struct Product {
    factors: [Value; 2],
    is_negated: bool,
}

#[derive(Default)]
struct Fuser {
    uses: FxHashMap<Value, u32>,
    /// Those of the innermost loop, and whether nothing but one instruction uses them.
    products: FxHashMap<Value, (Product, bool)>,
}

/// It leaves the products behind, unused.
pub(super) fn multiply_adds(function: &mut Function) {
    let mut fuser = Fuser::default();
    for inst in &function.body.insts {
        inst.for_each_use(&mut |value| *fuser.uses.entry(value).or_default() += 1);
    }
    Builder::rewrite(function, |b, insts, yields| {
        fuser.insts(b, insts);
        yields
    });
}

impl Fuser {
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        for mut inst in insts {
            // Factors from outside of a loop would hold two registers throughout it, and save nothing.
            let outer = inst.is_loop().then(|| std::mem::take(&mut self.products));
            for region in &mut inst.regions {
                b.open();
                self.insts(b, std::mem::take(&mut region.insts));
                region.insts = b.close(Vec::new(), Vec::new()).insts;
            }
            if let Some(outer) = outer {
                self.products = outer;
            }
            b.span = inst.span;
            let scalar = inst.results.first().and_then(|&result| b.ty(result).as_scalar());
            if matches!(scalar, Some(Scalar::F32 | Scalar::F64)) {
                self.note_product(&inst);
                self.fuse(b, &mut inst);
            }
            b.push(inst);
        }
    }

    fn note_product(&mut self, inst: &Inst) {
        let found = match (&inst.op, &inst.args[..]) {
            (Op::Binary(Binary::Multiply), &[x, y]) => {
                Some((Product { factors: [x, y], is_negated: false }, true))
            }
            (Op::Unary(Unary::Negate), &[x]) => self.product(x, true),
            _ => None,
        };
        if let Some((product, is_unshared)) = found {
            let result = inst.results[0];
            self.products.insert(result, (product, is_unshared && self.uses.get(&result) == Some(&1)));
        }
    }

    fn product(&self, value: Value, is_negated: bool) -> Option<(Product, bool)> {
        let &(product, is_unshared) = self.products.get(&value)?;
        Some((Product { is_negated: product.is_negated != is_negated, ..product }, is_unshared))
    }

    fn fuse(&self, b: &mut Builder, inst: &mut Inst) {
        let Op::Binary(op @ (Binary::Add | Binary::Subtract)) = inst.op else { return };
        let terms = [(inst.args[0], false), (inst.args[1], op == Binary::Subtract)];
        let is_ours = inst.span.is_derivative && inst.args[0] != inst.args[1];
        let (product, (other, is_subtracted)) = match terms.map(|term| self.product(term.0, term.1)) {
            [Some((left, _)), Some((right, _))] if left.is_negated != right.is_negated && !is_ours => return,
            [Some((left, true)), _] => (left, terms[1]),
            [_, Some((right, true))] => (right, terms[0]),
            [Some((left, _)), _] if is_ours => (left, terms[1]),
            [_, Some((right, _))] if is_ours => (right, terms[0]),
            _ => return,
        };
        let [x, y] = product.factors;
        // A constant comes last, and takes a sign for nothing.
        let args = [x, negated_if(b, product.is_negated, y), negated_if(b, is_subtracted, other)];
        (inst.op, inst.args) = (Op::Fma, args.into_iter().collect());
    }
}

fn negated_if(b: &mut Builder, is_negated: bool, x: Value) -> Value {
    match b.constant(x).and_then(|known| known.as_float()) {
        _ if !is_negated => x,
        Some(number) => b.number_like(x, -number),
        None => b.unary(Unary::Negate, x),
    }
}
