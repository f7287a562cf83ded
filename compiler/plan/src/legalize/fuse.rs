//! Joins a product and the one sum that uses it into a multiply-add. Back ends forbid the driver to do
//! so, since it would regroup the rest of the arithmetic too.
//!
//! A product with another use stays as it is, so that all of its uses see one rounded value. F16s are
//! never joined: each of their operations rounds.

use dreamc_ir::{Binary, Builder, Function, Inst, Op, Scalar, Unary, Value};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone)]
struct Product {
    factors: [Value; 2],
    is_negated: bool,
    /// The results of the instructions that compute it.
    steps: Vec<Value>,
}

#[derive(Default)]
struct Fuser {
    uses: FxHashMap<Value, u32>,
    /// Those of the innermost loop that have one use.
    products: FxHashMap<Value, Product>,
    absorbed: FxHashSet<Value>,
}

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
            self.fuse(b, &mut inst);
            b.push(inst);
        }
        b.insts().retain(|inst| !inst.results.first().is_some_and(|result| self.absorbed.contains(result)));
    }

    fn fuse(&mut self, b: &mut Builder, inst: &mut Inst) -> Option<()> {
        let &result = inst.results.first()?;
        b.ty(result).as_scalar().filter(|scalar| matches!(scalar, Scalar::F32 | Scalar::F64))?;
        let mut product = match (&inst.op, &inst.args[..]) {
            (Op::Binary(Binary::Multiply), &[x, y]) => {
                Product { factors: [x, y], is_negated: false, steps: Vec::new() }
            }
            (Op::Unary(Unary::Negate), [x]) => {
                let product = self.products.remove(x)?;
                Product { is_negated: !product.is_negated, ..product }
            }
            (&Op::Binary(op @ (Binary::Add | Binary::Subtract)), terms) => {
                let side = terms.iter().position(|term| self.products.contains_key(term))?;
                let Product { factors: [x, y], is_negated, steps } = self.products.remove(&terms[side])?;
                let is_subtracted = |side: usize| op == Binary::Subtract && side == 1;
                let x = negated_if(b, is_negated != is_subtracted(side), x);
                let other = negated_if(b, is_subtracted(1 - side), terms[1 - side]);
                (inst.op, inst.args) = (Op::Fma, [x, y, other].into_iter().collect());
                self.absorbed.extend(steps);
                return None;
            }
            _ => return None,
        };
        product.steps.push(result);
        self.products.extend((self.uses.get(&result) == Some(&1)).then_some((result, product)));
        Some(())
    }
}

fn negated_if(b: &mut Builder, is_negated: bool, x: Value) -> Value {
    match b.constant(x).and_then(|known| known.as_float()) {
        _ if !is_negated => x,
        Some(number) => b.number_like(x, -number),
        None => b.unary(Unary::Negate, x),
    }
}
