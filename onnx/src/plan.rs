//! The dispatches that compute some tensors, as data that can run again on other inputs, of most other sizes too.

use crate::element::OnnxElement;
use crate::fusion::Group;
use crate::resident::Resident;
use crate::shaders::{self, Context, Contracted, Kernel, Shader};
use crate::size::{self, Size};
use crate::target::Target;
use crate::tensor::{MOST_CELLS, Number, Op, Tensor};
use crate::{Element, Error, Result};
use dreamc_runtime::device::Buffer;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub struct Plan {
    pub slots: Vec<Slot>,
    pub steps: Vec<Step>,
    /// The slot of each tensor that was asked for.
    pub results: Vec<usize>,
    /// Each check raises the one cell of this slot to its position here, counted from the end.
    pub checks: Option<(usize, Vec<String>)>,
    pub is_taped: bool,
}

pub struct Slot {
    pub element: Element,
    pub len: Size,
    pub source: Source,
    /// The last step that touches it.
    pub last_use: usize,
}

pub enum Source {
    /// By its position among the values of a run.
    Input(usize),
    Resident(Buffer),
    /// A step writes it. Unless it is kept, its memory serves others after its last use.
    Computed {
        is_kept: bool,
    },
}

pub struct Step {
    pub action: Action,
    pub reads: Vec<usize>,
    pub result: usize,
    /// The orders of the nodes that it computes.
    pub computed: Vec<u64>,
}

pub enum Action {
    Clear,
    Dispatch(Dispatch),
    /// With the reverse for each slot that can have a gradient, and the slots which that reads.
    Product(Dispatch, Vec<(usize, Dispatch, Vec<usize>)>),
    Contraction(Contracted),
}

pub struct Dispatch {
    pub kernel: Arc<Kernel>,
    pub groups: Size,
    pub arguments: Vec<(Element, Number)>,
}

/// The shaders of one group.
enum Draft {
    Shaders(Vec<Shader>),
    TapedProduct(Shader, Vec<(Tensor, Shader)>),
    Contraction(Contracted, [Tensor; 2]),
}

impl Draft {
    fn of(context: Context, group: &Group, flag: i64) -> Self {
        let (root, is_product) = (&group.root, matches!(group.root.op, Op::Product(_)));
        if is_product && context.target.is_cpu {
            let (contraction, factors) = shaders::contraction(root);
            return Self::Contraction(contraction, factors);
        }
        let mut forward = context.write(group, flag);
        if !(is_product && context.target.is_taped) {
            return Self::Shaders(forward);
        }
        let reverse = |k: usize| {
            Some((shaders::behind_views(context, &root.operand(k))?, shaders::reverse(context, root, k)))
        };
        Self::TapedProduct(forward.remove(0), (0..2).filter_map(reverse).collect())
    }

    fn shaders(&self) -> Vec<&Shader> {
        match self {
            Self::Shaders(shaders) => shaders.iter().collect(),
            Self::TapedProduct(forward, reverses) => {
                reverses.iter().map(|it| &it.1).chain([forward]).collect()
            }
            Self::Contraction(..) => Vec::new(),
        }
    }
}

struct Builder<'a> {
    resident: &'a mut Resident,
    plan: Plan,
    /// By the order of a tensor.
    slots: FxHashMap<u64, usize>,
}

impl Plan {
    /// `groups` compute `wanted`. `blame` words a fault of the node with some order. Also gives each root that is kept,
    /// with its slot.
    pub fn new(
        resident: &mut Resident,
        target: Target,
        groups: &[Group],
        wanted: &[Tensor],
        blame: &dyn Fn(u64, String) -> Error,
    ) -> Result<(Self, Vec<(Tensor, usize)>)> {
        if let Some(Group { root, .. }) =
            groups.iter().find(|group| size::count(&group.root.shape).is_above(MOST_CELLS))
        {
            return Err(blame(
                root.order,
                format!("it needs {}, which is more than {MOST_CELLS} numbers", root.described()),
            ));
        }
        let roots = FxHashSet::from_iter(groups.iter().map(|group| group.root.order));
        let (context, mut messages) = (Context { target, roots: &roots }, Vec::new());
        let mut drafts = Vec::from_iter(groups.iter().rev().map(|group| {
            if let Op::Forbid(message) = &group.root.op {
                messages.push(message.to_string());
            }
            Draft::of(context, group, messages.len() as i64)
        }));
        drafts.reverse();
        let profile = &resident.device.info().profile;
        for (group, shader) in groups
            .iter()
            .zip(&drafts)
            .flat_map(|(group, draft)| draft.shaders().into_iter().map(move |it| (group, it)))
        {
            let lacks = |element: &&Element| element.feature().is_some_and(|feature| !profile.has(feature));
            if let Some(element) = shader.elements.iter().find(lacks) {
                return Err(blame(
                    group.root.order,
                    format!("it computes with {}, which this device lacks", element.dtype()),
                ));
            }
            if !target.is_cpu && shader.groups.is_above(MOST_CELLS / 256) {
                return Err(blame(group.root.order, "it needs more threads than a device can number".into()));
            }
        }
        resident.kernels.compile(&resident.device, drafts.iter().flat_map(Draft::shaders))?;

        let plan = Self {
            slots: Vec::new(),
            steps: Vec::new(),
            results: Vec::new(),
            checks: None,
            is_taped: target.is_taped,
        };
        let (mut builder, mut kept) = (Builder { resident, plan, slots: FxHashMap::default() }, Vec::new());
        if !messages.is_empty() {
            let flags = builder.add_slot(Element::I32, Size::ONE, Source::Computed { is_kept: false });
            builder.add_step(Action::Clear, Vec::new(), flags, Vec::new());
            builder.plan.checks = Some((flags, messages));
        }
        for (group, draft) in groups.iter().zip(drafts) {
            let result = builder.add_group(group, draft)?;
            kept.extend(
                (group.is_kept && !matches!(group.root.op, Op::Forbid(_)))
                    .then(|| (group.root.clone(), result)),
            );
        }
        let results = wanted.iter().filter(|tensor| !matches!(tensor.op, Op::Forbid(_)));
        builder.plan.results = results.map(|tensor| builder.slot(tensor)).collect::<Result<_>>()?;
        let mut plan = builder.plan;
        plan.checks.iter().for_each(|&(flags, _)| plan.slots[flags].last_use = usize::MAX);
        Ok((plan, kept))
    }
}

impl Builder<'_> {
    fn add_slot(&mut self, element: Element, len: Size, source: Source) -> usize {
        self.plan.slots.push(Slot { element, len, source, last_use: 0 });
        self.plan.slots.len() - 1
    }

    fn slot(&mut self, tensor: &Tensor) -> Result<usize> {
        if let Some(&slot) = self.slots.get(&tensor.order) {
            return Ok(slot);
        }
        let source = match tensor.op {
            Op::Input(position) => Source::Input(position),
            _ => Source::Resident(self.resident.buffer(tensor)?),
        };
        let slot = self.add_slot(tensor.element, tensor.count(), source);
        self.slots.insert(tensor.order, slot);
        Ok(slot)
    }

    fn slots(&mut self, tensors: &[Tensor]) -> Result<Vec<usize>> {
        tensors.iter().map(|tensor| self.slot(tensor)).collect()
    }

    fn add_step(&mut self, action: Action, reads: Vec<usize>, result: usize, computed: Vec<u64>) {
        reads
            .iter()
            .chain([&result])
            .for_each(|&slot| self.plan.slots[slot].last_use = self.plan.steps.len());
        self.plan.steps.push(Step { action, reads, result, computed });
    }

    fn dispatch(&self, shader: &Shader) -> Dispatch {
        let kernel = self.resident.kernels.get(shader);
        Dispatch { arguments: shader.arguments.clone(), groups: shader.groups, kernel }
    }

    /// Gives the slot that it writes.
    fn add_group(&mut self, group: &Group, draft: Draft) -> Result<usize> {
        let (root, source) = (&group.root, Source::Computed { is_kept: group.is_kept });
        let result = match (&root.op, &self.plan.checks) {
            (Op::Forbid(_), &Some((flags, _))) => flags,
            _ => self.add_slot(root.element, root.count(), source),
        };
        self.slots.insert(root.order, result);
        let has_nothing = matches!(&draft, Draft::Contraction(product, _) if product.is_empty());
        if has_nothing || matches!(root.op, Op::Scatter(_)) {
            self.add_step(Action::Clear, Vec::new(), result, Vec::new());
        }
        match draft {
            Draft::Contraction(..) if has_nothing => {}
            Draft::Contraction(contraction, factors) => {
                let reads = self.slots(&factors)?;
                self.add_step(Action::Contraction(contraction), reads, result, vec![root.order]);
            }
            Draft::Shaders(shaders) => {
                for shader in shaders {
                    let (action, reads) =
                        (Action::Dispatch(self.dispatch(&shader)), self.slots(&shader.reads)?);
                    self.add_step(action, reads, result, shader.computed);
                }
            }
            Draft::TapedProduct(forward, shaders) => {
                let mut reverses = Vec::new();
                for (factor, shader) in shaders {
                    reverses.push((self.slot(&factor)?, self.dispatch(&shader), self.slots(&shader.reads)?));
                }
                let (action, reads) =
                    (Action::Product(self.dispatch(&forward), reverses), self.slots(&forward.reads)?);
                self.add_step(action, reads, result, forward.computed);
            }
        }
        Ok(result)
    }
}
