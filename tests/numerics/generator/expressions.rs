//! Random expressions. Each function is used only inside its domain.

use super::Generator;
use super::tree::{Code, Frame, Kind, Target, Trace, VARIABLES, Value, code};

type Float = Code<f64>;
type Vector = Code<[f64; 3]>;
type Unary = fn(f64, &mut Trace) -> f64;
type Binary = fn(f64, f64, &mut Trace) -> f64;

/// Templates over `X` and `Y`, with what they compute.
#[rustfmt::skip]
const UNARY: &[(&str, Unary)] = &[
    ("(-X)", |x, _| -x),
    ("GpuMath.sin(X)", |x, _| x.sin()),
    ("GpuMath.cos(X)", |x, _| x.cos()),
    ("GpuMath.tanh(X)", |x, _| x.tanh()),
    ("GpuMath.atan(X)", |x, _| x.atan()),
    ("GpuMath.sigmoid(X)", |x, _| 1.0 / (1.0 + (-x).exp())),
    ("GpuMath.exp(GpuMath.sin(X))", |x, _| x.sin().exp()),
    ("GpuMath.log(2.0f + GpuMath.cos(X))", |x, _| (2.0 + x.cos()).ln()),
    ("GpuMath.sqrt(1.0f + GpuMath.pow(X, 2.0f))", |x, _| x.hypot(1.0)),
    ("GpuMath.abs(X)", |x, trace| { trace.bend(x); x.abs() }),
    ("GpuMath.clamp(X, -1.0f, 1.5f)", |x, trace| { trace.bend(x + 1.0); trace.bend(x - 1.5); x.clamp(-1.0, 1.5) }),
    // Where the root is not taken, its derivative would be NaN.
    ("(X > 0.1f ? GpuMath.sqrt(X) : 0.3f)", |x, trace| if trace.decide(x - 0.1) { x.sqrt() } else { 0.3 }),
];

#[rustfmt::skip]
const BINARY: &[(&str, Binary)] = &[
    ("(X + Y)", |x, y, _| x + y),
    ("(X - Y)", |x, y, _| x - y),
    ("(X * Y)", |x, y, _| x * y),
    ("(X * Y)", |x, y, _| x * y),
    ("(0.5f * X + Y)", |x, y, _| 0.5 * x + y),
    ("(X / (2.0f + GpuMath.sin(Y)))", |x, y, _| x / (2.0 + y.sin())),
    ("GpuMath.min(X, Y)", |x, y, trace| { trace.bend(x - y); x.min(y) }),
    ("GpuMath.max(X, Y)", |x, y, trace| { trace.bend(x - y); x.max(y) }),
    ("GpuMath.mix(X, Y, 0.25f)", |x, y, _| 0.75 * x + 0.25 * y),
];

fn read(target: Target, leaves: usize) -> Value {
    let Code { text, run } = target;
    code(text, move |frame| {
        let slot = run(frame);
        frame.slots[slot..slot + leaves].to_vec()
    })
}

fn all(parts: &[Float], frame: &mut Frame) -> Vec<f64> {
    parts.iter().map(|part| (part.run)(frame)).collect()
}

fn list(parts: &[Float]) -> String {
    parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join(", ")
}

pub fn as_value(float: Float) -> Value {
    code(float.text.clone(), move |frame| vec![(float.run)(frame)])
}

impl Generator<'_> {
    /// An integer that is never negative, and that no statement in its scope changes.
    pub fn count(&mut self) -> Code<usize> {
        let (name, slot) = self.random.pick(&self.counters);
        let number = self.random.below(5);
        match self.random.below(6) {
            0 => code(number.to_string(), move |_| number),
            1 => code(format!("({name} + {number})"), move |frame| frame.slots[slot] as usize + number),
            2 => code(format!("({name} % 3)"), move |frame| frame.slots[slot] as usize % 3),
            _ => code(name, move |frame| frame.slots[slot] as usize),
        }
    }

    /// An integer below `len`.
    pub fn index(&mut self, len: usize) -> Code<usize> {
        if self.random.one_in(12) {
            let (name, slot) = self.random.pick(&self.floats);
            return code(format!("((int)(GpuMath.abs({name}) + 0.37f) % {len})"), move |frame| {
                let x = frame.slots[slot].abs() + 0.37;
                frame.trace.decide(x - x.round());
                x as usize % len
            });
        }
        if self.random.one_in(if self.loops.is_empty() { 2 } else { 5 }) {
            let number = self.random.below(len);
            return code(number.to_string(), move |_| number);
        }
        let count = self.count();
        code(format!("{} % {len}", count.text), move |frame| (count.run)(frame) % len)
    }

    pub fn target(&mut self, kind: Kind) -> Target {
        if kind != Kind::Float {
            let &(name, _, slot) =
                VARIABLES.iter().find(|variable| variable.1 == kind).expect("one of each kind");
            return code(name, move |_| slot);
        }
        if !self.arrays.is_empty() && self.random.one_in(3) {
            let (name, slot, len) = self.random.pick(&self.arrays);
            let index = self.index(len);
            return code(format!("{name}[{}]", index.text), move |frame| slot + (index.run)(frame));
        }
        let (name, slot) = self.random.pick(&self.floats);
        code(name, move |_| slot)
    }

    pub fn condition(&mut self, depth: usize) -> Code<bool> {
        match self.random.below(8) {
            0 | 1 => {
                let index = self.index(3);
                code(format!("({} == 1)", index.text), move |frame| (index.run)(frame) == 1)
            }
            2 if depth > 0 => {
                let (p, q) = (self.condition(0), self.condition(0));
                code(format!("({} && !{})", p.text, q.text), move |frame| (p.run)(frame) && !(q.run)(frame))
            }
            3 if depth > 0 => {
                let (p, q) = (self.condition(0), self.condition(0));
                code(format!("({} || {})", p.text, q.text), move |frame| (p.run)(frame) || (q.run)(frame))
            }
            _ => {
                let (x, y) = (self.float(depth), self.float(0));
                code(format!("({} > {} - 0.13f)", x.text, y.text), move |frame| {
                    let gap = (x.run)(frame) - (y.run)(frame) + 0.13;
                    frame.trace.decide(gap)
                })
            }
        }
    }

    pub fn float(&mut self, depth: usize) -> Float {
        match if depth == 0 { self.random.below(10) } else { 8 + self.random.below(16) } {
            0 => {
                let number = (self.random.below(31) as f64 - 15.0) / 8.0;
                code(format!("({number:?}f)"), move |_| number)
            }
            1 if self.random.one_in(2) => {
                let index = self.index(4);
                code(format!("(0.25f * (float)({}))", index.text), move |frame| {
                    0.25 * (index.run)(frame) as f64
                })
            }
            1..=9 => {
                let target = self.target(Kind::Float);
                code(target.text.clone(), move |frame| {
                    let slot = (target.run)(frame);
                    frame.slots[slot]
                })
            }
            10..=14 => {
                let ((template, f), x) = (self.random.pick(UNARY), self.float(depth - 1));
                code(template.replace('X', &x.text), move |frame| f((x.run)(frame), frame.trace))
            }
            15 => {
                let (condition, x, y) = (self.condition(0), self.float(depth - 1), self.float(depth - 1));
                code(format!("({} ? {} : {})", condition.text, x.text, y.text), move |frame| {
                    if (condition.run)(frame) { (x.run)(frame) } else { (y.run)(frame) }
                })
            }
            16 => {
                let (p, q) = (self.vector(depth - 1), self.vector(0));
                code(format!("(0.3f * {}.dot({}))", p.text, q.text), move |frame| {
                    0.3 * (p.run)(frame).iter().zip((q.run)(frame)).map(|(p, q)| p * q).sum::<f64>()
                })
            }
            _ => {
                let ((template, f), x, y) =
                    (self.random.pick(BINARY), self.float(depth - 1), self.float(depth - 1));
                let text = template.replace('X', &x.text).replace('Y', &y.text);
                code(text, move |frame| f((x.run)(frame), (y.run)(frame), frame.trace))
            }
        }
    }

    fn floats(&mut self, count: usize, depth: usize) -> Vec<Float> {
        (0..count).map(|_| self.float(depth)).collect()
    }

    fn vector(&mut self, depth: usize) -> Vector {
        let has_variable = self.floats.iter().any(|(name, _)| name == "v.x");
        match if depth == 0 { self.random.below(3) } else { 2 + self.random.below(5) } {
            0 if has_variable => code("v", |frame| [4, 5, 6].map(|slot| frame.slots[slot])),
            1 if has_variable => code("v.zxx", |frame| [6, 4, 4].map(|slot| frame.slots[slot])),
            0..=2 => {
                let parts = self.floats(3, depth.saturating_sub(1));
                code(format!("GpuVec3({})", list(&parts)), move |frame| {
                    [0, 1, 2].map(|k| (parts[k].run)(frame))
                })
            }
            3 => {
                let (p, q, scale) = (self.vector(depth - 1), self.vector(depth - 1), self.float(0));
                code(format!("({} * {} + {})", p.text, scale.text, q.text), move |frame| {
                    let (p, scale, q) = ((p.run)(frame), (scale.run)(frame), (q.run)(frame));
                    [0, 1, 2].map(|k| p[k] * scale + q[k])
                })
            }
            4 => {
                let (p, q) = (self.vector(depth - 1), self.vector(0));
                code(format!("{}.cross({})", p.text, q.text), move |frame| {
                    let (p, q) = ((p.run)(frame), (q.run)(frame));
                    [(1, 2), (2, 0), (0, 1)].map(|(j, k)| p[j] * q[k] - p[k] * q[j])
                })
            }
            _ => {
                let p = self.vector(depth - 1);
                code(format!("GpuMath.sin({})", p.text), move |frame| (p.run)(frame).map(f64::sin))
            }
        }
    }

    pub fn array(&mut self, len: usize) -> Value {
        if self.random.one_in(3) {
            let each = self.float(1);
            return code(format!("[{}; {len}]", each.text), move |frame| vec![(each.run)(frame); len]);
        }
        let parts = self.floats(len, 0);
        code(format!("[{}]", list(&parts)), move |frame| all(&parts, frame))
    }

    /// A value made of its parts, never a whole variable.
    pub fn built(&mut self, kind: Kind) -> Value {
        match kind {
            Kind::Float => as_value(self.float(1)),
            Kind::Vector => {
                let depth = self.random.below(3);
                let vector = self.vector(depth);
                code(vector.text.clone(), move |frame| (vector.run)(frame).to_vec())
            }
            Kind::Body => {
                let (parts, trail) = (self.floats(3, 0), self.array(3));
                let text = format!("Body({}, GpuVec2({}), {})", parts[0].text, list(&parts[1..]), trail.text);
                code(text, move |frame| [all(&parts, frame), (trail.run)(frame)].concat())
            }
            Kind::Array => self.array(kind.leaves()),
        }
    }

    pub fn value(&mut self, kind: Kind) -> Value {
        match kind != Kind::Float && self.kinds.contains(&kind) && !self.random.one_in(3) {
            true => read(self.target(kind), kind.leaves()),
            false => self.built(kind),
        }
    }

    /// A float in which most variables count.
    pub fn summary(&mut self) -> Value {
        let mut terms = self.floats.clone();
        let cells = self
            .arrays
            .iter()
            .flat_map(|(name, slot, len)| (0..*len).map(move |k| (format!("{name}[{k}]"), slot + k)));
        terms.extend(cells);
        let sparseness = 2 + self.random.below(4);
        terms.retain(|_| self.random.one_in(sparseness) || sparseness == 5);
        let last = self.float(1);
        let weight = |slot: usize| (slot % 7 + 1) as f64 / 8.0;
        let text: String =
            terms.iter().map(|(name, slot)| format!("{:?}f * {name} + ", weight(*slot))).collect();
        code(text + &last.text, move |frame| {
            vec![
                terms.iter().map(|&(_, slot)| weight(slot) * frame.slots[slot]).sum::<f64>()
                    + (last.run)(frame),
            ]
        })
    }

    /// A new value for `target`. In a loop it is mostly one that keeps values from growing.
    pub fn update(&mut self, target: &Target) -> Value {
        let depth = 1 + self.random.below(2);
        let (old, new) = (read(target.clone(), 1), self.float(depth));
        let (text, combine): (_, fn(f64, f64) -> f64) =
            match self.random.below(if self.loops.is_empty() { 6 } else { 4 }) {
                0 => (format!("{} + 0.125f * {}", old.text, new.text), |old, new| old + 0.125 * new),
                1 => (format!("0.75f * {} + 0.5f * GpuMath.sin({})", old.text, new.text), |old, new| {
                    0.75 * old + 0.5 * new.sin()
                }),
                2 => (format!("{} * GpuMath.cos(0.25f * {})", old.text, new.text), |old, new| {
                    old * (0.25 * new).cos()
                }),
                _ => return as_value(new),
            };
        code(text, move |frame| vec![combine((old.run)(frame)[0], (new.run)(frame))])
    }
}
