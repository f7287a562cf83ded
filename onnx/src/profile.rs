//! Follows one run step by step: to time each node, or to find the first NaN.

use crate::element::OnnxElement;
use crate::tensor::{Number, Op, Tensor};
use crate::{Error, Model, Result, Value};
use dreamc_runtime::device::{Buffer, Device};
use rustc_hash::FxHashSet;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// Where one node ran.
pub struct NodeProfile {
    pub name: String,
    pub operator: String,
    /// `None` for a node that computed nothing on the device.
    pub device: Option<String>,
    /// What became of a node that has no shader, or whose shaders ran only once.
    pub remark: &'static str,
    pub shaders: Vec<String>,
    /// A shader's time goes to one of its nodes, which is its product if it has one, and the others are said to be fused.
    pub time: Option<Duration>,
}

pub struct Watcher {
    nodes: Vec<NodeProfile>,
    device: Device,
    /// Those of the device's dispatches, if they are timed.
    times: Option<Receiver<Duration>>,
    finds_nans: bool,
    pub(crate) is_folding: bool,
}

impl Watcher {
    /// If it `times`, the device runs each dispatch alone from now on.
    pub fn new(model: &Model, device: &Device, times: bool, finds_nans: bool) -> Self {
        let node = |label: &crate::model::Label| NodeProfile {
            name: label.name.clone(),
            operator: label.operator.clone(),
            device: None,
            remark: if label.operator == "Constant" { "constant" } else { "not needed" },
            shaders: Vec::new(),
            time: None,
        };
        let times = times.then(|| {
            let (sender, receiver) = mpsc::channel();
            device.profile(Box::new(move |_, time| _ = sender.send(time)));
            receiver
        });
        Self {
            nodes: model.labels.iter().map(node).collect(),
            device: device.clone(),
            times,
            finds_nans,
            is_folding: false,
        }
    }

    /// In the order of the file.
    pub fn nodes(&self) -> &[NodeProfile] {
        &self.nodes
    }

    pub(crate) fn note_result(&mut self, label: usize, result: &Tensor) {
        let node = &mut self.nodes[label];
        match result.op {
            _ if node.device.is_some() => {}
            Op::Known if result.is_constant() => node.remark = "constant",
            _ if result.known.is_some() => node.remark = "sizes, on the host",
            _ if result.op.is_view()
                || result.op.is_leaf()
                || matches!(&*node.operator, "Identity" | "Cast" | "CastLike" | "Dropout" | "Reshape") =>
            {
                node.remark = "view"
            }
            _ => {}
        }
    }

    /// `labels` are those of the nodes that the step computes.
    pub(crate) fn note_step(
        &mut self,
        model: &Model,
        shader: Option<&str>,
        mut labels: Vec<usize>,
        result: Option<&Buffer>,
    ) -> Result<()> {
        let Some(shader) = shader else { return Ok(()) };
        let mut seen = FxHashSet::default();
        labels.retain(|&label| seen.insert(label));
        self.device.wait()?;
        let mut time = self.times.as_ref().map(|times| times.try_iter().sum::<Duration>());
        for &label in &labels {
            let node = &mut self.nodes[label];
            node.time = time.take().map(|time| time + node.time.unwrap_or_default()).or(node.time);
            node.remark = if self.is_folding {
                "folded once"
            } else if node.time.is_some() {
                ""
            } else {
                "fused"
            };
            node.device = Some(self.device.info().backend.name().into());
            node.shaders.extend((!node.shaders.iter().any(|known| known == shader)).then(|| shader.into()));
        }
        let Some(result) = result else { return Ok(()) };
        let nodes = || Vec::from_iter(labels.iter().map(|&label| model.labels[label].to_string()));
        self.forbid_nans(&Value::of_buffer(result.clone(), vec![result.len()])?, || nodes().join(", or "))
    }

    pub(crate) fn forbid_nans(&self, value: &Value, source: impl FnOnce() -> String) -> Result<()> {
        let element = value.element;
        let is_nan = |cell: &[u8]| Number::read(element, cell).float().is_nan();
        match self.finds_nans && element.is_float() && value.to_bytes()?.chunks(element.bytes()).any(is_nan) {
            true => Err(Error::Input(format!("the first NaN comes from {}", source()))),
            false => Ok(()),
        }
    }
}
