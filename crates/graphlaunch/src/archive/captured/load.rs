//! Records an archive's captured steps, as subgraphs of borrowed kernels.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use graphlaunch_archive::captured::relocate::title;
use graphlaunch_archive::captured::steps;
use graphlaunch_archive::captured::stored::{Captured, Captures, Work};
use graphlaunch_archive::container::Container;
use graphlaunch_captured::LoadedCaptures;
use graphlaunch_ir::{Borrowed, Op, ScalarType, Site, Storage, captured};
use graphlaunch_runtime::backend::Function;

use crate::archive::invalid_manifest;
use crate::buffer::{Allocation, Owner, Part, Room};
use crate::{Device, Error, ErrorKind, Graph, Result};

/// The captured code and memory of one archive, in the forms that a graph keeps.
pub struct CaptureResources {
    captures: Arc<LoadedCaptures>,
    kernels: Vec<(Borrowed, Arc<dyn Function>)>,
    /// The private memory as buffers, so that runs are ordered by it and snapshots hold it.
    private: Vec<Part>,
}

/// An error unless `device` can run the machine code, and a note if it may do so badly.
pub fn check_device(captures: &Captures, device: &Device) -> Result<Option<String>> {
    let (profile, saved) = (device.profile(), captures.architecture);
    let tie = format!("it holds captured kernels, as machine code for sm_{saved}");
    if profile.simulated {
        // The reason may end by recommending the simulator, which is no remedy here.
        let reason = device.fallback_reason().and_then(|why| why.split(", or use the simulator").next());
        let why = reason.map(|why| format!(" ({why})")).unwrap_or_default();
        return Err(Error::new(
            ErrorKind::Unavailable,
            format!("{tie}, so it needs such a GPU and the simulator cannot run it{why}"),
        ));
    }
    if profile.architecture != saved {
        let cause = format!(
            "{tie}, but {} is sm_{}; save it again on a GPU of that architecture",
            profile.name, profile.architecture
        );
        return Err(Error::new(ErrorKind::Code, cause));
    }
    Ok((profile.multiprocessors < captures.multiprocessors).then(|| {
            format!(
                "the captured kernels were chosen for {} multiprocessors, and this GPU has {}: one that needs all its blocks at once may fail or hang",
                captures.multiprocessors, profile.multiprocessors
            )
        }))
}

impl CaptureResources {
    pub fn new(
        captures: &Captures,
        container: &Container,
        device: &Device,
        skips_contents: bool,
    ) -> Result<Self> {
        let gpu = device.gpu("captured kernels")?;
        let bytes = captures.areas.iter().map(|area| area.bytes).sum();
        Room::of(device).take("captured memory", Storage::Device, bytes)?;
        let captures = Arc::new(
            LoadedCaptures::load(captures, container, gpu, skips_contents).map_err(Error::captured)?,
        );
        let borrow = |kernel: &Arc<captured::Kernel>| {
            // SAFETY: the kernel is in one of the cubins that `captures` keeps loaded on this GPU.
            let function =
                unsafe { device.backend().borrow(kernel, captures.clone()) }.map_err(Error::backend)?;
            Ok((Borrowed { name: title(kernel).into(), kernel: kernel.clone() }, function))
        };
        let buffer = |(name, range): (String, Range<u64>)| {
            Part::whole(Arc::new(Allocation {
                enclosing: None,
                device: device.clone(),
                ty: ScalarType::U8,
                shape: vec![(range.end - range.start) as usize],
                storage: Storage::Device,
                address: range.start,
                name: Mutex::new(name.into()),
                owner: Owner::Captures { _kept: captures.clone() },
            }))
        };
        Ok(Self {
            kernels: captures.kernels.iter().map(borrow).collect::<Result<_>>()?,
            private: captures.private_memory(gpu).into_iter().map(buffer).collect(),
            captures,
        })
    }

    /// Records `step`, whose operands are `parts`.
    pub fn record(&self, graph: &mut Graph, site: Site, step: &Captured, parts: &[Part]) -> Result<()> {
        for node in &step.nodes {
            if let Work::Launch(launch) = &node.work
                && let (Borrowed { name, kernel }, _) = &self.kernels[launch.kernel]
                && kernel.params.iter().any(|param| param.end > launch.arguments.0.len())
            {
                return Err(invalid_manifest(format_args!(
                    "{site}: the arguments are fewer than {name} takes"
                )));
            }
        }
        let mut slices =
            |parts: &[Part]| parts.iter().map(|part| graph.slice(part)).collect::<Result<Vec<_>>>();
        let (operands, private) = (&slices(parts)?, &slices(&self.private)?);
        let kernels = self
            .kernels
            .iter()
            .map(|(kernel, function)| graph.resources.borrowed(&mut graph.program, kernel, function));
        let kernels = &kernels.collect::<Vec<_>>();
        let (variables, memory) = (&self.captures.variables, self.captures.base());
        let subgraph =
            step.subgraph(&site, &steps::StepBindings { operands, private, kernels, variables, memory });
        graph.resources.add_loaded(&self.captures);
        graph.push(site, Op::Subgraph(Arc::new(subgraph)))
    }
}
