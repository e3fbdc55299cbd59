//! Puts the code and the private memory of an archive's captured steps on a GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;

use graphlaunch_archive::captured::regions::{Kind, Region};
use graphlaunch_archive::captured::stored::{Captures, Contents, Place, Span, Variable};
use graphlaunch_archive::container::{Blob, CodeKind, Container, Piece};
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
    stored: Captures,
    /// Each is loaded when a step first needs it.
    cubins: Vec<OnceLock<Cubin>>,
    mapping: Mapping,
}

/// Loads the cubins on several threads, while this one does `meanwhile`.
fn load_cubins(
    blobs: &[Blob],
    gpu: &Gpu,
    container: &Container,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Vec<Cubin>> {
    let load =
        |blob| Ok(Cubin::load(gpu, &format!("the cubin {blob}"), &container.code(CodeKind::Cubin, blob)?)?);
    std::thread::scope(|scope| {
        let shares = blobs.chunks(blobs.len().div_ceil(CODE_THREADS).max(1));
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

/// The address of a variable that the manifest says is in `cubin`.
fn address_of(gpu: &Gpu, cubin: &Cubin, Variable { symbol, bytes, .. }: &Variable) -> Result<u64> {
    let found = find_variable(gpu, cubin, symbol).filter(|range| range.end - range.start == *bytes);
    let missing = || Manifest::invalid(format_args!("its cubin has no variable {symbol} of {bytes} bytes"));
    Ok(found.ok_or_else(missing)?.start)
}

/// Writes each piece at its offset from the address beside it.
///
/// # Safety
/// That memory must be alive, and no run may be using it.
unsafe fn upload(gpu: &Gpu, container: &Container, pieces: &[(u64, &Piece)]) -> Result<()> {
    // SAFETY: the caller vouches for the memory.
    Ok(container
        .read_pieces(pieces, |start, piece, bytes| unsafe { gpu.write(start + piece.offset, bytes) })??)
}

impl LoadedCaptures {
    /// Makes the private memory of `captures`, which are of the verified manifest of `container`, and meanwhile loads
    /// the cubins `first`. With `skips_contents` the memory stays zeros.
    pub fn load(
        captures: &Captures,
        container: &Container,
        gpu: &Gpu,
        first: &BTreeSet<usize>,
        skips_contents: bool,
    ) -> Result<Self> {
        let mapping = gpu.map(&captures.areas.iter().map(|area| area.range()).collect::<Vec<_>>())?;
        let cubins = captures.cubins.iter().map(|_| OnceLock::new()).collect();
        let loaded = Self { stored: captures.clone(), cubins, mapping };
        let base = loaded.base();
        let data = captures.data.iter().filter(|_| !skips_contents);
        let pieces: Vec<_> = data
            .flat_map(|data| data.pieces.iter().map(move |piece| (base + data.at.start, piece)))
            .collect();
        // SAFETY: the manifest's checks keep each piece inside its area, which nothing uses yet.
        loaded.load_code_during(container, gpu, first, || unsafe { upload(gpu, container, &pieces) })?;
        Ok(loaded)
    }

    /// Loads those of the cubins `wanted` that are not loaded yet, with their variables' saved values. They must be a
    /// set that [`Captures::cubins_of`] gave.
    pub fn load_code(&self, container: &Container, gpu: &Gpu, wanted: &BTreeSet<usize>) -> Result<()> {
        self.load_code_during(container, gpu, wanted, || Ok(()))
    }

    fn load_code_during(
        &self,
        container: &Container,
        gpu: &Gpu,
        wanted: &BTreeSet<usize>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let missing: Vec<usize> =
            wanted.iter().copied().filter(|cubin| self.cubins[*cubin].get().is_none()).collect();
        let blobs: Vec<Blob> = missing.iter().map(|cubin| self.stored.cubins[*cubin]).collect();
        let new: BTreeMap<_, _> =
            missing.into_iter().zip(load_cubins(&blobs, gpu, container, meanwhile)?).collect();
        let cubin = |position: usize| new.get(&position).unwrap_or_else(|| self.loaded_cubin(position));
        for variable in self.stored.variables.iter().filter(|variable| new.contains_key(&variable.cubin)) {
            // SAFETY: no kernel of a new cubin has run.
            unsafe { self.write_saved_value(container, gpu, variable, cubin) }?;
        }
        // A cubin counts as loaded only now, so a failure above leaves none without its values.
        new.into_iter().for_each(|(position, cubin)| _ = self.cubins[position].set(cubin));
        Ok(())
    }

    fn loaded_cubin(&self, position: usize) -> &Cubin {
        self.cubins[position].get().expect("a step's cubins are loaded before they are used")
    }

    /// # Safety
    /// No run may be using the variable.
    unsafe fn write_saved_value<'a>(
        &self,
        container: &Container,
        gpu: &Gpu,
        variable: &Variable,
        cubin: impl Fn(usize) -> &'a Cubin,
    ) -> Result<()> {
        let address = |variable: &Variable| address_of(gpu, cubin(variable.cubin), variable);
        let start = address(variable)?;
        let pointee = match variable.value {
            Contents::Initial => return Ok(()),
            Contents::Pieces(ref pieces) => {
                let pieces: Vec<_> = pieces.iter().map(|piece| (start, piece)).collect();
                // SAFETY: the manifest's checks keep each piece inside the variable, which the caller vouches for.
                return unsafe { upload(gpu, container, &pieces) };
            }
            Contents::Address(Place::Memory(offset)) => self.base() + offset,
            Contents::Address(Place::Variable(other, offset)) => {
                address(&self.stored.variables[other])? + offset
            }
            Contents::Address(Place::Operand(..)) => {
                return Err(Manifest::invalid("a variable points to an operand").into());
            }
        };
        // SAFETY: the manifest's checks give such a variable 8 bytes, and the caller vouches for it.
        Ok(unsafe { gpu.write(start, &pointee.to_le_bytes()) }?)
    }

    /// Gives the variables of the loaded cubins the values that loading gave them, except for the addresses that the
    /// driver linked into them. Those for which `is_constant` holds are left alone.
    ///
    /// # Safety
    /// No run may be using them.
    pub unsafe fn reset_variables(
        &self,
        container: &Container,
        gpu: &Gpu,
        is_constant: fn(&str) -> bool,
    ) -> Result<()> {
        for cubin in self.cubins.iter().filter_map(OnceLock::get) {
            for variable in
                cubin_variables(cubin.bytes()).iter().filter(|variable| !is_constant(variable.symbol))
            {
                let Some(range) = find_variable(gpu, cubin, variable.symbol) else { continue };
                let mut bytes = variable.initial.to_vec();
                bytes.resize((range.end - range.start) as usize, 0);
                for linked in &variable.linked {
                    let Some(bytes) = bytes.get_mut(linked.start as usize..linked.end as usize) else {
                        continue;
                    };
                    // SAFETY: these bytes are inside the variable, and the caller vouches for it.
                    unsafe { gpu.read(range.start + linked.start, bytes) }?;
                }
                // SAFETY: as above.
                unsafe { gpu.write(range.start, &bytes) }?;
            }
        }
        let mut saved =
            self.stored.variables.iter().filter(|variable| self.cubins[variable.cubin].get().is_some());
        // SAFETY: the caller vouches for the variables.
        saved.try_for_each(|variable| unsafe {
            self.write_saved_value(container, gpu, variable, |cubin| self.loaded_cubin(cubin))
        })
    }

    /// One of the manifest's kernels, whose cubin must be loaded.
    pub fn kernel(&self, position: usize) -> Result<Kernel> {
        let kernel = &self.stored.kernels[position];
        let settings =
            kernel.settings.iter().filter_map(|(id, value)| Some((Setting::from_id(*id)?, *value)));
        Ok(self.loaded_cubin(kernel.cubin).kernel(&kernel.symbol, &settings.collect::<Vec<_>>())?)
    }

    /// The addresses of the manifest's variables in some loaded `cubins`, by their positions.
    pub fn variables(&self, gpu: &Gpu, cubins: &BTreeSet<usize>) -> Result<BTreeMap<usize, u64>> {
        let inside =
            self.stored.variables.iter().enumerate().filter(|(_, variable)| cubins.contains(&variable.cubin));
        inside
            .map(|(position, variable)| {
                Ok((position, address_of(gpu, self.loaded_cubin(variable.cubin), variable)?))
            })
            .collect()
    }

    /// The address that offsets in the private memory count from.
    pub fn base(&self) -> u64 {
        self.mapping.base()
    }

    fn addresses(&self, span: &Span) -> Range<u64> {
        self.base() + span.start..self.base() + span.range().end
    }

    /// The parts of the private memory, in order.
    pub fn areas(&self) -> impl Iterator<Item = Range<u64>> {
        self.stored.areas.iter().map(|area| self.addresses(area))
    }

    /// Every variable of a loaded cubin, by its symbol. Its kernels can reach those without an argument.
    pub fn variables_in(&self, gpu: &Gpu, cubin: usize) -> Vec<(String, Range<u64>)> {
        let cubin = self.loaded_cubin(cubin);
        let variables = cubin_variables(cubin.bytes()).into_iter();
        variables
            .filter_map(|variable| {
                Some((variable.symbol.into(), find_variable(gpu, cubin, variable.symbol)?))
            })
            .collect()
    }

    /// The cubin behind a `CUmodule`, if that is one of these.
    pub(crate) fn cubin(&self, module: usize) -> Option<&[u8]> {
        self.cubins.iter().filter_map(OnceLock::get).find(|cubin| cubin.handle() == module).map(Cubin::bytes)
    }

    /// The private memory, for saving it again.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        // It was searched for addresses when it was first saved, while its types were known.
        let data = self
            .stored
            .data
            .iter()
            .map(|data| (&data.at, Kind::Data { may_hold_addresses: false, is_constant: data.constant }));
        let areas = self.stored.areas.iter().map(|area| (area, Kind::Scratch));
        data.chain(areas).map(|(span, kind)| Region {
            range: self.addresses(span),
            kind,
            label: "a loaded capture's memory".into(),
        })
    }
}
