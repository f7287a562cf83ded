//! Finds the device that a request means.

use super::{Backend, BackendKind, Device, DeviceInfo, DeviceKind, GpuError};
use crate::cpu::CpuDevice;
use crate::{cuda, gpu};
use dreamc_ir::{Module, Shader};
use std::panic::{AssertUnwindSafe, catch_unwind};

type Opened = Result<Box<dyn Backend>, GpuError>;

/// What decides which device opens, besides the back end that the program names.
#[derive(Clone, Debug, Default)]
pub struct Request<'a> {
    /// What `Auto` means: a back end, `discrete`, `integrated`, or part of an adapter's name.
    pub device: Option<&'a str>,
    /// Makes falling back to a CPU an error.
    pub require_gpu: bool,
    /// Gives the checking CPU device, whatever else is asked.
    pub checked: bool,
    /// Makes every result repeatable to the bit.
    pub exact: bool,
    /// The shaders that the device is for. With none, any back end will do.
    pub shaders: &'a [Shader],
}

/// A GPU, or a software driver, under one API.
enum Candidate {
    Wgpu(gpu::Candidate),
    Cuda(cuda::Candidate),
}

impl Candidate {
    fn on_wgpu() -> Vec<Self> {
        gpu::candidates().into_iter().map(Self::Wgpu).collect()
    }

    fn on_cuda() -> Result<Vec<Self>, GpuError> {
        Ok(cuda::candidates()?.into_iter().map(Self::Cuda).collect())
    }

    fn info(&self) -> &DeviceInfo {
        match self {
            Self::Wgpu(candidate) => &candidate.info,
            Self::Cuda(candidate) => &candidate.info,
        }
    }

    fn open(&self) -> Opened {
        Ok(match self {
            Self::Wgpu(candidate) => Box::new(candidate.open()?),
            Self::Cuda(candidate) => Box::new(candidate.open()?),
        })
    }
}

/// Every device that was found, best first.
pub fn devices() -> Vec<DeviceInfo> {
    let candidates = Candidate::on_wgpu().into_iter().chain(Candidate::on_cuda().unwrap_or_default());
    let mut found: Vec<_> = candidates.map(|candidate| candidate.info().clone()).collect();
    found.push(CpuDevice::new(false).info().clone());
    found.sort_by_key(|info| Request::default().rank(info));
    found
}

/// The back ends that some shader of the user's is built for.
pub fn targeted_backends(module: &Module) -> Vec<BackendKind> {
    let is_listed = |kind: &BackendKind| module.user_shaders().any(|shader| is_built_for(shader, *kind));
    BackendKind::ALL.into_iter().filter(is_listed).collect()
}

fn is_built_for(shader: &Shader, kind: BackendKind) -> bool {
    kind.target().is_some_and(|target| shader.is_built_for(target))
}

impl Device {
    /// `tell` receives what the user should know of the choice, a sentence at a time.
    pub fn open(
        backend: BackendKind,
        request: &Request,
        tell: &mut dyn FnMut(String),
    ) -> Result<Self, GpuError> {
        let wish = request.device.filter(|_| backend == BackendKind::Auto).map(str::to_lowercase);
        let named = BackendKind::ALL.into_iter().find(|kind| Some(kind.name()) == wish.as_deref());
        let wish = wish.filter(|wish| named.is_none() && !wish.is_empty());
        let opened: Opened = match (named.unwrap_or(backend), wish) {
            _ if request.checked => Ok(Box::new(CpuDevice::new(true))),
            (BackendKind::Cpu, _) => Ok(Box::new(CpuDevice::new(false))),
            (BackendKind::Auto, None) => request.open_best(tell),
            (BackendKind::Auto, Some(wish)) => request.open_described(&wish, tell),
            (backend, _) => request.open_named(backend, tell),
        };
        Ok(Self::new(opened?, request.exact))
    }
}

impl Request<'_> {
    fn allows(&self, backend: BackendKind) -> bool {
        self.shaders.is_empty() || self.shaders.iter().any(|shader| is_built_for(shader, backend))
    }

    /// Lowest for the best: by kind of device, then with an API that runs all the shaders, then the
    /// system's own API before CUDA, and that before WebGPU.
    fn rank(&self, info: &DeviceInfo) -> (DeviceKind, bool, Option<usize>) {
        let runs_all = self.shaders.iter().all(|shader| is_built_for(shader, info.backend));
        (
            info.kind,
            !runs_all,
            [BackendKind::Cuda, BackendKind::WebGpu].iter().position(|&api| api == info.backend),
        )
    }

    /// Best first, under any API.
    fn ranked(&self, wanted: impl Fn(&DeviceInfo) -> bool) -> impl Iterator<Item = Candidate> {
        let mut found = Candidate::on_wgpu();
        found.retain(|candidate| wanted(candidate.info()));
        // CUDA's driver is slow to start, so it is left alone until all that must outrank it have failed.
        let (first, mut rest): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|candidate| self.rank(candidate.info()) == (DeviceKind::Discrete, false, None));
        let rest = std::iter::once_with(move || {
            rest.extend(
                Candidate::on_cuda().into_iter().flatten().filter(|candidate| wanted(candidate.info())),
            );
            rest.sort_by_key(|candidate| self.rank(candidate.info()));
            rest
        });
        first.into_iter().chain(rest.flatten())
    }

    fn open_best(&self, tell: &mut dyn FnMut(String)) -> Opened {
        let mut found = self.ranked(|info| info.kind != DeviceKind::Software).peekable();
        let mut reason = match found.peek() {
            None => "no GPU was found".into(),
            Some(_) => "no GPU here has an API that the shaders' `@gpu_targets` list".to_string(),
        };
        match self.open_first(found, tell) {
            Some(Ok(device)) => return Ok(device),
            Some(Err(error)) => reason = error.to_string(),
            None => {}
        }
        if self.require_gpu {
            return Err(GpuError::NoDevice(format!("{reason}, and `--require-gpu` rules out the CPU")));
        }
        tell(format!("{reason}, so shaders run on the CPU"));
        Ok(Box::new(CpuDevice::new(false)))
    }

    fn open_described(&self, wish: &str, tell: &mut dyn FnMut(String)) -> Opened {
        let matches = |info: &DeviceInfo| match wish {
            "discrete" => info.kind == DeviceKind::Discrete,
            "integrated" => info.kind == DeviceKind::Integrated,
            _ => info.name.to_lowercase().contains(wish),
        };
        let mut found = self.ranked(matches).peekable();
        let Some(best) = found.peek().map(|candidate| candidate.info().backend) else {
            return Err(GpuError::NoDevice(format!(
                "no device matches `{wish}`; `dreamc devices` lists those present"
            )));
        };
        self.open_first(found, tell).unwrap_or(Err(GpuError::BackendNotCompiled(best)))
    }

    fn open_named(&self, backend: BackendKind, tell: &mut dyn FnMut(String)) -> Opened {
        if !self.allows(backend) {
            return Err(GpuError::BackendNotCompiled(backend));
        }
        let mut found =
            if backend == BackendKind::Cuda { Candidate::on_cuda()? } else { Candidate::on_wgpu() };
        found.retain(|candidate| candidate.info().backend == backend);
        found.sort_by_key(|candidate| candidate.info().kind);
        self.open_first(found.into_iter(), tell).unwrap_or_else(|| {
            Err(GpuError::BackendUnavailable(format!(
                "no {backend:?} device was found; `dreamc devices` lists those present"
            )))
        })
    }

    /// Tries those of `found` that suit the shaders, if any do. A software driver never stands in for a GPU.
    fn open_first(
        &self,
        found: impl Iterator<Item = Candidate>,
        tell: &mut dyn FnMut(String),
    ) -> Option<Opened> {
        let is_software = |candidate: &Candidate| candidate.info().kind == DeviceKind::Software;
        let mut found = found.filter(|candidate| self.allows(candidate.info().backend)).peekable();
        let best = found.peek()?;
        let has_gpu = !is_software(best);
        if self.require_gpu && !has_gpu {
            let name = &best.info().name;
            let reason = format!("{name} is a software driver, and `--require-gpu` rules out the CPU");
            return Some(Err(GpuError::NoDevice(reason)));
        }
        let found = found.filter(|candidate| !(has_gpu && is_software(candidate)));
        let describe =
            |candidate: &Candidate| format!("{} on {:?}", candidate.info().name, candidate.info().backend);
        let opened = first_success(found, describe, Candidate::open, tell)?;
        Some(opened.map(|(candidate, backend)| {
            if let Candidate::Wgpu(candidate) = candidate {
                candidate.known_defect().into_iter().for_each(tell);
            }
            backend
        }))
    }
}

/// The first of `candidates` that opens, or else the error of the last.
fn first_success<C, T>(
    candidates: impl IntoIterator<Item = C>,
    describe: impl Fn(&C) -> String,
    open: impl Fn(&C) -> Result<T, GpuError>,
    tell: &mut dyn FnMut(String),
) -> Option<Result<(C, T), GpuError>> {
    let mut failure = None;
    for candidate in candidates {
        if let Some(error) = &failure {
            tell(format!("{error}; trying {}", describe(&candidate)));
        }
        // wgpu panics when a driver refuses what it had offered.
        let opened = catch_unwind(AssertUnwindSafe(|| open(&candidate))).unwrap_or_else(|panic| {
            let reason = panic.downcast_ref::<String>().map_or("its driver failed", String::as_str);
            Err(GpuError::NoDevice(format!("{} did not open: {reason}", describe(&candidate))))
        });
        match opened {
            Ok(opened) => return Some(Ok((candidate, opened))),
            Err(error) => failure = Some(error),
        }
    }
    failure.map(Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_fails_to_open_gives_way_to_the_next_with_a_reason() {
        let open = |&name: &&str| match name {
            "working" => Ok(()),
            "refusing" => std::panic::panic_any(String::from("a feature is missing")),
            _ => Err(GpuError::NoDevice(format!("{name} did not open"))),
        };
        let mut told = Vec::new();
        let mut try_all = |names: &[&'static str]| {
            first_success(names.to_vec(), |name| name.to_string(), open, &mut |notice| told.push(notice))
        };
        assert_eq!(try_all(&["busy", "refusing", "working", "spare"]), Some(Ok(("working", ()))));
        assert_eq!(try_all(&["broken"]), Some(Err(GpuError::NoDevice("broken did not open".into()))));
        assert_eq!(try_all(&[]), None);
        assert_eq!(
            told,
            [
                "busy did not open; trying refusing",
                "refusing did not open: a feature is missing; trying working"
            ]
        );
    }
}
