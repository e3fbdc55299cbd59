//! Puts the code and the private memory of an archive's captured steps on a GPU.

use std::ops::Range;
use std::sync::Arc;

use graphlaunch_archive::captured::regions::{Kind, Region};
use graphlaunch_archive::captured::stored::{self, Captures, Contents, Place, Span};
use graphlaunch_archive::container::{CodeKind, Container};
use graphlaunch_archive::manifest::Manifest;
use graphlaunch_cuda::{Cubin, Gpu, Mapping, cubin_variables};
use graphlaunch_ir::Setting;
use graphlaunch_ir::captured::Kernel;
use graphlaunch_runtime::Backend;

use crate::{Error, Result};

/// The driver loads one module at a time, so more would only wait.
const CODE_THREADS: usize = 4;

/// What the captured steps of one loaded archive share. Dropping it unloads their code and frees their memory.
pub struct LoadedCaptures {
    /// Each of the manifest's captured kernels.
    pub kernels: Vec<Arc<Kernel>>,
    /// The address of each of the manifest's variables.
    pub variables: Vec<u64>,
    areas: Vec<Span>,
    data: Vec<Span>,
    cubins: Vec<Cubin>,
    mapping: Mapping,
}

/// Loads the cubins on several threads, while this one does `meanwhile`.
fn load_cubins(
    captures: &Captures,
    gpu: &Gpu,
    container: &Container,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Vec<Cubin>> {
    let load =
        |blob| Ok(Cubin::load(gpu, &format!("the cubin {blob}"), &container.code(CodeKind::Cubin, blob)?)?);
    std::thread::scope(|scope| {
        let shares = captures.cubins.chunks(captures.cubins.len().div_ceil(CODE_THREADS).max(1));
        let spawn = |share| {
            std::thread::Builder::new().spawn_scoped(scope, move || <[_]>::iter(share).map(load).collect())
        };
        let threads = shares
            .map(spawn)
            .collect::<std::io::Result<Vec<_>>>()
            .map_err(|error| Error::Other(error.to_string()))?;
        meanwhile()?;
        let shares = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(shares.collect::<Result<Vec<Vec<_>>>>()?.into_iter().flatten().collect())
    })
}

fn find_variable(gpu: &Gpu, cubin: &Cubin, symbol: &str) -> Option<Range<u64>> {
    // SAFETY: the cubin is loaded.
    unsafe { gpu.find_variable(cubin.handle(), symbol) }
}

impl LoadedCaptures {
    /// Loads `captures`, which are of the verified manifest of `container`. With `skips_contents` the memory stays zeros.
    pub fn load(captures: &Captures, container: &Container, gpu: &Gpu, skips_contents: bool) -> Result<Self> {
        let mapping = gpu.map(&captures.areas.iter().map(|area| area.range()).collect::<Vec<_>>())?;
        // SAFETY: the manifest's checks keep each piece inside its area or variable, which nothing uses yet.
        let write = |address: u64, bytes: &[u8]| unsafe { gpu.write(address, bytes) };
        let upload = |pieces: Vec<_>| {
            if !skips_contents {
                container
                    .read_pieces(&pieces, |start: &u64, piece, bytes| write(start + piece.offset, bytes))??;
            }
            Ok(())
        };
        let base = mapping.base();
        let data = captures
            .data
            .iter()
            .flat_map(|data| data.pieces.iter().map(move |piece| (base + data.at.start, piece)));
        let cubins = load_cubins(captures, gpu, container, || upload(data.collect()))?;

        let kernel = |kernel: &stored::Kernel| {
            let settings =
                kernel.settings.iter().filter_map(|(id, value)| Some((Setting::from_id(*id)?, *value)));
            Ok(Arc::new(cubins[kernel.cubin].kernel(&kernel.symbol, &settings.collect::<Vec<_>>())?))
        };
        let kernels = captures.kernels.iter().map(kernel).collect::<Result<_>>()?;
        let variable = |stored::Variable { cubin, symbol, bytes, .. }: &_| {
            let found =
                find_variable(gpu, &cubins[*cubin], symbol).filter(|range| range.end - range.start == *bytes);
            let missing =
                || Manifest::invalid(format_args!("its cubin has no variable {symbol} of {bytes} bytes"));
            Ok(found.ok_or_else(missing)?.start)
        };
        let variables = captures.variables.iter().map(variable).collect::<Result<Vec<_>>>()?;
        for (variable, start) in captures.variables.iter().zip(&variables) {
            match variable.value {
                Contents::Initial => {}
                Contents::Pieces(ref pieces) => upload(pieces.iter().map(|piece| (*start, piece)).collect())?,
                Contents::Address(Place::Memory(offset)) => write(*start, &(base + offset).to_le_bytes())?,
                Contents::Address(Place::Variable(other, offset)) => {
                    write(*start, &(variables[other] + offset).to_le_bytes())?
                }
                Contents::Address(Place::Operand(..)) => {
                    return Err(Manifest::invalid("a variable points to an operand").into());
                }
            }
        }
        let (areas, data) = (captures.areas.clone(), captures.data.iter().map(|data| data.at).collect());
        Ok(Self { kernels, variables, areas, data, cubins, mapping })
    }

    /// The address that offsets in the private memory count from.
    pub fn base(&self) -> u64 {
        self.mapping.base()
    }

    fn addresses(&self, span: &Span) -> Range<u64> {
        self.base() + span.start..self.base() + span.range().end
    }

    /// All that the kernels can reach besides their operands, each with a name: the private memory, and every
    /// variable of the cubins.
    pub fn private_memory(&self, gpu: &Gpu) -> Vec<(String, Range<u64>)> {
        let areas = self
            .areas
            .iter()
            .enumerate()
            .map(|(number, area)| (format!("captured memory {number}"), self.addresses(area)));
        let variables = self.cubins.iter().flat_map(|cubin| {
            let variables = cubin_variables(cubin.bytes()).into_iter();
            variables.filter_map(move |variable| {
                Some((variable.symbol.into(), find_variable(gpu, cubin, variable.symbol)?))
            })
        });
        areas.chain(variables).collect()
    }

    /// The cubin behind a `CUmodule`, if that is one of these.
    pub(crate) fn cubin(&self, module: usize) -> Option<&[u8]> {
        self.cubins.iter().find(|cubin| cubin.handle() == module).map(Cubin::bytes)
    }

    /// The private memory, for saving it again.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        // It was searched for addresses when it was first saved, while its types were known.
        let data = self.data.iter().map(|data| (data, Kind::Data { may_hold_addresses: false }));
        let areas = self.areas.iter().map(|area| (area, Kind::Scratch));
        data.chain(areas).map(|(span, kind)| Region {
            range: self.addresses(span),
            kind,
            label: "a loaded capture's memory".into(),
        })
    }
}
