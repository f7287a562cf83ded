//! Float64 dual numbers along two directions: the reference for gradients through loops.

use std::ops::{Add, Mul};

#[derive(Clone, Copy)]
pub struct Dual {
    pub value: f64,
    pub slopes: [f64; 2],
}

impl Dual {
    fn chain(self, value: f64, slope: f64) -> Self {
        Self { value, slopes: self.slopes.map(|own| own * slope) }
    }

    pub fn sin(self) -> Self {
        self.chain(self.value.sin(), self.value.cos())
    }

    pub fn tanh(self) -> Self {
        self.chain(self.value.tanh(), self.value.cosh().powi(-2))
    }
}

impl From<f64> for Dual {
    fn from(value: f64) -> Self {
        Self { value, slopes: [0.0; 2] }
    }
}

impl<T: Into<Dual>> Add<T> for Dual {
    type Output = Self;

    fn add(self, other: T) -> Self {
        let other = other.into();
        Self { value: self.value + other.value, slopes: [0, 1].map(|k| self.slopes[k] + other.slopes[k]) }
    }
}

impl<T: Into<Dual>> Mul<T> for Dual {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        let slopes = [0, 1].map(|k| self.slopes[k].mul_add(other.value, self.value * other.slopes[k]));
        Self { value: self.value * other.value, slopes }
    }
}
