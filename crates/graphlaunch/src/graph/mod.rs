//! Recording a graph.

mod bodies;
mod control;
mod foreign;
mod formulas;
mod surroundings;

use std::sync::Arc;

use graphlaunch_ir::{
    self as ir, BlockId, Callee, Expr, Op, Parameter, Pointer, Program, Site, Slice, Step, Var,
};

pub use self::bodies::{Body, OpenBody};
pub use self::control::Flag;
pub(crate) use self::control::Test;
pub use self::formulas::{Edge, Formula, Reduction};
use crate::buffer::Part;
use crate::packing::{Packed, pack};
use crate::resources::{OutputStep, Resources};
use crate::{Argument, Arguments, Buffer, Device, Error, Launch, Result, Value, Variable, View};

/// A sequence of steps, which behave as if they ran in recorded order. Recording runs nothing.
///
/// A graph keeps alive every buffer and kernel that it is given. A step that is refused is not
/// recorded, and the graph stays usable.
#[derive(Clone)]
pub struct Graph {
    pub(crate) device: Device,
    /// The program's tables. `main` stays empty until the graph is compiled.
    pub(crate) program: Program,
    pub(crate) resources: Resources,
    /// The top-level steps, then those of each body that is being recorded.
    steps: Vec<Step>,
    open_bodies: usize,
    pub(crate) lockstep: Option<u64>,
}

impl Graph {
    /// An empty graph for `device`.
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            program: Program::default(),
            resources: Resources::default(),
            steps: Vec::new(),
            open_bodies: 0,
            lockstep: None,
        }
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Launches a kernel. The arguments are checked against its signature.
    ///
    /// # Safety
    /// The kernel must stay inside the buffers that it is given, or is given views of. Any other memory that it
    /// reaches, through a raw or a stored pointer, must be alive whenever the graph runs; see
    /// [`Self::keep_alive`]. The simulator checks all this.
    #[track_caller]
    pub unsafe fn launch(&mut self, launch: Launch, arguments: impl Arguments) -> Result<()> {
        self.launch_at(Site::caller(), &launch, &arguments.into_arguments())
    }

    /// Copies `from` to `to`, which have one length and do not overlap.
    #[track_caller]
    pub fn copy<T>(&mut self, from: &View<T>, to: &View<T>) -> Result<()> {
        self.copy_at(Site::caller(), &from.part, &to.part)
    }

    /// Sets every element of `to`.
    #[track_caller]
    pub fn fill<T>(&mut self, value: impl Into<Value>, to: &View<T>) -> Result<()> {
        self.fill_at(Site::caller(), value.into().0, &to.part)
    }

    /// Exchanges the contents of two buffers of one shape. In a loop this normally moves no data.
    #[track_caller]
    pub fn swap<T>(&mut self, one: &Buffer<T>, other: &Buffer<T>) -> Result<()> {
        self.swap_at(Site::caller(), &one.part, &other.part)
    }

    /// Repeats the steps that `body` records. It is called once, with the pass number from 0.
    ///
    /// A count that is a [parameter](Self::parameter) can change between runs.
    #[track_caller]
    pub fn repeat(
        &mut self,
        count: impl Into<Value>,
        body: impl FnOnce(&mut Self, Variable) -> Result<()>,
    ) -> Result<()> {
        self.repeat_at(Site::caller(), count.into().0, None, body)
    }

    /// Runs the steps that `other` has now, as a nested graph. Its parameters become this graph's too.
    #[track_caller]
    pub fn call(&mut self, other: &Self) -> Result<()> {
        let site = Site::caller();
        self.device.check_owns(&other.device, "the nested graph").map_err(|error| error.at(&site))?;
        let theirs = other.finished().map_err(|error| error.at(&site))?;
        let renumbering = self.resources.import(&mut self.program, &theirs, &other.resources);
        let body = self.program.import(&theirs, &renumbering);
        self.lockstep = self.lockstep.or(other.lockstep);
        self.push(site, Op::Call(body))
    }

    /// A named number that [`Executable::set`](crate::Executable::set) can change between runs, without
    /// compiling again.
    /// It stays an integer, or a real number, as `initial` is.
    #[track_caller]
    pub fn parameter(&mut self, name: &str, initial: impl Into<Value>) -> Result<Variable> {
        let site = Site::caller();
        let refuse = |cause: &str| Error::input(format!("{site}: the parameter `{name}` {cause}"));
        let value = initial.into().0.constant().ok_or_else(|| refuse("must start as a plain number"))?;
        if self.program.parameters.iter().any(|parameter| &*parameter.name == name) {
            return Err(refuse("exists already"));
        }
        let var = Var::fresh();
        self.program.parameters.push(Parameter { var, name: name.into(), value });
        Ok(Variable(var))
    }

    /// Keeps alive, and counts as part of the graph's state, a buffer that no step names: one that
    /// kernels reach through a raw or a stored pointer.
    #[track_caller]
    pub fn keep_alive<T>(&mut self, buffer: &View<T>) -> Result<()> {
        let site = Site::caller();
        self.slice(&buffer.part).map(drop).map_err(|error| error.at(&site))
    }

    /// Marks the graph as one that several processes must capture and launch alike, as NCCL needs.
    ///
    /// Each loop then runs as graphs of `batch` passes and a plain remainder. Nothing is timed, tried
    /// out, evicted or retried, and the graph cannot be checked or cached.
    pub fn lockstep(&mut self, batch: u64) {
        self.lockstep = Some(batch);
    }
}

/// The same steps, for fronts that know better than the call stack where they were written.
impl Graph {
    pub(crate) fn launch_at(&mut self, site: Site, launch: &Launch, arguments: &[Argument]) -> Result<()> {
        self.packed_launch_at(site, launch, |program| pack(&launch.kernel.code, arguments, program))
    }

    pub(crate) fn packed_launch_at(
        &mut self,
        site: Site,
        launch: &Launch,
        pack: impl FnOnce(&Program) -> Result<Packed, String>,
    ) -> Result<()> {
        let op = self
            .launch_op(launch, pack)
            .map_err(|error| error.within(format_args!("{site}: launch {}", launch.kernel.name())))?;
        self.push(site, op)
    }

    fn launch_op(
        &mut self,
        launch: &Launch,
        pack: impl FnOnce(&Program) -> Result<Packed, String>,
    ) -> Result<Op> {
        let code = &launch.kernel.code;
        self.device.check_owns(&code.module.device, "the kernel")?;
        let (grid, block, shared) = launch.checked(self.device.profile())?;
        let Packed { bytes, pointers: parts, words, scalars } = pack(&self.program).map_err(Error::input)?;
        let effects = launch.kernel.effects(&words)?;
        let pointer = |((offset, part), access): (&(usize, Part), &ir::Access)| {
            Ok(Pointer { offset: *offset, to: self.slice(part)?.into(), access: *access })
        };
        let pointers = parts.iter().zip(&effects.pointers).map(pointer).collect::<Result<Vec<_>>>()?;
        let variables = effects
            .variables
            .iter()
            .map(|(variable, access)| Ok((self.slice(&Part::whole(variable.clone()))?, *access)));
        let mut recorded = ir::Launch {
            sees_addresses: effects.sees_addresses(&pointers),
            is_stated: launch.kernel.declared.is_some(),
            also_touches: variables.collect::<Result<_>>()?,
            callee: Callee::Kernel(self.resources.kernel(&mut self.program, code)),
            block,
            shared,
            bytes,
            pointers,
            scalars,
            guard: None,
            attributes: ir::Attributes::new(
                launch.cooperative,
                launch.checked_cluster(self.device.profile(), &grid)?,
            ),
            grid,
            window: None,
            prints: effects.prints,
            unknown: effects.unknown.clone(),
        };
        if !recorded.is_stated && recorded.unknown.is_none() {
            let surroundings = self.surroundings(code, &recorded, &parts, words)?;
            recorded.also_touches.extend(surroundings);
        }
        Ok(Op::Launch(Arc::new(recorded)))
    }

    pub(crate) fn copy_at(&mut self, site: Site, from: &Part, to: &Part) -> Result<()> {
        let [from, to] = self.operands(&site, "copy", [from, to])?;
        self.push(site, Op::Copy { from, to })
    }

    pub(crate) fn fill_at(&mut self, site: Site, value: Expr, to: &Part) -> Result<()> {
        let [to] = self.operands(&site, "fill", [to])?;
        self.push(site, Op::Fill { value, to })
    }

    pub(crate) fn swap_at(&mut self, site: Site, one: &Part, other: &Part) -> Result<()> {
        let [first, second] = self.operands(&site, "swap", [one, other])?;
        if (one.allocation.ty, &one.shape) != (other.allocation.ty, &other.shape) {
            let describe = |part: &Part| {
                format!(
                    "`{}` is {}{:?}",
                    part.allocation.name(),
                    part.allocation.ty,
                    part.shape.as_deref().unwrap_or_default()
                )
            };
            return Err(Error::input(format!(
                "{site}: swap: {} but {}; a swap needs one type and shape",
                describe(one),
                describe(other)
            )));
        }
        self.push(site, Op::Swap(first.buffer, second.buffer))
    }

    /// Says what the `host` step that was recorded last does, so that it can be saved.
    pub(crate) fn mark_as_output(&mut self, output: OutputStep) {
        let last = self.resources.attachments.host_code.last().map(|(id, _)| id);
        self.resources.outputs.extend(last.map(|id| (id, output)));
    }

    /// Records what `body` records as a nested graph.
    pub(crate) fn nest_at(&mut self, site: Site, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let body = self.body(&site, body)?;
        self.push(site, Op::Call(body))
    }

    fn body(&mut self, site: &Site, record: impl FnOnce(&mut Self) -> Result<()>) -> Result<BlockId> {
        let open = self.open_body(site.clone())?;
        let recorded = record(self);
        let steps = self.close_body(open)?;
        recorded.map(|()| self.add_body(steps))
    }

    pub(crate) fn slice(&mut self, part: &Part) -> Result<Slice> {
        self.device.check_owns(&part.allocation.device, format_args!("`{}`", part.allocation.name()))?;
        Ok(Slice {
            buffer: self.resources.buffer(&mut self.program, &part.allocation),
            start: part.start.clone(),
            len: part.len.clone(),
        })
    }

    fn operands<const N: usize>(&mut self, site: &Site, verb: &str, parts: [&Part; N]) -> Result<[Slice; N]> {
        let slices = parts.into_iter().map(|part| self.slice(part)).collect::<Result<Vec<_>>>();
        let slices = slices.map_err(|error| error.within(format_args!("{site}: {verb}")))?;
        Ok(std::array::from_fn(|position| slices[position].clone()))
    }

    pub(crate) fn push(&mut self, site: Site, op: Op) -> Result<()> {
        let step = Step { op, site };
        let checked = self
            .program
            .check_operands(&step.op)
            .and_then(|()| graphlaunch_compiler::check_constant(&self.program, &step.op));
        checked.map_err(|cause| Error::step(ir::StepError::new(&self.program, &step, cause)))?;
        self.steps.push(step);
        Ok(())
    }

    /// The program as recorded so far, with its buffers' present names.
    pub(crate) fn finished(&self) -> Result<Program> {
        if self.open_bodies > 0 {
            return Err(Error::input(
                "the graph is in the middle of recording a body, or a panic left it there",
            ));
        }
        let buffers = self.resources.buffers.values().map(|buffer| buffer.describe()).collect();
        Ok(Program { buffers, main: self.steps.as_slice().into(), ..self.program.clone() })
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.finished() {
            Ok(program) => std::fmt::Display::fmt(&program, f),
            Err(error) => std::fmt::Display::fmt(&error, f),
        }
    }
}
