//! Works out `const`s and long literals while compiling, so that their arrays become tables.
//!
//! An expression is lowered as any other, and its IR is interpreted. One that needs the heap or the runtime,
//! that faults, or that runs for too long, is left to be computed when the program runs.

use crate::function::Lowering;
use crate::program::{ProgramLowering, cells_of};
use dreamc_diagnostics::Span;
use dreamc_ir::{self as ir, Constant, Function, Inst, Item, Label, Op, Region, Scalar, Table, Unary, Value};
use dreamc_sema::tree::{Differentiability, Expr, ExprKind, GlobalId};
use dreamc_sema::types::Type;
use rustc_hash::FxHashMap;

/// The instructions run and the cells made, for one `const` or literal.
const MOST_WORK: usize = 1 << 22;
/// Of the regions that are being run, through calls.
const MOST_DEPTH: usize = 256;
/// Of evaluations that have had to lower a function, and met another there.
const MOST_NESTING: usize = 4;
/// A literal with no more numbers is built cell by cell, and may then live in registers.
const SHORT_LITERAL: usize = 32;

/// The cells of each leaf of a value.
pub(crate) type Evaluated = Vec<Table>;

impl ProgramLowering<'_> {
    pub fn evaluate_constant(&mut self, id: GlobalId) -> Option<Evaluated> {
        let global = Some(&self.program.globals[id]).filter(|global| global.is_const)?;
        self.evaluate(global.ty, global.span, |this| this.call_with(global.initializer, Vec::new()))
    }

    /// Runs the code that `write` emits. That gives a value of type `ty`, or an array of them.
    fn evaluate(
        &mut self,
        ty: Type,
        span: Span,
        write: impl FnOnce(&mut Lowering) -> Vec<Value>,
    ) -> Option<Evaluated> {
        let is_plain = |&leaf: &ir::Type| matches!(leaf.item(), Item::Scalar(_)) && cells_of(leaf).len > 0;
        if self.evaluations == MOST_NESTING || !self.program.types.layout(ty).leaves.iter().all(is_plain) {
            return None;
        }
        self.evaluations += 1;
        let mut lowering = Lowering::generated(self, String::new(), span);
        let leaves = write(&mut lowering);
        let places = lowering.spill(leaves);
        let function = lowering.b.finish(Vec::new());
        let mut machine = Machine { whole: self, memory: Vec::new(), work: 0, depth: 0 };
        let mut frame = Frame { function: &function, values: FxHashMap::default() };
        let ran = function.body.insts.iter().try_for_each(|inst| machine.inst(&mut frame, inst));
        let table = |&place: &Value| {
            let (Datum::Cells(start), len) = (frame.get(place), cells_of(function.ty(place)).len) else {
                unreachable!("a spilled leaf is a local")
            };
            Table::new(machine.memory[start..][..len as usize].to_vec())
        };
        let evaluated = ran.ok().map(|()| places.iter().map(table).collect());
        self.evaluations -= 1;
        evaluated
    }
}

impl Lowering<'_, '_> {
    /// The leaves of a value that has been worked out.
    pub fn known_value(&mut self, ty: Type, evaluated: Evaluated) -> Vec<Value> {
        let leaves = self.leaves(ty);
        let leaf = |(leaf, table): (&ir::Type, Table)| match leaf.as_place() {
            Some(_) => self.table(table),
            None => self.b.intern(table.cells()[0]),
        };
        leaves.iter().zip(evaluated).map(leaf).collect()
    }

    fn table(&mut self, table: Table) -> Value {
        let place = ir::Place { item: table.cells()[0].item, len: table.cells().len() as u32 };
        let place = self.b.value(Op::Table(table), &[], place);
        self.aliases.freeze(&[place]);
        place
    }

    /// For a long literal of constants: its elements as the leaves of a fixed array.
    pub fn literal_tables(&mut self, elements: &[Expr]) -> Option<Vec<Value>> {
        let [first, _, ..] = elements else { return None };
        let numbers = elements.iter().map(|element| self.numbers_in(element)).sum::<Option<usize>>()?;
        let rows: Vec<_> = self.leaves(first.ty).iter().map(|&leaf| cells_of(leaf)).collect();
        // A call may return a large array, which as a table would outgrow the source.
        let widest = rows.iter().map(|row| row.len as usize).max()?;
        if numbers <= SHORT_LITERAL || widest * elements.len() > 4 * numbers {
            return None;
        }
        let tables = self.whole.evaluate(first.ty, self.b.span, |this| {
            let column = |row: &ir::Place| ir::Place { len: row.len * elements.len() as u32, ..*row };
            let places: Vec<_> = rows.iter().map(|row| this.temporary(column(row).into())).collect();
            for (index, element) in elements.iter().enumerate() {
                let (values, index) = (this.expr(element), this.b.i32(index as i32));
                this.set_row(&places, index, &values);
            }
            places
        })?;
        Some(tables.into_iter().map(|table| self.table(table)).collect())
    }

    /// How many constants `expr` is made of, if it uses no variable and takes part in no derivative.
    fn numbers_in(&self, expr: &Expr) -> Option<usize> {
        let parts = match &expr.kind {
            ExprKind::Constant(..) | ExprKind::Zero => return Some(1),
            ExprKind::Global(id) => return self.whole.constants.contains_key(id).then_some(1),
            ExprKind::Aggregate(parts) | ExprKind::Variant(_, parts) | ExprKind::Primitive(_, parts) => parts,
            ExprKind::Call(callee, parts)
                if !matches!(
                    self.program.functions[*callee].differentiability,
                    Differentiability::Marked { .. }
                ) =>
            {
                parts
            }
            _ => return None,
        };
        parts.iter().map(|part| self.numbers_in(part)).sum()
    }
}

#[derive(Clone)]
enum Datum {
    Scalar(Constant),
    /// A place, from this cell of the machine's memory on.
    Cells(usize),
    /// A place, from this cell of a table on.
    Table(Table, usize),
}

/// Why a region was not run to its end.
enum Stop {
    Exit(Label),
    NotConstant,
}

struct Frame<'a> {
    function: &'a Function,
    values: FxHashMap<Value, Datum>,
}

impl Frame<'_> {
    fn get(&self, value: Value) -> Datum {
        self.function.constant(value).map_or_else(|| self.values[&value].clone(), Datum::Scalar)
    }

    fn all(&self, values: &[Value]) -> Vec<Datum> {
        values.iter().map(|&value| self.get(value)).collect()
    }
}

struct Machine<'l, 'p> {
    whole: &'l mut ProgramLowering<'p>,
    /// A stack of the locals.
    memory: Vec<Constant>,
    work: usize,
    depth: usize,
}

impl Machine<'_, '_> {
    fn spend(&mut self, work: usize) -> Result<(), Stop> {
        self.work += work;
        if self.work > MOST_WORK || self.depth > MOST_DEPTH { Err(Stop::NotConstant) } else { Ok(()) }
    }

    fn region(&mut self, frame: &mut Frame, region: &Region, args: Vec<Datum>) -> Result<Vec<Datum>, Stop> {
        self.spend(1)?;
        frame.values.extend(region.params.iter().copied().zip(args));
        let top = self.memory.len();
        self.depth += 1;
        let ran = region.insts.iter().try_for_each(|inst| self.inst(frame, inst));
        self.depth -= 1;
        self.memory.truncate(top);
        ran.map(|()| frame.all(&region.yields))
    }

    fn inst(&mut self, frame: &mut Frame, inst: &Inst) -> Result<(), Stop> {
        self.spend(1)?;
        let mut args = frame.all(&inst.args);
        let results = match (&inst.op, &args[..]) {
            (Op::If, [Datum::Scalar(holds)]) => {
                self.region(frame, &inst.regions[usize::from(holds.bits == 0)], Vec::new())?
            }
            (Op::Loop, _) => loop {
                args = self.region(frame, &inst.regions[0], args)?;
                if matches!(args.remove(0), Datum::Scalar(again) if again.bits == 0) {
                    break args;
                }
            },
            (Op::Repeat, &[Datum::Scalar(count), ..]) => {
                (0..count.bits as i32).try_fold(args.split_off(1), |mut carried, step| {
                    carried.insert(0, Datum::Scalar(Constant::integer(Scalar::I32, step.into())));
                    self.region(frame, &inst.regions[0], carried)
                })?
            }
            (Op::Block(_) | Op::Detached, _) => match self.region(frame, &inst.regions[0], args) {
                Err(Stop::Exit(label)) if inst.op == Op::Block(label) => Vec::new(),
                ran => ran?,
            },
            (&Op::Exit(label), _) => return Err(Stop::Exit(label)),
            (&Op::Call(callee), _) => {
                let function = self.whole.lowered(callee).ok_or(Stop::NotConstant)?;
                let mut frame = Frame { function: &function, values: FxHashMap::default() };
                self.region(&mut frame, &function.body, args)?
            }
            (Op::Store, &[Datum::Cells(start), Datum::Scalar(cell), Datum::Scalar(value)]) => {
                self.memory[start + cell.bits as usize] = value;
                Vec::new()
            }
            _ => {
                let ty = frame.function.ty(*inst.results.first().ok_or(Stop::NotConstant)?);
                vec![self.value(&inst.op, args, cells_of(ty)).ok_or(Stop::NotConstant)?]
            }
        };
        frame.values.extend(inst.results.iter().copied().zip(results));
        Ok(())
    }

    /// No cell index is out of range, since an `Index` that faults has no value.
    fn value(&mut self, op: &Op, mut args: Vec<Datum>, result: ir::Place) -> Option<Datum> {
        let len = result.len as usize;
        Some(match (op, &args[..]) {
            (Op::Local, _) => {
                self.spend(len).ok()?;
                self.memory.extend(std::iter::repeat_n(Constant::zero(result.item), len));
                Datum::Cells(self.memory.len() - len)
            }
            (Op::Table(table), _) => Datum::Table(table.clone(), 0),
            (Op::Slice, [Datum::Cells(start), Datum::Scalar(row)]) => {
                Datum::Cells(start + row.bits as usize * len)
            }
            (Op::Slice, [Datum::Table(table, start), Datum::Scalar(row)]) => {
                Datum::Table(table.clone(), start + row.bits as usize * len)
            }
            (Op::Load, [Datum::Cells(start), Datum::Scalar(cell)]) => {
                Datum::Scalar(*self.memory.get(start + cell.bits as usize)?)
            }
            (Op::Load, [Datum::Table(table, start), Datum::Scalar(cell)]) => {
                Datum::Scalar(*table.cells().get(start + cell.bits as usize)?)
            }
            (Op::Unary(Unary::Detach), _) => args.pop()?,
            (Op::Debugging, _) => Datum::Scalar(Constant::bool(true)),
            _ => {
                let scalar = |arg| if let Datum::Scalar(constant) = arg { Some(constant) } else { None };
                let value = op.evaluate(&args.into_iter().map(scalar).collect::<Option<Vec<_>>>()?)?;
                // A checked run reports where a NaN is made.
                Datum::Scalar(Some(value).filter(|value| !value.as_float().is_some_and(f64::is_nan))?)
            }
        })
    }
}
