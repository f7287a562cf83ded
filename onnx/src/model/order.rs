//! Puts a graph's nodes in an order in which they can run.

use super::{Node, Source};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Each node comes with the variables that it reads, in its own graphs too. The order of the file is kept where it can be.
/// The error is the label of a node in a cycle.
pub(super) fn sorted(nodes: Vec<(Node, Vec<usize>)>, outputs: &[Source]) -> Result<Vec<Node>, usize> {
    let makers = nodes
        .iter()
        .enumerate()
        .flat_map(|(k, (node, _))| node.outputs.iter().flatten().map(move |&it| (it, k)));
    let makers: FxHashMap<usize, usize> = makers.collect();
    let (mut waits, mut followers) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (reader, (_, read)) in nodes.iter().enumerate() {
        for &maker in read.iter().filter_map(|variable| makers.get(variable)) {
            waits[reader] += 1;
            followers[maker].push(reader);
        }
    }
    let mut ready = BinaryHeap::from_iter((0..nodes.len()).filter(|&k| waits[k] == 0).map(Reverse));
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(next)) = ready.pop() {
        order.push(next);
        for &follower in &followers[next] {
            waits[follower] -= 1;
            ready.extend((waits[follower] == 0).then_some(Reverse(follower)));
        }
    }
    if let Some(mut stuck) = waits.iter().position(|&count| count > 0) {
        // It may only follow the cycle, so go back until a node comes again.
        let mut seen = FxHashSet::default();
        while seen.insert(stuck) {
            let mut before = nodes[stuck].1.iter().filter_map(|variable| makers.get(variable).copied());
            stuck = before.find(|&maker| waits[maker] > 0).unwrap_or(stuck);
        }
        return Err(nodes[stuck].0.label);
    }

    let variable = |source: &Source| if let &Source::Variable(it) = source { Some(it) } else { None };
    let mut is_needed: FxHashSet<usize> = outputs.iter().filter_map(variable).collect();
    let mut nodes = Vec::from_iter(nodes.into_iter().map(Some));
    let mut sorted =
        Vec::from_iter(order.iter().rev().filter_map(|&k| nodes[k].take()).map(|(mut node, read)| {
            let touched = read.into_iter().chain(node.outputs.iter().flatten().copied());
            node.released = touched.filter(|it| makers.contains_key(it) && is_needed.insert(*it)).collect();
            node
        }));
    sorted.reverse();
    Ok(sorted)
}
