//! The buffers and kernels behind a program's tables, which a graph keeps alive.

use std::any::Any;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use graphlaunch_ir::{BufferId, KernelId, Number, Program, Var};
use graphlaunch_model::DeviceProfile;
use graphlaunch_runtime::Attachment;

use crate::Source;
use crate::buffer::Allocation;
use crate::code::KernelCode;

/// The generated kernels that came in one archive. `executable/stored.rs` finds a formula's kernel among them.
pub(crate) struct Stored {
    /// The device that they were generated for, and the parameters' values then.
    pub profile: DeviceProfile,
    pub values: BTreeMap<Var, Number>,
    /// The tilings that were chosen, each with whether it won a timing.
    pub tilings: Vec<(String, bool)>,
    /// Each module with the names of its kernels.
    pub modules: Vec<(Source, HashSet<String>)>,
}

/// Each list is in the order of the program's table.
#[derive(Clone, Default)]
pub(crate) struct Resources {
    pub buffers: Vec<Arc<Allocation>>,
    pub kernels: Vec<Arc<KernelCode>>,
    pub attachments: Vec<Attachment>,
    pub formulas: Vec<Arc<graphlaunch_compiler::Formula>>,
    /// The generated kernels of the archives that steps came from.
    pub stored: Vec<Arc<Stored>>,
    /// What some attachments were made from, by their positions, so that they can be saved.
    pub origins: HashMap<usize, Arc<dyn Any + Send + Sync>>,
    /// The position of each buffer and kernel, by its address on the host.
    positions: HashMap<usize, u32>,
}

impl Resources {
    pub fn find(&self, allocation: &Arc<Allocation>) -> Option<BufferId> {
        self.positions.get(&(Arc::as_ptr(allocation) as usize)).copied().map(BufferId)
    }

    pub fn origin<T: Any>(&self, attachment: usize) -> Option<&T> {
        self.origins.get(&attachment)?.downcast_ref()
    }

    pub fn buffer(&mut self, program: &mut Program, allocation: &Arc<Allocation>) -> BufferId {
        BufferId(*self.positions.entry(Arc::as_ptr(allocation) as usize).or_insert_with(|| {
            self.buffers.push(allocation.clone());
            program.add_buffer(allocation.describe()).0
        }))
    }

    pub fn kernel(&mut self, program: &mut Program, code: &Arc<KernelCode>) -> KernelId {
        KernelId(*self.positions.entry(Arc::as_ptr(code) as usize).or_insert_with(|| {
            self.kernels.push(code.clone());
            program
                .add_kernel(graphlaunch_ir::Kernel {
                    name: code.name.clone(),
                    twin: code.twin.clone(),
                    writes_whole: false,
                })
                .0
        }))
    }
}
