//! A network in float64, with its derivatives worked out by hand.

use std::ops::{Add, Mul};

/// A number and its change along one direction. A backward pass on these gives second derivatives.
#[derive(Clone, Copy, Default)]
pub struct Dual(pub f64, pub f64);

impl Add for Dual {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl Mul for Dual {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self(self.0 * other.0, self.0 * other.1 + self.1 * other.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Activation {
    Relu,
    Tanh,
    Sine,
    Silu,
    Softplus,
    /// `x` above zero, and `x / (1 + x * x)` below.
    Branching,
    /// `sin(x + k / 8)` in lane `k`.
    Phased,
}

impl Activation {
    /// The value, the slope and the curvature.
    fn at(self, x: f64, lane: usize) -> [f64; 3] {
        let (s, t, q) = (1.0 / (1.0 + (-x).exp()), x.tanh(), 1.0 + x * x);
        let sine = |x: f64| [x.sin(), x.cos(), -x.sin()];
        match self {
            Self::Relu | Self::Branching if x > 0.0 => [x, 1.0, 0.0],
            Self::Relu => [0.0; 3],
            Self::Tanh => [t, 1.0 - t * t, -2.0 * t * (1.0 - t * t)],
            Self::Sine => sine(x),
            Self::Silu => [x * s, s + x * s * (1.0 - s), s * (1.0 - s) * (2.0 + x * (1.0 - 2.0 * s))],
            Self::Softplus => [x.exp().ln_1p(), s, s * (1.0 - s)],
            Self::Branching => [x / q, (1.0 - x * x) / (q * q), 2.0 * x * (x * x - 3.0) / (q * q * q)],
            Self::Phased => sine(x + lane as f64 / 8.0),
        }
    }
}

/// What one sample goes through.
#[derive(Clone, Debug)]
pub enum Step {
    Layer(usize),
    Activate(Activation),
    /// The first lane becomes the product of the other two.
    Touch([usize; 3]),
    Scale(f64),
    /// The network's input follows the vector.
    Skip,
    /// Adds what these steps give.
    Residual(Vec<Step>),
}

/// For each output, its weights and then its bias.
pub type Layer<T> = Vec<Vec<T>>;

pub struct Pass<'a> {
    pub layers: &'a [Layer<f64>],
    pub gradients: &'a mut [Layer<Dual>],
    pub input: &'a [Dual],
    /// What `Skip`s add to the input's gradient.
    pub skipped: Vec<Dual>,
}

type Rest<'r, 'a> = &'r mut dyn FnMut(&mut Pass<'a>, &[Dual]) -> Vec<Dual>;

impl<'a> Pass<'a> {
    /// The gradient along `x`. `rest` takes what the steps give, and gives the gradient along that.
    pub fn run(&mut self, steps: &[Step], x: &[Dual], rest: Rest<'_, 'a>) -> Vec<Dual> {
        let Some((step, later)) = steps.split_first() else { return rest(self, x) };
        let sum = |x: &[Dual], y: &[Dual]| Vec::from_iter(x.iter().zip(y).map(|(&x, &y)| x + y));
        match *step {
            Step::Layer(number) => {
                let (layer, x) = (&self.layers[number], [x, &[Dual(1.0, 0.0)]].concat());
                let row = |row: &Vec<f64>| {
                    row.iter().zip(&x).fold(Dual::default(), |y, (w, x)| Dual(y.0 + w * x.0, y.1 + w * x.1))
                };
                let (d_y, mut d_x) = (
                    self.run(later, &Vec::from_iter(layer.iter().map(row)), rest),
                    vec![Dual::default(); x.len()],
                );
                for ((row, gradients), d_y) in layer.iter().zip(&mut self.gradients[number]).zip(d_y) {
                    for k in 0..x.len() {
                        gradients[k] = gradients[k] + d_y * x[k];
                        d_x[k] = Dual(d_x[k].0 + row[k] * d_y.0, d_x[k].1 + row[k] * d_y.1);
                    }
                }
                d_x[..x.len() - 1].to_vec()
            }
            Step::Activate(activation) => {
                let [y, slopes] = [0, 1].map(|order| {
                    let of = |(lane, x): (usize, &Dual)| {
                        Dual(activation.at(x.0, lane)[order], activation.at(x.0, lane)[order + 1] * x.1)
                    };
                    Vec::from_iter(x.iter().enumerate().map(of))
                });
                self.run(later, &y, rest).into_iter().zip(slopes).map(|(d_y, slope)| d_y * slope).collect()
            }
            Step::Touch([to, first, second]) => {
                let mut y = x.to_vec();
                y[to] = x[first] * x[second];
                let mut d_x = self.run(later, &y, rest);
                let d_product = std::mem::take(&mut d_x[to]);
                d_x[first] = d_x[first] + d_product * x[second];
                d_x[second] = d_x[second] + d_product * x[first];
                d_x
            }
            Step::Scale(factor) => {
                let scaled = |x: &[Dual]| Vec::from_iter(x.iter().map(|&x| x * Dual(factor, 0.0)));
                scaled(&self.run(later, &scaled(x), rest))
            }
            Step::Skip => {
                let d_y = self.run(later, &[x, self.input].concat(), rest);
                self.skipped = sum(&self.skipped, &d_y[x.len()..]);
                d_y[..x.len()].to_vec()
            }
            Step::Residual(ref inner) => {
                let mut d_y = Vec::new();
                let through = self.run(inner, x, &mut |pass, y| {
                    d_y = pass.run(later, &sum(x, y), rest);
                    d_y.clone()
                });
                sum(&through, &d_y)
            }
        }
    }
}
