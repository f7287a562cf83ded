//! Random programs that move objects about must free each one, and only after its last use.
//!
//! There are two kinds of object, so that no cycle can form: tokens, which the runtime tracks, and
//! boxes of two tokens. A box's first token is its own, so a freed box shows as a dead token.

use super::{builder, session};
use crate::host::{Host, Object};
use dreamc_ir::{Builder, FunctionId, HeapLayout, HeapLayoutId, Item, Module, Op, Place, Type, Value};
use rustc_hash::FxHashSet;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

const CELL: Place = Place { item: Item::Object, len: 1 };
const TOKEN: usize = 0;
const BOX: usize = 1;

#[derive(Default)]
struct Ledger {
    live: RefCell<FxHashSet<u64>>,
    inspections: Cell<u32>,
}

struct Token(Rc<Ledger>, Cell<u64>);

impl Drop for Token {
    fn drop(&mut self) {
        assert!(self.0.live.borrow_mut().remove(&self.1.get()));
    }
}

fn new_token(host: &Host) -> Object {
    let ledger = host.state::<Ledger>();
    let token = Object::native(Token(ledger.clone(), Cell::new(0)), 0);
    token.as_native::<Token>().unwrap().1.set(token.address());
    ledger.live.borrow_mut().insert(token.address());
    token
}

/// Also gives a bit that varies, to branch on.
fn inspect(host: &Host, token: Object) -> bool {
    let ledger = host.state::<Ledger>();
    assert!(ledger.live.borrow().contains(&token.address()), "a token was used after it was freed");
    ledger.inspections.set(ledger.inspections.get() + 1);
    ledger.inspections.get().count_ones().is_multiple_of(2)
}

/// The values and the places that are visible, for each kind of object.
#[derive(Clone, Default)]
struct Scope {
    values: [Vec<Value>; 2],
    places: [Vec<Value>; 2],
}

struct Generator {
    builder: Builder,
    layout: HeapLayoutId,
    /// Takes a value and a place of each kind, and returns a value of each.
    callee: Option<FunctionId>,
    state: u64,
}

impl Generator {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % bound
    }

    /// Favours the latest, so that lifetimes are short and often end where it matters.
    fn pick(&mut self, values: &[Value]) -> Value {
        let recent = if self.below(4) == 0 { values.len() } else { values.len().min(2) };
        values[values.len() - 1 - self.below(recent)]
    }

    fn pick_pair(&mut self, lists: &[Vec<Value>; 2]) -> Vec<Value> {
        lists.iter().map(|list| self.pick(list)).collect()
    }

    fn field(&mut self, object: Value, field: u32) -> Value {
        self.builder.value(Op::Field { layout: self.layout, field }, &[object], CELL)
    }

    fn fresh(&mut self, kind: usize) -> Value {
        if kind == TOKEN {
            return self.builder.value(Op::Host("new_token".into()), &[], Type::OBJECT);
        }
        let one = self.builder.i32(1);
        let object = self.builder.value(Op::New(self.layout), &[one], Type::OBJECT);
        for field in 0..2 {
            let (place, token) = (self.field(object, field), self.fresh(TOKEN));
            self.builder.set(place, token);
        }
        object
    }

    fn inspect(&mut self, scope: &Scope) -> Value {
        let kind = self.below(2);
        let mut token = self.pick(&scope.values[kind]);
        if kind == BOX {
            let own = self.field(token, 0);
            token = self.builder.get(own);
        }
        self.builder.value(Op::Host("inspect".into()), &[token], Type::BOOL)
    }

    /// A region that takes `params`, and yields a value of each kind.
    fn region(&mut self, mut scope: Scope, params: Vec<Value>, depth: u32) -> dreamc_ir::Region {
        self.builder.open();
        params.iter().skip(1).zip(&mut scope.values).for_each(|(&param, list)| list.push(param));
        let yields = self.statements(&mut scope, depth);
        self.builder.close(params, yields)
    }

    fn statements(&mut self, scope: &mut Scope, depth: u32) -> Vec<Value> {
        for _ in 0..self.below(4 + 4 * depth as usize) {
            let results = self.statement(scope, depth);
            results.into_iter().zip(&mut scope.values).for_each(|(result, list)| list.push(result));
        }
        self.pick_pair(&scope.values)
    }

    /// Returns a new value of each kind, or none.
    fn statement(&mut self, scope: &mut Scope, depth: u32) -> Vec<Value> {
        let kind = self.below(2);
        let (value, place) = (self.pick(&scope.values[kind]), self.pick(&scope.places[kind]));
        match (self.below(12), self.callee) {
            (0, _) => scope.values[kind].push(self.fresh(kind)),
            (1, _) => scope.places[kind].push(self.builder.variable(value)),
            (2, _) if kind == BOX => scope.places[TOKEN].push(self.field(value, 1)),
            (3 | 4, _) => scope.values[kind].push(self.builder.get(place)),
            (5, _) => self.builder.set(place, value),
            (6, _) => {
                let fresh = self.fresh(kind);
                self.builder.set(place, fresh);
            }
            (7, Some(callee)) => {
                let args = [self.pick_pair(&scope.values), self.pick_pair(&scope.places)].concat();
                return self.builder.emit(Op::Call(callee), &args, &[Type::OBJECT; 2]).to_vec();
            }
            (8, _) if depth > 0 => {
                let condition = self.inspect(scope);
                let [yes, no] = [(); 2].map(|()| self.region(scope.clone(), Vec::new(), depth - 1));
                return self.builder.emit_if(condition, yes, no).to_vec();
            }
            (9, _) if depth > 0 => {
                let (initial, steps) = (self.pick_pair(&scope.values), self.below(3));
                let count = self.builder.i32(steps as i32);
                let params = self.builder.values_like(&[count, initial[0], initial[1]]);
                let body = self.region(scope.clone(), params, depth - 1);
                return self.builder.emit_repeat(count, &initial, body).to_vec();
            }
            _ => drop(self.inspect(scope)),
        }
        Vec::new()
    }
}

fn program(seed: u64) -> (Module, FunctionId) {
    let mut module = Module::default();
    let layout = module.intern_heap_layout(HeapLayout::new([CELL; 2]));
    let mut generator = Generator { builder: builder(), layout, callee: None, state: seed };
    for _ in 0..2 {
        let values = [TOKEN, BOX].map(|_| vec![generator.builder.param(Type::OBJECT)]);
        let places = [TOKEN, BOX].map(|_| vec![generator.builder.param(CELL)]);
        let results = generator.statements(&mut Scope { values, places }, 2);
        let function = std::mem::replace(&mut generator.builder, builder()).finish(results);
        generator.callee = Some(module.functions.alloc(function));
    }
    let values = [TOKEN, BOX].map(|kind| vec![generator.fresh(kind)]);
    let places = [TOKEN, BOX].map(|kind| {
        let fresh = generator.fresh(kind);
        vec![generator.builder.variable(fresh)]
    });
    generator.statements(&mut Scope { values, places }, 3);
    let main = module.functions.alloc(generator.builder.finish(Vec::new()));
    (module, main)
}

#[test]
fn random_programs_free_everything_and_nothing_early() {
    let mut inspections = 0;
    for seed in 0..400 {
        let (module, main) = program(seed);
        for function in module.functions.values() {
            let mut counted = function.clone();
            dreamc_cranelift::insert_counts(&mut counted);
            dreamc_ir::verify_at(&module, &counted, dreamc_ir::Stage::Counted).unwrap();
        }
        let mut session = session(module);
        session.registry.add("new_token", new_token);
        session.registry.add("inspect", inspect);
        assert_eq!(session.call(main), Ok(0), "seed {seed}");
        let ledger = session.host.state::<Ledger>();
        assert!(ledger.live.borrow().is_empty(), "seed {seed} leaks");
        inspections += ledger.inspections.get();
    }
    assert!(inspections > 2000, "the programs did little: {inspections}");
}
