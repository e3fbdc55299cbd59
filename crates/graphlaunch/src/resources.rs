//! The buffers and kernels behind a program's tables, which a graph keeps alive.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use graphlaunch_captured::LoadedCaptures;
use graphlaunch_ir::{
    Borrowed, BorrowedId, BufferId, EntityRef, HostCodeId, Kernel, KernelId, Number, PrimaryMap, Program,
    Renumbering, Var,
};
use graphlaunch_model::DeviceProfile;
use graphlaunch_runtime::Attachments;
use graphlaunch_runtime::backend::Function;

use crate::Source;
use crate::buffer::Allocation;
use crate::code::KernelCode;

/// The tiling that a loop was saved with.
#[derive(PartialEq)]
pub(crate) struct ChosenTiling {
    pub name: String,
    /// Whether it won a timing, rather than being the model's choice.
    pub timed: bool,
}

/// The generated kernels that came in one archive. `executable/stored.rs` finds a formula's kernel among them.
pub(crate) struct StoredKernels {
    /// The device that they were generated for, and the parameters' values then.
    pub profile: DeviceProfile,
    pub values: BTreeMap<Var, Number>,
    /// The tilings that were chosen.
    pub tilings: Vec<ChosenTiling>,
    /// Each module with the names of its kernels.
    pub modules: Vec<(Source, HashSet<String>)>,
}

/// What an archive needs to know of one of these steps, besides its operands.
#[derive(Clone)]
pub(crate) enum OutputStep {
    Print { label: String },
    Save { texts: Vec<String>, shape: Option<Vec<usize>>, file_axes: Option<Vec<usize>> },
}

/// What the ids in a program stand for.
#[derive(Clone, Default)]
pub(crate) struct Resources {
    pub buffers: PrimaryMap<BufferId, Arc<Allocation>>,
    pub kernels: PrimaryMap<KernelId, Arc<KernelCode>>,
    pub attachments: Attachments,
    pub has_formulas: bool,
    /// The generated kernels of the archives that steps came from.
    pub stored: Vec<Arc<StoredKernels>>,
    /// The captured code and memory of those archives, so that their steps can be saved again.
    pub loaded: Vec<Arc<LoadedCaptures>>,
    /// The breaks that print or save, which unlike other host code can be saved.
    pub outputs: HashMap<HostCodeId, OutputStep>,
    /// The position of each buffer and kernel in its table, by its address on the host.
    positions: HashMap<usize, usize>,
}

/// The id of the thing at `address`, which `add` enters in its table if it is new.
fn intern<Id: EntityRef>(
    positions: &mut HashMap<usize, usize>,
    address: *const (),
    add: impl FnOnce() -> Id,
) -> Id {
    Id::new(*positions.entry(address as usize).or_insert_with(|| add().index()))
}

impl Resources {
    pub fn find(&self, allocation: &Arc<Allocation>) -> Option<BufferId> {
        self.positions.get(&(Arc::as_ptr(allocation) as usize)).copied().map(BufferId::new)
    }

    pub fn buffer(&mut self, program: &mut Program, allocation: &Arc<Allocation>) -> BufferId {
        intern(&mut self.positions, Arc::as_ptr(allocation).cast(), || {
            self.buffers.push(allocation.clone());
            program.buffers.push(allocation.describe())
        })
    }

    pub fn kernel(&mut self, program: &mut Program, code: &Arc<KernelCode>) -> KernelId {
        intern(&mut self.positions, Arc::as_ptr(code).cast(), || {
            self.kernels.push(code.clone());
            program.kernels.push(Kernel {
                name: code.name.clone(),
                twin: code.twin.clone(),
                writes_whole: false,
            })
        })
    }

    pub fn borrowed(
        &mut self,
        program: &mut Program,
        kernel: &Borrowed,
        function: &Arc<dyn Function>,
    ) -> BorrowedId {
        intern(&mut self.positions, Arc::as_ptr(function).cast(), || {
            self.attachments.borrowed.push(function.clone());
            program.borrowed.push(kernel.clone())
        })
    }

    pub fn add_loaded(&mut self, loaded: &Arc<LoadedCaptures>) {
        if !self.loaded.iter().any(|known| Arc::ptr_eq(known, loaded)) {
            self.loaded.push(loaded.clone());
        }
    }

    /// Takes in the resources `other` of the program `theirs`, and says where they went.
    pub fn import(&mut self, program: &mut Program, theirs: &Program, other: &Self) -> Renumbering {
        let borrowed = theirs.borrowed.values().zip(other.attachments.borrowed.values());
        let renumbering = Renumbering {
            buffers: other.buffers.values().map(|buffer| self.buffer(program, buffer)).collect(),
            kernels: other.kernels.values().map(|kernel| self.kernel(program, kernel)).collect(),
            borrowed: borrowed.map(|(kernel, function)| self.borrowed(program, kernel, function)).collect(),
            captures: self.attachments.captures.len(),
            host_code: self.attachments.host_code.len(),
            events: self.attachments.events.len(),
        };
        self.attachments.captures.extend(other.attachments.captures.values().cloned());
        self.attachments.host_code.extend(other.attachments.host_code.values().cloned());
        self.attachments.events.extend(other.attachments.events.values().cloned());
        let moved = |id: &HostCodeId| HostCodeId::new(id.index() + renumbering.host_code);
        self.outputs.extend(other.outputs.iter().map(|(id, output)| (moved(id), output.clone())));
        self.has_formulas |= other.has_formulas;
        self.stored.extend_from_slice(&other.stored);
        other.loaded.iter().for_each(|loaded| self.add_loaded(loaded));
        renumbering
    }
}
