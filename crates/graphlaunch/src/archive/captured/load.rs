//! Gives captured steps their code and their private memory, and records them.

use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex};

use graphlaunch_archive::captured::regions::{Kind, Region};
use graphlaunch_archive::captured::relocate::{resolve, title};
use graphlaunch_archive::captured::stored::{self, Captured, Captures, Contents, Place, Span, Work};
use graphlaunch_archive::container::{CodeKind, Container};
use graphlaunch_cuda::raw::{self, Cubin, Mapping, Replay};
use graphlaunch_cuda::{Gpu, cubin_variables};
use graphlaunch_ir::{Access, ForeignKind, ScalarType, Site, Storage};
use graphlaunch_runtime::Attachment;

use crate::archive::invalid_manifest;
use crate::buffer::{Allocation, Owner, Part, Room};
use crate::foreign::{self, wrap};
use crate::{Device, Error, ErrorKind, Graph, Result, Stream, Uses};

/// The driver loads one module at a time, so more would only wait.
const CODE_THREADS: usize = 4;

/// What the captured steps of one loaded archive share.
pub struct Loaded {
    device: Device,
    stream: Stream,
    kernels: Vec<Arc<raw::Kernel>>,
    /// The address of each of the manifest's variables.
    variables: Vec<u64>,
    data: Vec<Span>,
    owned: Arc<Owned>,
    /// The private memory as buffers, so that runs are ordered by it and snapshots hold it.
    areas: Vec<Arc<Allocation>>,
    /// Every variable of the cubins, likewise.
    globals: Vec<Arc<Allocation>>,
}

struct Owned {
    cubins: Vec<Cubin>,
    mapping: Mapping,
}

/// Whether a buffer is memory that only loaded captures reach. It is saved with them, not as a buffer.
pub fn is_private(allocation: &Allocation) -> bool {
    matches!(&allocation.owner, Owner::Other { _kept: kept } if kept.is::<Arc<Owned>>())
}

/// An error unless `device` can run the machine code, and a note if it may do so badly.
pub fn check_device(captures: &Captures, device: &Device) -> Result<Option<String>> {
    let (profile, saved) = (device.profile(), captures.architecture);
    let tie = format!("it holds captured kernels, as machine code for sm_{saved}");
    if profile.simulated {
        let why = device.fallback_reason().map(|why| format!(" ({why})")).unwrap_or_default();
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

/// Loads the cubins on several threads, while this one does `meanwhile`.
fn load_cubins(
    captures: &Captures,
    gpu: &Gpu,
    container: &Container,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Vec<Cubin>> {
    let load = |blob| {
        Cubin::load(
            gpu,
            &format!("the cubin {blob}"),
            &container.code(CodeKind::Cubin, blob).map_err(Error::archive)?,
        )
        .map_err(Error::backend)
    };
    std::thread::scope(|scope| {
        let shares = captures.cubins.chunks(captures.cubins.len().div_ceil(CODE_THREADS).max(1));
        let spawn = |share| {
            std::thread::Builder::new().spawn_scoped(scope, move || <[_]>::iter(share).map(load).collect())
        };
        let threads = shares.map(spawn).collect::<std::io::Result<Vec<_>>>()?;
        meanwhile()?;
        let shares = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(shares.collect::<Result<Vec<Vec<_>>>>()?.into_iter().flatten().collect())
    })
}

impl Loaded {
    pub fn new(
        captures: &Captures,
        container: &Container,
        device: &Device,
        skips_contents: bool,
    ) -> Result<Arc<Self>> {
        let gpu = device.gpu("captured kernels")?;
        let bytes = captures.areas.iter().map(|area| area.bytes).sum();
        Room::of(device).take("captured memory", Storage::Device, bytes)?;
        let mapping = gpu
            .map(&captures.areas.iter().map(|area| area.range()).collect::<Vec<_>>())
            .map_err(Error::backend)?;
        let write = |address: u64, bytes: &[u8]| {
            // SAFETY: the manifest's checks keep each piece inside its area or variable, which nothing uses yet.
            unsafe { device.backend().write(address, bytes) }.map_err(Error::backend)
        };
        let upload = |pieces: Vec<_>| match skips_contents {
            true => Ok(()),
            false => container
                .read_pieces(&pieces, |start: &u64, piece, bytes| write(start + piece.offset, bytes))
                .map_err(Error::archive)?,
        };
        let base = mapping.base();
        let data = captures
            .data
            .iter()
            .flat_map(|data| data.pieces.iter().map(move |piece| (base + data.at.start, piece)));
        let cubins = load_cubins(captures, gpu, container, || upload(data.collect()))?;
        let owned = Arc::new(Owned { cubins, mapping });

        let kernel = |kernel: &stored::Kernel| {
            let settings: Vec<_> = kernel.settings.iter().map(|(id, value)| (*id, *value)).collect();
            owned.cubins[kernel.cubin].kernel(&kernel.symbol, &settings).map(Arc::new).map_err(Error::backend)
        };
        // SAFETY: the cubin is loaded.
        let find = |cubin: &Cubin, symbol: &str| unsafe { gpu.find_variable(cubin.handle(), symbol) };
        let variable = |stored::Variable { cubin, symbol, bytes, .. }: &_| {
            let found = find(&owned.cubins[*cubin], symbol).filter(|range| range.end - range.start == *bytes);
            found.map(|range| range.start).ok_or_else(|| {
                invalid_manifest(format_args!("its cubin has no variable {symbol} of {bytes} bytes"))
            })
        };
        let buffer = |name: &str, range: Range<u64>| {
            Arc::new(Allocation {
                device: device.clone(),
                ty: ScalarType::U8,
                shape: vec![(range.end - range.start) as usize],
                storage: Storage::Device,
                address: range.start,
                name: Mutex::new(name.into()),
                owner: Owner::Other { _kept: Box::new(owned.clone()) },
            })
        };
        let area = |(number, area): (usize, &Span)| {
            buffer(&format!("captured memory {number}"), base + area.start..base + area.range().end)
        };
        let globals = owned.cubins.iter().flat_map(|cubin| {
            let variables = cubin_variables(cubin.bytes()).into_iter();
            variables.filter_map(move |variable| Some(buffer(variable.symbol, find(cubin, variable.symbol)?)))
        });
        let loaded = Self {
            device: device.clone(),
            stream: device.stream()?,
            kernels: captures.kernels.iter().map(kernel).collect::<Result<_>>()?,
            variables: captures.variables.iter().map(variable).collect::<Result<_>>()?,
            data: captures.data.iter().map(|data| data.at).collect(),
            areas: captures.areas.iter().enumerate().map(area).collect(),
            globals: globals.collect(),
            owned: owned.clone(),
        };
        for (variable, start) in captures.variables.iter().zip(&loaded.variables) {
            match &variable.value {
                Contents::Initial => {}
                Contents::Pieces(pieces) => upload(pieces.iter().map(|piece| (*start, piece)).collect())?,
                Contents::Address(place) => write(*start, &loaded.address(&[], *place).to_le_bytes())?,
            }
        }
        Ok(Arc::new(loaded))
    }

    fn address(&self, operands: &[Range<u64>], place: Place) -> u64 {
        match place {
            Place::Operand(operand, offset) => operands[operand].start + offset,
            Place::Variable(variable, offset) => self.variables[variable] + offset,
            Place::Memory(offset) => self.owned.mapping.base() + offset,
        }
    }

    /// Records `step`, whose operands are `parts`.
    pub fn record(
        self: &Arc<Self>,
        graph: &mut Graph,
        site: Site,
        step: &Captured,
        parts: Vec<Part>,
    ) -> Result<()> {
        for node in &step.nodes {
            if let Work::Launch(launch) = &node.work
                && let kernel = &self.kernels[launch.kernel]
                && kernel.params.iter().any(|param| param.end > launch.arguments.0.len())
            {
                return Err(invalid_manifest(format_args!(
                    "{site}: the arguments are fewer than {} takes",
                    title(kernel)
                )));
            }
        }
        let names: Vec<_> = parts.iter().map(|part| part.allocation.name()).collect();
        let mut uses = if step.unknown { Uses::unknown() } else { Uses::new() };
        let access =
            |operand: &stored::Operand| if operand.writes { Access::READ_WRITE } else { Access::READ };
        uses.operands.extend(parts.into_iter().zip(step.operands.iter().map(access)));
        uses.operands.extend(self.areas.iter().map(|area| (Part::whole(area.clone()), Access::READ_WRITE)));

        let (loaded, step) = (self.clone(), step.clone());
        let (mut replay, mut built_for) = (Replay::new(self.device.gpu("captured kernels")?), None);
        let code = wrap(&uses, foreign::Place::Capture, move |scope| {
            let ranges = &scope.resolved.ranges[..step.operands.len()];
            if built_for.as_deref() != Some(ranges) {
                for ((range, operand), name) in ranges.iter().zip(&step.operands).zip(&names) {
                    if !range.start.is_multiple_of(operand.alignment) {
                        let alignment = operand.alignment;
                        return Err(Error::input(format!(
                            "the captured kernels need `{name}` at a multiple of {alignment} bytes"
                        )));
                    }
                }
                replay.set(resolve(&step.nodes, &loaded.kernels, |place| loaded.address(ranges, place)));
                built_for = Some(ranges.to_vec());
            }
            // SAFETY: the graph keeps this closure, and with it the code and the memory, until its runs have ended.
            unsafe { replay.enqueue(&**loaded.stream.inner()) }
                .map(ControlFlow::Continue)
                .map_err(Error::backend)
        });
        graph.foreign(
            site,
            ForeignKind::Capture,
            &uses,
            Attachment::Capture(self.stream.inner().clone(), code),
        )?;
        graph.note_origin(self.clone());
        for global in &self.globals {
            graph.resources.buffer(&mut graph.program, global);
        }
        Ok(())
    }

    /// The cubin behind a `CUmodule`, if that is one of these.
    pub(super) fn cubin(&self, module: usize) -> Option<&[u8]> {
        self.owned.cubins.iter().find(|cubin| cubin.handle() == module).map(Cubin::bytes)
    }

    /// The private memory, for saving it again.
    pub(super) fn regions(&self) -> impl Iterator<Item = Region> {
        let base = self.owned.mapping.base();
        // It was searched for addresses when it was first saved, by one who knew its types.
        let data = self.data.iter().map(move |data| {
            (base + data.start..base + data.range().end, Kind::Data { may_hold_addresses: false })
        });
        let areas = self.areas.iter().map(|area| (area.describe().range(), Kind::Scratch));
        data.chain(areas).map(|(range, kind)| Region {
            range,
            kind,
            label: "a loaded capture's memory".into(),
        })
    }
}
