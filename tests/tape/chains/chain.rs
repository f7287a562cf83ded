//! Random chains of commands on slices of a few buffers, and what they compute in float64.

use crate::support::Random;
use std::collections::HashMap;
use std::ops::Range;

pub const BUFFERS: usize = 4;
/// A slice that starts at 0 or at 64 is bound where it lies, and any other is staged.
pub const LENGTH: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    pub buffer: usize,
    pub start: usize,
    pub len: usize,
}

impl View {
    pub fn whole(buffer: usize) -> Self {
        Self { buffer, start: 0, len: LENGTH }
    }

    fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.start < other.range().end && other.start < self.range().end
    }
}

/// Those with the names of shaders are dispatches of them.
#[derive(Clone, Debug)]
pub enum Link {
    Mix(View, View, View, usize),
    Blur(View, View),
    Bend(View, View, usize),
    Pull(View, View),
    Scatter(View, View, View),
    Advance(View, View, View),
    Score(View, View),
    Couple(View, View),
    Fork(View, View, View, View),
    Spend(View, View, View),
    Relay(View, View, View),
    Turn(View),
    Fix(View, usize),
    Show(View),
    /// `append`, then `drain`.
    Collect(View, View),
    Total(View),
    Copy(View, View),
    Clear(View),
    Write(View),
    Watch(View),
    Detach(View),
    /// The program goes on with a copy of this buffer. It destroys the old one, or else drops it.
    Replace(usize, bool),
}

pub struct Chain {
    pub start: Vec<Vec<f32>>,
    pub links: Vec<Link>,
}

/// What the two numbers of the loss count for.
pub const SEEDS: [f32; 2] = [1.0, -0.5];

/// What the host writes at a position of a view.
pub fn written(position: usize) -> f32 {
    position as f32 / 64.0 - 0.5
}

fn advanced(state: f64, rate: f64) -> f64 {
    state * (0.9 + 0.1 * rate.sin())
}

fn view(random: &mut Random, len: usize, avoided: &[View]) -> View {
    loop {
        let start = if random.one_in(2) { random.pick(&[0, 64]) } else { random.below(LENGTH) };
        let view = View { buffer: random.below(BUFFERS), start, len };
        if view.range().end <= LENGTH && !avoided.iter().any(|other| other.overlaps(view)) {
            return view;
        }
    }
}

/// It often writes to the `latest` view that was written, as a program cuts off or updates one state.
fn link(random: &mut Random, lens: &[usize], latest: &mut View, is_exact: bool) -> Link {
    if !random.one_in(3) {
        let len = random.pick(lens);
        *latest = view(random, len, &[]);
    }
    let (out, len) = (*latest, latest.len);
    let [a, b] = [(); 2].map(|()| view(random, len, &[out]));
    let other = view(random, len, &[a, b, out]);
    match random.below(38) {
        0..4 => Link::Mix(a, b, out, if random.one_in(3) { random.below(len) } else { len }),
        4..7 => Link::Blur(a, out),
        7..9 => Link::Bend(a, out, random.below(3)),
        9..11 => Link::Pull(if random.one_in(2) { out } else { a }, out),
        11..13 => Link::Scatter(a, out, view(random, len, &[a])),
        13 => Link::Turn(View { start: out.start / 2 * 2, len: len / 2 * 2, ..out }),
        14 => Link::Fix(out, random.below(5)),
        15 => Link::Show(a),
        16 if !is_exact => Link::Collect(a, out),
        16 | 17 => Link::Total(a),
        18 => Link::Copy(a, out),
        19 => Link::Clear(out),
        20..22 => Link::Write(out),
        22..25 => Link::Detach(out),
        25 => Link::Watch(out),
        26..28 => Link::Advance(a, out, other),
        28..31 => Link::Score(a, out),
        31 => Link::Couple(out, other),
        32..34 => Link::Fork(a, b, out, other),
        34 => Link::Spend(a, out, other),
        35 => Link::Relay(a, out, other),
        _ => Link::Replace(out.buffer, random.one_in(2)),
    }
}

impl Chain {
    /// An exact device refuses slots from a counter.
    pub fn new(random: &mut Random, is_exact: bool) -> Self {
        let start = Vec::from_iter(
            (0..BUFFERS).map(|_| Vec::from_iter((0..LENGTH).map(|_| random.between(-1.0, 1.0) as f32))),
        );
        let lens: &[usize] = if random.one_in(3) { &[LENGTH] } else { &[1, 7, 32, 32, 45, LENGTH, LENGTH] };
        let mut latest = View::whole(1);
        let mut link = |random: &mut Random| link(random, lens, &mut latest, is_exact);
        let mut links = Vec::from_iter((0..random.below(3)).map(|_| link(random)));
        links.push(Link::Watch(View::whole(0)));
        for _ in 0..1 + random.below(6) {
            let round = Vec::from_iter((0..1 + random.below(6)).map(|_| link(random)));
            let rounds = if round.iter().any(|link| matches!(link, Link::Watch(_))) {
                1
            } else {
                random.pick(&[1, 1, 2, 5, 20])
            };
            (0..rounds).for_each(|_| links.extend(round.iter().cloned()));
        }
        links.extend(
            (0..BUFFERS).filter(|_| !random.one_in(3)).map(|buffer| Link::Total(View::whole(buffer))),
        );
        Self { start, links }
    }

    /// The buffers at the end, and the loss with its seeds. `nudge` is added to the values that one link watches.
    /// The first call fills `detached`, which holds those values still in the others.
    pub fn evaluate(
        &self,
        nudge: Option<(usize, &[f64])>,
        detached: &mut HashMap<usize, Vec<f64>>,
    ) -> (Vec<Vec<f64>>, f64) {
        let mut buffers: Vec<Vec<f64>> =
            self.start.iter().map(|it| it.iter().map(|&x| x.into()).collect()).collect();
        let mut loss = 0.0;
        for (time, link) in self.links.iter().enumerate() {
            let old = buffers.clone();
            let at = |view: View, i: usize| old[view.buffer][view.start + i % view.len];
            let mut set = |view: View, new: &dyn Fn(usize, f64) -> f64| {
                buffers[view.buffer][view.range()].iter_mut().enumerate().for_each(|(i, x)| *x = new(i, *x))
            };
            match *link {
                Link::Mix(a, b, out, count) => set(out, &|i, x| {
                    if i < count { at(a, i) + 0.3 * at(a, i).sin() * at(b, i + 1).cos() } else { x }
                }),
                Link::Blur(a, out) => set(out, &|i, _| 0.7 * at(a, i) + 0.3 * at(a, i + 1)),
                Link::Bend(a, out, count) => {
                    set(out, &|_, x| (0..=count).fold(x, |x, k| x + 0.1 * (3.0 * x + at(a, k)).sin()))
                }
                Link::Pull(a, out) => set(out, &|i, x| 0.9 * x + 0.2 * at(a, i).tanh()),
                Link::Scatter(a, out, other) => {
                    set(out, &|i, x| {
                        x + (2 * i..a.len.min(2 * i + 2)).map(|k| 0.1 * at(a, k).sin()).sum::<f64>()
                    });
                    set(other, &|i, x| x - 0.05 * at(a, i));
                }
                Link::Advance(a, state, sums) => {
                    set(state, &|i, x| advanced(x, at(a, i)));
                    set(sums, &|i, x| x + 0.1 * advanced(at(state, i), at(a, i)).sin());
                }
                Link::Score(a, state) => {
                    set(state, &|i, x| advanced(x, at(a, i)));
                    let term = |i: usize| f64::from(SEEDS[i % 2]) * advanced(at(state, i), at(a, i)).sin();
                    loss += (0..a.len).map(term).sum::<f64>();
                }
                Link::Couple(a, b) => {
                    set(a, &|i, x| 0.9 * x + 0.1 * at(b, i).sin());
                    set(b, &|i, x| 0.9 * x - 0.1 * at(a, i).sin());
                }
                Link::Fork(a, b, out, other) => {
                    set(out, &|i, _| at(a, i).sin());
                    set(other, &|i, _| 0.8 * at(b, i + 1));
                }
                Link::Spend(a, state, out) => {
                    set(out, &|i, x| 0.9 * x + 0.1 * (at(state, i) + at(a, i)).sin());
                    set(state, &|i, x| if i % 4 == 3 { x } else { 0.25 });
                }
                Link::Relay(a, between, out) => {
                    let relayed = |i: usize| if i % 3 == 2 { at(between, i) } else { at(a, i).sin() };
                    set(between, &|i, _| relayed(i));
                    set(out, &|i, x| 0.9 * x + 0.2 * relayed(i).sin());
                }
                Link::Turn(out) => {
                    set(out, &|i, x| if i % 2 == 1 { x + 0.2 * at(out, i - 1).sin() } else { x })
                }
                Link::Fix(out, count) => set(out, &|i, x| if i % 5 == count { 0.25 } else { x }),
                Link::Collect(a, out) => {
                    let sum: f64 =
                        (0..a.len).filter(|i| i % 3 != 1).map(|i| 0.05 * at(a, i).powi(2).sin()).sum();
                    set(out, &|i, x| if i == 0 { x + sum } else { x })
                }
                Link::Total(a) => {
                    loss +=
                        (0..a.len).map(|i| f64::from(SEEDS[i % 2]) * (at(a, i) + i as f64).sin()).sum::<f64>()
                }
                Link::Copy(a, out) => set(out, &|i, _| at(a, i)),
                Link::Clear(out) => set(out, &|_, _| 0.0),
                Link::Write(out) => set(out, &|i, _| written(i).into()),
                Link::Watch(out) => {
                    nudge.filter(|nudge| nudge.0 == time).inspect(|(_, by)| set(out, &|i, x| x + by[i]));
                }
                Link::Detach(out) => {
                    let values =
                        detached.entry(time).or_insert_with(|| old[out.buffer][out.range()].to_vec());
                    set(out, &|i, _| values[i])
                }
                Link::Show(_) | Link::Replace(..) => {}
            }
        }
        (buffers, loss)
    }
}
