//! A variable in each thread for each address that all threads share.

use super::{Shared, add_unless_zero};
use crate::emit::{Address, Emit};
use dreamc_ir::{Builder, Scalar, Substitution, Value};

/// A workgroup's values are summed in two steps: down this many columns, then across them.
const COLUMNS: u32 = 16;

#[derive(Clone, Copy)]
struct Sum {
    at: Address,
    scalar: Scalar,
    variable: Value,
}

pub(super) struct PrivateSums(Vec<Sum>);

impl PrivateSums {
    /// With `wide`, floats are summed as doubles, for a thread that stands for millions.
    pub fn begin(b: &mut Builder, addresses: &[(Address, Scalar)], wide: bool) -> Self {
        let sums = addresses.iter().map(|&(at, scalar)| {
            let zero = b.zero(if wide && scalar.is_float() { Scalar::F64 } else { scalar });
            let variable = b.variable(zero);
            b.suggest_name(variable, "private_sum");
            Sum { at, scalar, variable }
        });
        Self(sums.collect())
    }

    /// Words for each thread and sum, or for as many sums as fit in `room`.
    pub fn words_wanted(&self, threads: u32, room: u32) -> u32 {
        self.0.iter().map(|sum| sum.scalar.bytes() / 4).sum::<u32>().min(room / threads) * threads
    }

    pub fn holds(&self, at: Address) -> bool {
        self.0.iter().any(|sum| sum.at == at)
    }

    pub fn add(&self, b: &mut Builder, at: Address, value: Value) {
        let sum = self.0.iter().find(|sum| sum.at == at).expect("the address has a private sum");
        let old = b.get(sum.variable);
        let scalar = b.scalar_of(old);
        let value = b.convert(value, scalar);
        let new = b.add(old, value);
        b.set(sum.variable, new);
    }

    /// Adds the sums to memory. `addresses` maps the values in each address to ones that are visible here.
    pub fn flush(mut self, b: &mut Builder, shared: Option<Shared>, addresses: &Substitution) {
        for sum in &mut self.0 {
            sum.at.element = b.mapped(None, addresses, sum.at.element);
            sum.at.cell = b.mapped(None, addresses, sum.at.cell);
        }
        let at_once =
            |sum: &Sum| shared.map_or(0, |shared| shared.words / shared.threads / (sum.scalar.bytes() / 4));
        for sum in self.0.extract_if(.., |sum| at_once(sum) == 0) {
            let total = b.get(sum.variable);
            let total = b.convert(total, sum.scalar);
            add_unless_zero(b, sum.at, total);
        }
        let Some(shared) = shared else { return };
        self.0.sort_by_key(|sum| sum.scalar);
        let alike = self.0.chunk_by(|left, right| left.scalar == right.scalar);
        for (round, batch) in alike.flat_map(|run| run.chunks(at_once(&run[0]) as usize)).enumerate() {
            if round > 0 {
                b.barrier();
            }
            let values: Vec<Value> = batch.iter().map(|sum| b.get(sum.variable)).collect();
            sum_over_workgroup(b, shared, &values, |b, which, total| {
                for (k, sum) in (0..).zip(batch) {
                    let is_this = b.equal(which, k as u32);
                    b.when(is_this, |b| add_unless_zero(b, sum.at, total));
                }
            });
        }
    }
}

/// Sums each of `values` over the workgroup in a fixed order, and gives `deliver` its position in
/// `values` and its total, in one thread.
fn sum_over_workgroup(
    b: &mut Builder,
    shared: Shared,
    values: &[Value],
    deliver: impl FnOnce(&mut Builder, Value, Value),
) {
    let Shared { lane, threads, .. } = shared;
    let scalar = b.scalar_of(values[0]);
    let columns = COLUMNS.min(threads);
    for (row, &value) in (0..).zip(values) {
        let word = b.add(lane, row * threads);
        shared.store(b, word, value);
    }
    let sum_of = |b: &mut Builder, start: Value, range: (Value, u32, u32)| {
        let (zero, end) = (b.zero(scalar), b.i32(range.2 as i32));
        b.stride((range.0, range.1, end), &[zero], |b, offset, sum| {
            let word = b.add(start, offset);
            let term = shared.load(b, word, scalar);
            vec![b.add(sum[0], term)]
        })[0]
    };
    b.barrier();
    let all_columns = b.i32(values.len() as i32 * columns as i32);
    b.share(lane, threads, all_columns, |b, item| {
        let (which, column) = b.split(item, columns);
        let start = b.mul(which, threads);
        let sum = sum_of(b, start, (column, columns, threads));
        let top = b.add(start, column);
        shared.store(b, top, sum);
    });
    b.barrier();
    let count = b.i32(values.len() as i32);
    b.share(lane, threads, count, |b, which| {
        let (start, first) = (b.mul(which, threads), b.i32(0));
        let total = sum_of(b, start, (first, 1, columns));
        deliver(b, which, total);
    });
}
