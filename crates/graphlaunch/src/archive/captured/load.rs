//! Records an archive's captured steps, as subgraphs of borrowed kernels.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use graphlaunch_archive::captured::relocate::title;
use graphlaunch_archive::captured::steps;
use graphlaunch_archive::captured::stored::{Captured, Captures, Span, Work};

use graphlaunch_captured::LoadedCaptures;
use graphlaunch_ir::{Borrowed, Op, ScalarType, Site, Storage};
use graphlaunch_runtime::backend::Function;

use crate::archive::invalid_manifest;
use crate::archive::save::is_compilers_own;
use crate::buffer::{Allocation, Owner, Part, Room};
use crate::{Archive, Device, Error, ErrorKind, Graph, Result};

/// The captured code and memory of one archive, in the forms that a graph keeps.
pub struct CaptureResources {
    device: Device,
    captures: Arc<LoadedCaptures>,
    /// Those that have been needed, by their positions in the manifest.
    kernels: BTreeMap<usize, (Borrowed, Arc<dyn Function>)>,
    /// The private memory as buffers, so that runs are ordered by it and snapshots hold it.
    areas: Vec<Part>,
    /// The variables of the cubins that were last prepared: as such buffers, and the addresses of the manifest's.
    reachable: Vec<Part>,
    variables: BTreeMap<usize, u64>,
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
    /// Makes the private memory, and meanwhile loads the code of the steps that are needed `first`.
    pub fn new(archive: &Archive, stored: &Captures, device: &Device, first: &[&Captured]) -> Result<Self> {
        let gpu = device.gpu("captured kernels")?;
        let bytes = stored.areas.iter().map(|area| area.bytes).sum();
        Room::of(device).take("captured memory", Storage::Device, bytes)?;
        let cubins = stored.cubins_of(first.iter().copied());
        let captures = LoadedCaptures::load(stored, &archive.container, gpu, &cubins, archive.skips_contents);
        let (kernels, areas, reachable, variables) = Default::default();
        let captures = Arc::new(captures.map_err(Error::captured)?);
        let new = Self { device: device.clone(), captures, kernels, areas, reachable, variables };
        let areas = new
            .captures
            .areas()
            .enumerate()
            .map(|(number, area)| (format!("captured memory {number}"), area));
        Ok(Self { areas: areas.map(|area| new.private(area)).collect(), ..new })
    }

    fn private(&self, (name, range): (String, Range<u64>)) -> Part {
        Part::whole(Arc::new(Allocation {
            enclosing: None,
            device: self.device.clone(),
            ty: ScalarType::U8,
            shape: vec![(range.end - range.start) as usize],
            storage: Storage::Device,
            address: range.start,
            name: Mutex::new(name.into()),
            owner: Owner::Captures { _kept: self.captures.clone() },
        }))
    }

    /// Some of the private memory.
    pub fn bytes_at(&self, Span { start, bytes }: Span) -> Arc<Allocation> {
        let start = self.captures.base() + start;
        self.private(("captured memory".into(), start..start + bytes)).allocation
    }

    /// Loads the code that `steps` need, which can then be recorded.
    pub fn prepare(&mut self, archive: &Archive, steps: &[&Captured]) -> Result<()> {
        let gpu = self.device.gpu("captured kernels")?;
        let cubins = archive
            .manifest
            .captures
            .iter()
            .flat_map(|stored| stored.cubins_of(steps.iter().copied()))
            .collect();
        self.captures.load_code(&archive.container, gpu, &cubins).map_err(Error::captured)?;
        for position in steps.iter().flat_map(|step| step.kernels()) {
            if let Entry::Vacant(place) = self.kernels.entry(position) {
                let kernel = Arc::new(self.captures.kernel(position).map_err(Error::captured)?);
                // SAFETY: the kernel is in one of the cubins that `captures` keeps loaded on this GPU.
                let function = unsafe { self.device.backend().borrow(&kernel, self.captures.clone()) };
                place.insert((
                    Borrowed { name: title(&kernel).into(), kernel },
                    function.map_err(Error::backend)?,
                ));
            }
        }
        let reachable = cubins.iter().flat_map(|cubin| self.captures.variables_in(gpu, *cubin));
        self.reachable = reachable.map(|variable| self.private(variable)).collect();
        self.variables = self.captures.variables(gpu, &cubins).map_err(Error::captured)?;
        Ok(())
    }

    /// Gives the variables of the code that has been loaded their saved values again.
    pub fn reset_variables(&self, archive: &Archive) -> Result<()> {
        let gpu = self.device.gpu("captured kernels")?;
        // SAFETY: every queued run has ended when this is called.
        let reset = || unsafe { self.captures.reset_variables(&archive.container, gpu, is_compilers_own) };
        self.device
            .context
            .with_memory(&(0..u64::MAX), true, reset)
            .map_err(Error::backend)?
            .map_err(Error::captured)
    }

    /// Records `step`, whose operands are `parts`.
    pub fn record(&self, graph: &mut Graph, site: Site, step: &Captured, parts: &[Part]) -> Result<()> {
        for node in &step.nodes {
            if let Work::Launch(launch) = &node.work
                && let (Borrowed { name, kernel }, _) = &self.kernels[&launch.kernel]
                && kernel.params.iter().any(|param| param.end > launch.arguments.0.len())
            {
                return Err(invalid_manifest(format_args!(
                    "{site}: the arguments are fewer than {name} takes"
                )));
            }
        }
        let mut slices =
            |parts: &[Part]| parts.iter().map(|part| graph.slice(part)).collect::<Result<Vec<_>>>();
        let (operands, private) =
            (&slices(parts)?, &[slices(&self.areas)?, slices(&self.reachable)?].concat());
        let borrow = |position| {
            let (kernel, function) = &self.kernels[&position];
            (position, graph.resources.borrowed(&mut graph.program, kernel, function))
        };
        let kernels = &step.kernels().into_iter().map(borrow).collect();
        let (variables, memory) = (&self.variables, self.captures.base());
        let subgraph =
            step.subgraph(&site, &steps::StepBindings { operands, private, kernels, variables, memory });
        graph.resources.add_loaded(&self.captures);
        graph.push(site, Op::Subgraph(Arc::new(subgraph)))
    }
}
