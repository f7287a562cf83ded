//! The shapes of an operation's arrays, and how a thread finds its element in each.

use crate::{Error, Kind, Operation, Port};

/// How a kernel reaches the numbers of a port that is mapped or uniform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    /// They are among its plain arguments.
    Numbers,
    /// Each thread has the next element.
    Dense,
    /// All threads have the first.
    Same,
    /// By a stride for each axis.
    Strided,
}

impl Port {
    /// The axes of `shape` before those of an element.
    pub(crate) fn leading<'s>(&self, shape: &'s [usize]) -> Result<&'s [usize], Error> {
        let split = shape.len().checked_sub(self.dimensions.len()).map(|count| shape.split_at(count));
        let fits = |(_, last): &(&[usize], &[usize])| {
            last.iter().copied().eq(self.dimensions.iter().map(|&len| len as usize))
        };
        let wanted = |prefix: &str| {
            format!("({prefix}{})", Vec::from_iter(self.dimensions.iter().map(u32::to_string)).join(", "))
        };
        let problem = match split.filter(fits) {
            Some((leading, _)) if self.kind != Kind::Uniform || leading.iter().all(|&len| len == 1) => {
                return Ok(leading);
            }
            _ if self.kind == Kind::Uniform && self.dimensions.is_empty() => {
                "must have one element".to_owned()
            }
            _ => format!(
                "must have the shape {}",
                wanted(if self.kind == Kind::Uniform { "" } else { "..., " })
            ),
        };
        Err(Error::Value(format!("`{}` {problem}, but has the shape {}", self.name, shown(shape))))
    }
}

pub(crate) fn shown(shape: &[usize]) -> String {
    format!(
        "({}{})",
        Vec::from_iter(shape.iter().map(usize::to_string)).join(", "),
        if shape.len() == 1 { "," } else { "" }
    )
}

impl Operation {
    /// The leading axes of the mapped inputs, broadcast together.
    pub(crate) fn batch<'s>(
        &self,
        shapes: impl Iterator<Item = &'s [usize]> + Clone,
    ) -> Result<Vec<usize>, Error> {
        let mut batch: Vec<usize> = Vec::new();
        for (port, shape) in self.inputs.iter().zip(shapes) {
            let leading = port.leading(shape)?;
            if port.kind != Kind::Mapped {
                continue;
            }
            if leading
                .iter()
                .rev()
                .zip(batch.iter().rev())
                .any(|(&own, &all)| own != all && own != 1 && all != 1)
            {
                let (name, leading, batch) = (&port.name, shown(leading), shown(&batch));
                return Err(Error::Value(format!(
                    "the leading axes of `{name}`, {leading}, do not broadcast with those of the arguments before it, {batch}"
                )));
            }
            batch.splice(0..0, vec![1; leading.len().saturating_sub(batch.len())]);
            batch
                .iter_mut()
                .rev()
                .zip(leading.iter().rev())
                .filter(|(_, own)| **own != 1)
                .for_each(|(all, own)| *all = *own);
        }
        Ok(batch)
    }

    /// The shape of each output, for inputs of these shapes. Plain numbers have the shape of one element.
    pub fn output_shapes(&self, shapes: &[&[usize]]) -> Result<Vec<Vec<usize>>, Error> {
        if shapes.len() != self.inputs.len() {
            return Err(Error::Type(format!(
                "`{}` takes {} arrays, not {}",
                self.name(),
                self.inputs.len(),
                shapes.len()
            )));
        }
        let batch = self.batch(shapes.iter().copied())?;
        self.check_lengths(shapes)?;
        let shape = |port: &Port| match port.kind {
            Kind::InPlace(input) | Kind::Like(input) => shapes[input].to_vec(),
            _ => batch.iter().copied().chain(port.dimensions.iter().map(|&len| len as usize)).collect(),
        };
        Ok(self.outputs.iter().map(shape).collect())
    }
}

/// The fewest axes that run through a batch in order, with each array's strides along them.
pub(crate) struct Axes {
    /// The last runs fastest.
    pub sizes: Vec<usize>,
    /// One row for each axis.
    pub strides: Vec<Vec<usize>>,
}

impl Axes {
    /// Each of `arrays` has the sizes and the strides of its leading axes.
    pub fn merged(batch: &[usize], arrays: &[(&[usize], &[usize])]) -> Self {
        let mut axes = Self { sizes: Vec::new(), strides: Vec::new() };
        for (axis, &size) in batch.iter().enumerate().filter(|(_, size)| **size != 1) {
            let stride = |(sizes, strides): &(&[usize], &[usize])| {
                (axis + sizes.len())
                    .checked_sub(batch.len())
                    .filter(|&own| sizes[own] != 1)
                    .map_or(0, |own| strides[own])
            };
            let strides: Vec<usize> = arrays.iter().map(stride).collect();
            let continues =
                |outer: &Vec<usize>| outer.iter().zip(&strides).all(|(&outer, &inner)| outer == inner * size);
            let merged = axes.strides.pop_if(|outer| continues(outer)).and_then(|_| axes.sizes.pop());
            axes.sizes.push(size * merged.unwrap_or(1));
            axes.strides.push(strides);
        }
        axes
    }

    /// For the array with this number, whose elements have `count` numbers.
    pub fn reach(&self, array: usize, count: usize) -> Reach {
        let dense =
            self.sizes.iter().zip(&self.strides).rev().try_fold(count, |stride, (size, strides)| {
                (strides[array] == stride).then_some(stride * size)
            });
        match dense {
            Some(_) => Reach::Dense,
            None if self.strides.iter().all(|strides| strides[array] == 0) => Reach::Same,
            None => Reach::Strided,
        }
    }
}
