//! The forms of work that a lane knows to be valid. A form is what the batcher calls a kind.

use std::ops::Range;
use std::sync::Arc;

use graphlaunch_batcher::{FastMap, Kind};
use graphlaunch_sys::driver::*;

use crate::driver::{Memory, api, memory_at, output};
use crate::kernels::Kernel;
use crate::request::{Extent, Launch, Request, Shape, Transfer};

/// A lane with this many forms starts afresh.
const MOST_FORMS: usize = 1 << 15;
const MOST_ALLOCATIONS: usize = 256;

/// A launch's words begin with its grid.
pub const GRID_WORDS: usize = 2;

#[derive(Clone)]
pub enum Form {
    Launch(Shape, Arc<Kernel>),
    /// Its words are `to` and `from`.
    Transfer(Extent),
}

/// All that decides whether the driver takes a launch, given a grid within the limits.
#[derive(PartialEq, Eq, Hash)]
struct Validity {
    shape: Shape,
    settings: u64,
    /// With clusters, not every such grid is valid.
    grid: Option<[u32; 3]>,
}

struct KnownKernel {
    kernel: Arc<Kernel>,
    has_fixed_clusters: bool,
    argument_bytes: usize,
}

impl KnownKernel {
    fn validity(&self, shape: Shape, launch: &Launch<'_>) -> Validity {
        let has_clusters =
            self.has_fixed_clusters || shape.attributes.is_some_and(|given| given.has_clusters());
        Validity { shape, settings: self.kernel.settings(), grid: has_clusters.then_some(launch.grid) }
    }
}

pub enum Lookup {
    Known {
        kind: Kind,
        words: usize,
    },
    /// It can be held once it has succeeded.
    New,
    Unsuitable,
}

#[derive(Default)]
pub struct Forms {
    list: Vec<Form>,
    /// How many of those [`Self::take_new`] has given.
    taken: usize,
    kernels: FastMap<usize, KnownKernel>,
    launches: FastMap<Validity, Kind>,
    transfers: FastMap<Extent, Kind>,
    /// Allocations of the lane's device that a copy or a fill has used.
    allocations: Vec<Range<u64>>,
}

impl std::ops::Index<Kind> for Forms {
    type Output = Form;

    fn index(&self, kind: Kind) -> &Form {
        &self.list[kind.0 as usize]
    }
}

impl Forms {
    pub fn is_full(&self) -> bool {
        self.list.len() >= MOST_FORMS
    }

    /// The forms that were added since the last call, in the order of their kinds.
    pub fn take_new(&mut self) -> &[Form] {
        &self.list[std::mem::replace(&mut self.taken, self.list.len())..]
    }

    pub fn look_up(&mut self, request: &Request<'_>) -> Lookup {
        match request {
            Request::Launch(launch) => self.look_up_launch(launch),
            Request::Transfer(transfer) => self.look_up_transfer(transfer),
        }
    }

    fn look_up_launch(&self, launch: &Launch<'_>) -> Lookup {
        let Some(shape) = launch.shape() else { return Lookup::Unsuitable };
        let Some(known) = self.kernels.get(&shape.function) else { return Lookup::New };
        match self.launches.get(&known.validity(shape, launch)) {
            Some(_) if !launch.has_arguments(&known.kernel.parameters) => Lookup::Unsuitable,
            Some(&kind) => Lookup::Known {
                kind,
                words: GRID_WORDS + shape.packed_bytes.unwrap_or(known.argument_bytes).div_ceil(8),
            },
            None => Lookup::New,
        }
    }

    fn look_up_transfer(&mut self, transfer: &Transfer) -> Lookup {
        let Some(ranges) = transfer.ranges() else { return Lookup::Unsuitable };
        if !ranges.iter().all(|range| self.has_allocation_for(range)) {
            return Lookup::New;
        }
        let kind = *self.transfers.entry(transfer.extent).or_insert_with(|| {
            self.list.push(Form::Transfer(transfer.extent));
            Kind(self.list.len() as u32 - 1)
        });
        Lookup::Known { kind, words: 2 }
    }

    fn has_allocation_for(&self, range: &Range<u64>) -> bool {
        self.allocations.iter().any(|whole| whole.start <= range.start && range.end <= whole.end)
    }

    /// Takes a request that the driver has just accepted, in the current context.
    pub fn learn(&mut self, request: &Request<'_>) -> Option<()> {
        match request {
            Request::Launch(launch) => self.learn_launch(launch),
            Request::Transfer(transfer) => {
                transfer.ranges()?.iter().try_for_each(|range| self.learn_allocation(range))
            }
        }
    }

    fn learn_launch(&mut self, launch: &Launch<'_>) -> Option<()> {
        let shape = launch.shape()?;
        let kernel = match self.kernels.get(&shape.function) {
            Some(known) => known.kernel.clone(),
            None => Arc::new(Kernel::describe(shape.function)?),
        };
        // Asked for each new form, since the program can set it. A GPU without clusters may refuse to say.
        let has_fixed_clusters =
            kernel.attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH).is_some_and(|width| width > 0)
                || self.kernels.get(&shape.function).is_some_and(|known| known.has_fixed_clusters);
        let known = KnownKernel { argument_bytes: kernel.argument_bytes(), has_fixed_clusters, kernel };
        self.launches.entry(known.validity(shape, launch)).or_insert_with(|| {
            self.list.push(Form::Launch(shape, known.kernel.clone()));
            Kind(self.list.len() as u32 - 1)
        });
        self.kernels.insert(shape.function, known);
        Some(())
    }

    fn learn_allocation(&mut self, range: &Range<u64>) -> Option<()> {
        let mut size = 0;
        // SAFETY: the pointers are to locals.
        let start = unsafe {
            let device = output(|device| (api().cuCtxGetDevice)(device))?;
            (memory_at(range.start) == Memory::Device(device)).then_some(())?;
            output(|start| (api().cuMemGetAddressRange_v2)(start, &mut size, range.start))?
        };
        if self.allocations.len() == MOST_ALLOCATIONS {
            self.allocations.remove(0);
        }
        let whole = start..start + size as u64;
        if !self.allocations.contains(&whole) {
            self.allocations.push(whole);
        }
        Some(())
    }

    /// Says whether any was known.
    pub fn forget_allocations(&mut self) -> bool {
        !std::mem::take(&mut self.allocations).is_empty()
    }

    /// Fills in the words of a request, whose form [`Self::look_up`] has found.
    pub fn write(form: &Form, request: &Request<'_>, words: &mut [u64]) {
        match (form, request) {
            (Form::Launch(_, kernel), Request::Launch(launch)) => {
                let ([x, y, z], (grid, arguments)) =
                    (launch.grid.map(u64::from), words.split_at_mut(GRID_WORDS));
                grid.copy_from_slice(&[x | y << 32, z]);
                // SAFETY: these are the kernel's parameters, and the lookup saw an argument for each.
                unsafe { launch.copy_arguments(&kernel.parameters, arguments) };
            }
            (_, Request::Transfer(transfer)) => words.copy_from_slice(&[transfer.to, transfer.from]),
            (Form::Transfer(_), Request::Launch(_)) => unreachable!("a launch has a launch's form"),
        }
    }
}

/// The grid among a launch's words.
pub fn grid_of(words: &[u64]) -> [u32; 3] {
    [words[0] as u32, (words[0] >> 32) as u32, words[1] as u32]
}
