//! Changing an executable between runs.

use std::sync::Arc;

use graphlaunch_ir::{BufferId, Number, Op, Program, Site, Step};

use super::Executable;
use crate::buffer::Allocation;
use crate::resources::Resources;
use crate::{Buffer, Error, Graph, Result, Value, View};
use graphlaunch_names::suggest;

/// The most replaced bindings that are kept alive for queued runs. Beyond it, those runs are waited for.
const MAX_RETIRED: usize = 64;

fn describe_memory(allocation: &Allocation, elements: u64) -> String {
    format!("{}[{elements}] in {} memory", allocation.ty, format!("{:?}", allocation.storage).to_lowercase())
}

impl Executable {
    /// Changes a [parameter](Graph::parameter) for later runs. Only the nodes that use it are patched.
    ///
    /// Whether the value suits its steps is checked as the next run starts, since it may depend on others.
    #[track_caller]
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        // The caller's line is looked up only for an error, since that is slow in Python.
        match self.try_set(name, value.into()) {
            Ok(()) => Ok(()),
            Err(error) => Err(error.at(&Site::caller())),
        }
    }

    fn try_set(&mut self, name: &str, value: Value) -> Result<()> {
        let refuse = |cause: String| Error::input(cause);
        let given =
            value.0.constant().ok_or_else(|| refuse(format!("`{name}` must be set to a plain number")))?;
        let parameters = &self.recorded.parameters;
        let named = || parameters.iter().filter(|parameter| &*parameter.name == name);
        if named().next().is_none() {
            return Err(refuse(format!(
                "the graph has no parameter `{name}`; {}",
                suggest(name, parameters.iter().map(|known| &*known.name))
            )));
        }
        let is_integer = named().any(|parameter| matches!(parameter.value, Number::Int(_)));
        let whole = if is_integer { given.as_whole() } else { None };
        if is_integer && whole.is_none() {
            return Err(refuse(format!(
                "`{name}` is an integer, so it cannot be {given}; only one that was recorded as a real number can"
            )));
        }
        for parameter in named() {
            let value = match (parameter.value, whole) {
                (Number::Int(_), Some(whole)) => Number::Int(whole),
                _ => Number::Real(given.as_real()),
            };
            self.executor.set_parameter(&self.recorded, parameter.var, value);
        }
        Ok(())
    }

    /// Makes later runs use `memory` wherever the graph was recorded with `buffer`.
    ///
    /// Only the nodes that use it are patched, unless it overlaps another of the graph's buffers or is
    /// aligned differently: then the graph is compiled again.
    ///
    /// # Safety
    /// The safety conditions of every step must also hold with `memory`, given its contents and its overlap
    /// with the other arguments.
    #[track_caller]
    pub unsafe fn rebind<T>(&mut self, buffer: &Buffer<T>, memory: &View<T>) -> Result<()> {
        match self.try_rebind(buffer, memory) {
            Ok(()) => Ok(()),
            Err(error) => Err(error.within("rebind").at(&Site::caller())),
        }
    }

    fn try_rebind<T>(&mut self, buffer: &Buffer<T>, memory: &View<T>) -> Result<()> {
        let (old, new) = (&buffer.part.allocation, &memory.part.allocation);
        self.device.check_owns(&new.device, format_args!("`{}`", new.name()))?;
        let id = self
            .resources
            .find(old)
            .ok_or_else(|| Error::input(format!("the graph was not recorded with `{}`", old.name())))?;
        let address = memory.part.address()?;
        if (old.ty, old.storage, Some(old.elements() as u64))
            != (new.ty, new.storage, memory.part.len.count())
            || buffer.is_temporary()
        {
            return Err(Error::input(format!(
                "`{}` does not have the type, the length and the kind of memory of `{}`: it is {}, not {}",
                new.name(),
                old.name(),
                describe_memory(new, memory.part.len.count().unwrap_or_default()),
                describe_memory(old, old.elements() as u64),
            )));
        }
        if self.stands_alone(id, self.recorded[id].address) && self.stands_alone(id, address) {
            // SAFETY: the memory is kept below, and neither it nor the old overlaps any other buffer.
            unsafe { self.executor.rebind(id, address) };
            self.recorded.buffers[id].address = address;
        } else if address != self.recorded[id].address {
            let mut recorded = self.recorded.clone();
            recorded.buffers[id].address = address;
            recorded
                .parameters
                .iter_mut()
                .for_each(|parameter| parameter.value = self.executor.parameters()[&parameter.var]);
            self.replace(recorded, self.resources.clone(), true)?;
        }
        self.retired.extend(self.bound.insert(id, new.clone()));
        if self.retired.len() > MAX_RETIRED { self.release_retired() } else { Ok(()) }
    }

    /// Whether buffer `id` at `address` is aligned like an allocation, and overlaps no other.
    fn stands_alone(&self, id: BufferId, address: u64) -> bool {
        let range = address..address + self.recorded[id].bytes() as u64;
        let mut others =
            self.recorded.buffers.iter().filter(|(other, _)| *other != id).map(|(_, other)| other.range());
        address.is_multiple_of(256)
            && others.all(|other| other.end <= range.start || range.end <= other.start)
    }

    pub(super) fn release_retired(&mut self) -> Result<()> {
        self.executor.wait().map_err(Error::run)?;
        self.executor.forget_old_addresses();
        self.retired.clear();
        Ok(())
    }

    /// Replaces the whole graph by `graph`, once the queued runs are done.
    ///
    /// CUDA graphs with the same structure are updated in place, which is quicker than building them. Any other
    /// is rebuilt, and the [report](Self::report) says why. If `graph` does not compile, nothing changes.
    #[track_caller]
    pub fn update(&mut self, graph: &Graph) -> Result<()> {
        let site = Site::caller();
        self.device.check_owns(&graph.device, "the new graph").map_err(|error| error.at(&site))?;
        if graph.lockstep != self.options.lockstep {
            return Err(Error::input(format!("{site}: update: both graphs must be marked lockstep alike")));
        }
        self.replace(graph.finished()?, graph.resources.clone(), false)
    }

    /// Takes the closures of another graph, if the two differ in nothing else and this one has only run as
    /// plain launches. Captured code for a new shape then needs no compiling.
    pub(crate) fn take_code_of(&mut self, recorded: &Program, resources: &mut Resources) -> bool {
        let is_same_capture = |(own, other): (&Step, &Step)| match (&own.op, &other.op) {
            (Op::Capture(own_id, own_uses), Op::Capture(id, uses)) => {
                (own_id, own_uses, &own.site) == (id, uses, &other.site)
            }
            _ => false,
        };
        let (own, buffers) = (&self.recorded, &self.resources.buffers);
        let is_alike = self.bound.is_empty()
            && own.parameters.is_empty()
            && recorded.parameters.is_empty()
            && own.main.len() == recorded.main.len()
            && own.main.iter().zip(recorded.main.iter()).all(is_same_capture)
            && buffers.values().map(Arc::as_ptr).eq(resources.buffers.values().map(Arc::as_ptr));
        let taken = is_alike && self.executor.replace_captured_code(&resources.attachments);
        if taken {
            std::mem::swap(&mut self.resources, resources);
        }
        taken
    }

    fn replace(&mut self, recorded: Program, resources: Resources, keeps_bindings: bool) -> Result<()> {
        let mut next = Self::plain(&self.device, recorded, resources, &self.options, self.pool.clone())?;
        next.use_graphs(false)?;
        self.release_retired()?;
        next.executor.succeed(&mut self.executor).map_err(Error::run)?;
        if keeps_bindings {
            next.bound = std::mem::take(&mut self.bound);
        }
        *self = next;
        Ok(())
    }
}
