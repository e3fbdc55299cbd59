//! Runs the generator's results through the public API.

use graphlaunch::{Argument, Buffer, Device, Graph, Kernel, Mode, Options, Source, Untyped, Value, View};
use graphlaunch_fusion::{self as fusion, Action, Array, COMPILER_OPTIONS, Lowered, Step, single};
use graphlaunch_ir::{Expr, Number, ScalarType, Var};
use graphlaunch_model::DeviceProfile;

/// The type that the kernels take for `ty`.
fn stored_as(ty: ScalarType) -> ScalarType {
    if ty.is_float() && ty.size() == 2 { ScalarType::U16 } else { ty }
}

/// The kernels of `forms`, compiled together.
pub fn compile<'a>(device: &Device, forms: impl IntoIterator<Item = &'a Lowered>) -> graphlaunch::Module {
    let text: String =
        forms.into_iter().flat_map(|form| &form.kernels).map(|kernel| &*kernel.source).collect();
    let source =
        COMPILER_OPTIONS.iter().fold(Source::cuda("generated.cu", &text), |all, one| all.option(*one));
    device.load(source).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// An array's memory. One that is not aligned is a view into a longer buffer.
#[derive(Clone)]
pub struct Memory {
    whole: Buffer<Untyped>,
    view: View<Untyped>,
}

impl Memory {
    /// Without `contents` it is a temporary, so that the simulator objects if it is read unwritten.
    pub fn new(device: &Device, array: &Array, contents: Option<&[u8]>) -> Self {
        let skipped = usize::from(array.address_alignment < 16);
        let cells = array.cells() + skipped;
        let whole = match (contents, stored_as(array.ty)) {
            (None, ScalarType::F32) => device.temporary::<f32>(cells).unwrap().untyped(),
            (None, ScalarType::F64) => device.temporary::<f64>(cells).unwrap().untyped(),
            (None, ScalarType::I32) => device.temporary::<i32>(cells).unwrap().untyped(),
            (_, ty) => device.zeros_of(ty.name().parse().unwrap(), cells).unwrap(),
        };
        let view = whole.slice(skipped..).unwrap();
        if let Some(bytes) = contents {
            view.write_bytes(bytes).unwrap();
        }
        Self { whole, view }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.view.to_bytes().unwrap()
    }
}

/// A form with its kernels loaded and its scratch allocated.
pub struct Loaded {
    kernels: Vec<Kernel>,
    memory: Vec<Memory>,
}

impl Loaded {
    pub fn new(device: &Device, module: &graphlaunch::Module, form: &Lowered, memory: &[Memory]) -> Self {
        let kernels = form.kernels.iter().map(|kernel| module.kernel(&kernel.name).unwrap()).collect();
        let scratch = form.scratch.iter().map(|array| Memory::new(device, array, None));
        Self { kernels, memory: memory.iter().cloned().chain(scratch).collect() }
    }

    /// Records `actions`, with `pass` as the value of every variable.
    pub fn record(&self, graph: &mut Graph, actions: &[Action], pass: u64) -> graphlaunch::Result<()> {
        for action in actions {
            match action {
                Action::Swap(one, other) => {
                    graph.swap(&self.memory[one.0].whole, &self.memory[other.0].whole)?
                }
                Action::Copy { from, to } => {
                    graph.copy(&self.memory[from.0].view, &self.memory[to.0].view)?
                }
                Action::Launch(launch) => {
                    let argument = |argument: &fusion::Argument| match argument {
                        fusion::Argument::Array { id, .. } => Argument::from(&self.memory[id.0].view),
                        fusion::Argument::Number(value, ty) => number(value, *ty, pass).into(),
                    };
                    let arguments: Vec<Argument> = launch.arguments.iter().map(argument).collect();
                    let shape = self.kernels[launch.kernel].grid(launch.grid).block(launch.block);
                    // SAFETY: generated kernels stay inside their arrays, which the simulator checks.
                    unsafe { graph.launch(shape.shared(launch.shared as usize), arguments)? };
                }
            }
        }
        Ok(())
    }
}

fn number(value: &Expr, ty: ScalarType, pass: u64) -> Value {
    let bits = value.eval(&|_| Some(Number::Int(pass.into()))).unwrap().to_bits(ty).unwrap();
    match Number::from_bytes(&bits.to_le_bytes(), stored_as(ty)) {
        Number::Real(real) => real.into(),
        Number::Int(whole) => i64::try_from(whole).map_or((whole as u64).into(), Value::from),
    }
}

/// Steps on arrays that start with these bytes.
#[derive(Clone, Debug)]
pub struct Program {
    pub arrays: Vec<Array>,
    pub contents: Vec<Option<Vec<u8>>>,
    pub steps: Vec<Step>,
    pub index: Var,
}

impl Program {
    pub fn allocate(&self, device: &Device) -> Vec<Memory> {
        self.arrays
            .iter()
            .zip(&self.contents)
            .map(|(array, bytes)| Memory::new(device, array, bytes.as_deref()))
            .collect()
    }

    /// Each formula's form alone.
    pub fn singles(&self) -> Vec<Lowered> {
        let alone = |step: &Step| match step {
            Step::Formula(formula) => {
                Some(single(&self.arrays, formula, &DeviceProfile::simulator()).unwrap())
            }
            _ => None,
        };
        self.steps.iter().filter_map(alone).collect()
    }

    /// Records one pass, a step at a time. `singles` are the loaded [`Self::singles`].
    pub fn record_plain(
        &self,
        graph: &mut Graph,
        memory: &[Memory],
        singles: &[(Loaded, Lowered)],
        pass: u64,
    ) {
        let mut singles = singles.iter();
        for step in &self.steps {
            match step {
                Step::Formula(_) => {
                    singles.next().map(|(loaded, form)| loaded.record(graph, &form.actions, pass)).unwrap()
                }
                Step::Swap(one, other) => graph.swap(&memory[one.0].whole, &memory[other.0].whole),
                Step::Copy { from, to } => graph.copy(&memory[from.0].view, &memory[to.0].view),
                Step::Fill { value, to } => {
                    graph.fill(number(value, self.arrays[to.0].ty, pass), &memory[to.0].view)
                }
            }
            .unwrap();
        }
    }

    pub fn load_singles(
        &self,
        device: &Device,
        module: &graphlaunch::Module,
        memory: &[Memory],
    ) -> Vec<(Loaded, Lowered)> {
        self.singles().into_iter().map(|form| (Loaded::new(device, module, &form, memory), form)).collect()
    }

    /// The live arrays after `passes` passes, a step at a time.
    pub fn run_plain(&self, device: &Device, module: &graphlaunch::Module, passes: u64) -> Vec<Vec<u8>> {
        let (memory, mut graph) = (self.allocate(device), Graph::new(device));
        let singles = self.load_singles(device, module, &memory);
        (0..passes).for_each(|pass| self.record_plain(&mut graph, &memory, &singles, pass));
        self.finish(&graph, &memory)
    }

    /// The live arrays after `repetitions` of `form`, all but the last by way of its interior.
    pub fn run(
        &self,
        device: &Device,
        module: &graphlaunch::Module,
        form: &Lowered,
        repetitions: u64,
    ) -> Vec<Vec<u8>> {
        let (memory, mut graph) = (self.allocate(device), Graph::new(device));
        let loaded = Loaded::new(device, module, form, &memory);
        for repetition in 0..repetitions {
            let actions =
                form.interior.as_ref().filter(|_| repetition + 1 < repetitions).unwrap_or(&form.actions);
            loaded.record(&mut graph, actions, repetition * form.passes).unwrap();
        }
        self.finish(&graph, &memory)
    }

    fn finish(&self, graph: &Graph, memory: &[Memory]) -> Vec<Vec<u8>> {
        let outcome = graph.compile_with(&Options::new().mode(Mode::Plain)).and_then(|mut ready| ready.run());
        outcome.unwrap_or_else(|error| panic!("{error}\n{:?}\n{:?}", self.arrays, self.steps));
        let live = self.arrays.iter().zip(memory).filter(|(array, _)| array.live_after);
        live.map(|(array, memory)| with_one_nan(memory.bytes(), array.ty)).collect()
    }
}

/// The same cells, with all NaNs made alike.
pub fn with_one_nan(mut bytes: Vec<u8>, ty: ScalarType) -> Vec<u8> {
    if ty.is_float() {
        let cells = bytes.chunks_mut(ty.size());
        cells.filter(|cell| Number::from_bytes(cell, ty).as_real().is_nan()).for_each(|cell| cell.fill(0xff));
    }
    bytes
}
