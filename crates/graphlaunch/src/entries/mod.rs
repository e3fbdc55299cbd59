//! Calls of an archive's entries. `graphlaunch_archive::entries` decides which graph a call runs.

mod call;
mod steps;

use std::collections::HashMap;

use graphlaunch_ir::Site;

use self::call::Input;
pub(crate) use self::call::Source;
pub use self::call::{Call, Outputs};
use self::steps::Steps;
use crate::archive::Loader;
use crate::loaded::Named;
use crate::{Archive, Device, Error, Executable, Graph, LoadedPlan, Mode, Options, Result};

/// An archive's entries on a device, over one copy of the weights and the state that they share.
///
/// ```
/// use graphlaunch::{Archive, Call, Device, Formula, Graph, SaveOptions};
///
/// # fn main() -> graphlaunch::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("double.glaunch");
/// let device = Device::auto()?;
/// let (x, y) = (device.zeros::<i32>(1)?, device.zeros::<i32>(1)?);
/// let mut graph = Graph::new(&device);
/// // SAFETY: the formula uses only its names.
/// unsafe { graph.map(Formula::new("2 * x").with("x", &x), &y)? };
/// graph.save_with(&path, &SaveOptions::new().input("x", &x).output("y", &y))?;
///
/// // SAFETY: this program has just written the archive.
/// let mut entries = unsafe { Archive::open(&path)?.load_entries(&device)? };
/// let call = Call::new("main").input("x", 1, &[3]).steps(100).feed("y", "x").until("y", 24).collect("y");
/// assert_eq!(entries.call(&call)?.buffer("y")?.typed::<i32>()?.to_vec()?, [6, 12, 24]);
/// # Ok(())
/// # }
/// ```
pub struct Entries {
    loader: Loader,
    pub(crate) options: Options,
    /// The variants that have been used, by their positions in the file.
    ready: HashMap<usize, Ready>,
    /// The outputs of the last step of the last call.
    latest: Vec<Named>,
    /// Whether a reset has failed half-way.
    is_half_reset: bool,
}

struct Ready {
    plan: LoadedPlan,
    /// One compiled loop for each way of wiring the steps that has been asked for.
    loops: Vec<Steps>,
}

/// A call with the graph that it runs.
struct Chosen<'a> {
    variant: usize,
    /// With those that the call before feeds.
    inputs: Vec<Input<'a>>,
    warnings: Vec<String>,
}

impl Archive {
    /// Makes and fills the memory that the entries share. An entry's code is loaded when it is first called. An
    /// archive without entries has one, called `main`. The file stays open.
    ///
    /// # Safety
    /// As for [`Self::load`].
    pub unsafe fn load_entries(&self, device: &Device) -> Result<Entries> {
        self.entries_for(device, None)
    }

    /// The same, for a caller that knows its `first` call: that code is loaded while the weights are.
    pub(crate) fn entries_for(&self, device: &Device, first: Option<&Call<'_>>) -> Result<Entries> {
        let load = || {
            if let Some(name) = self.inputs.keys().next() {
                return Err(Error::input(format!(
                    "an entry takes its inputs from a call, so give `{name}` there"
                )));
            }
            let first = first.map(|call| choose(self, call, &[])).transpose()?;
            Loader::new(self, device, first.and_then(|first| self.manifest.variants().nth(first.variant)))
        };
        let loader = load().map_err(|error| error.within(&self.name))?;
        Ok(Entries {
            loader,
            options: Options::new(),
            ready: HashMap::new(),
            latest: Vec::new(),
            is_half_reset: false,
        })
    }
}

fn choose<'a>(archive: &Archive, call: &Call<'a>, latest: &[Named]) -> Result<Chosen<'a>> {
    let mut call = call.clone();
    for (output, input) in call.wiring.feeds.clone() {
        let fed = latest.iter().find(|named| named.name == output);
        if let Some(fed) = fed.filter(|_| call.inputs.iter().all(|given| given.name != input)) {
            call = call.input_view(&input, &fed.buffer);
        }
    }
    for input in &mut call.inputs {
        if let Source::File(path) = input.source {
            input.shape = archive.shape_in(&call.entry, &input.name, path)?;
        }
    }
    let given: Vec<_> = call.inputs.iter().map(|input| (&*input.name, input.shape.as_deref())).collect();
    let variant = archive.manifest.choose(&call.entry, &given).map_err(Error::input)?;
    let warnings = variant.reshaped(&given).into_iter().chain(variant.left_out(&given));
    let warnings = warnings.map(|warning| format!("`{}`: {warning}", call.entry)).collect();
    Ok(Chosen { variant: variant.position, warnings, inputs: call.inputs })
}

impl Entries {
    /// The entries' names, in the file's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.loader.archive.manifest.entry_names()
    }

    /// Runs the graph that was saved for the shapes of the call's inputs, and waits for it. If there is none, the
    /// error lists the shapes that there are.
    pub fn call(&mut self, call: &Call<'_>) -> Result<Outputs> {
        self.call_with(call, |executable| executable.run().map(drop))
    }

    /// Makes the state as it was after loading. Weights that `export_many` saved are not read again.
    #[track_caller]
    pub fn reset(&mut self) -> Result<()> {
        self.latest.clear();
        let reset = self.loader.reset();
        self.is_half_reset = reset.is_err();
        reset.map_err(|error| {
            error.within(format_args!("{}, which is read again for a reset", self.loader.archive.name))
        })
    }

    /// The graph that `call` would run, with its buffers.
    pub(crate) fn plan_of(&mut self, call: &Call<'_>) -> Result<&LoadedPlan> {
        let variant = self.prepare(call)?.variant;
        Ok(&self.ready[&variant].plan)
    }

    /// Chooses the graph, and loads it if this is its first use.
    fn prepare<'a>(&mut self, call: &Call<'a>) -> Result<Chosen<'a>> {
        let archive = &self.loader.archive;
        if self.is_half_reset {
            return Err(Error::input(format!(
                "{}: its state is undefined, since a reset has failed",
                archive.name
            )));
        }
        let chosen = choose(archive, call, &self.latest).map_err(|error| error.within(&archive.name))?;
        if !self.ready.contains_key(&chosen.variant) {
            let manifest = archive.manifest.clone();
            let variant = manifest.variants().nth(chosen.variant).expect("it was chosen among these");
            let plan = self.loader.plan(variant).map_err(|error| error.within(&self.loader.archive.name))?;
            self.ready.insert(chosen.variant, Ready { plan, loops: Vec::new() });
        }
        Ok(chosen)
    }

    /// As [`Self::call`], for a front that has its own way to `run` an executable.
    pub(crate) fn call_with<E: From<Error>>(
        &mut self,
        call: &Call<'_>,
        run: impl FnOnce(&mut Executable) -> Result<(), E>,
    ) -> Result<Outputs, E> {
        let Chosen { variant, inputs, mut warnings } = self.prepare(call)?;
        let blame =
            |error: Error| error.within(format_args!("{}: `{}`", self.loader.archive.name, call.entry));
        let Ready { plan, loops } = self.ready.get_mut(&variant).expect("it has been prepared");
        let steps = Steps::among(loops, plan, call, &self.options).map_err(blame)?;
        warnings.extend(write_inputs(plan, &inputs).map_err(blame)?);
        self.latest.clear();
        run(&mut steps.executable)?;
        self.latest = plan.results().cloned().collect();
        let (arrays, steps) = steps.results(&self.latest, call.steps)?;
        Ok(Outputs { arrays, steps, warnings })
    }
}

/// Gives what was skipped or rounded in files.
fn write_inputs(plan: &LoadedPlan, inputs: &[Input<'_>]) -> Result<Vec<String>> {
    let (mut copies, mut has_copies, mut notes) = (Graph::new(plan.graph().device()), false, Vec::new());
    for Input { name, source, .. } in inputs {
        let named = plan.lasting(name)?;
        let (to, own) = (&named.buffer.part, named.buffer.element_type());
        let check = |given| match given == own {
            true => Ok(()),
            false => Err(Error::input(format!("the input `{name}` is {own}, but was given as {given}"))),
        };
        match source {
            Source::Host(ty, bytes) => check(*ty).and_then(|()| to.write(bytes))?,
            Source::Device(from) => {
                check(crate::ElementType::of(from.allocation.ty))?;
                // A buffer that is both an input and an output feeds itself.
                if from.address()? != to.address()? {
                    copies.copy_at(Site::new(format!("the input `{name}`"), 0), from, to)?;
                    has_copies = true;
                }
            }
            Source::File(path) => notes.extend(named.fill_from(path)?),
            Source::Nothing => {}
        }
    }
    if has_copies {
        copies.compile_with(&Options::new().mode(Mode::Plain))?.run()?;
    }
    Ok(notes)
}

impl std::fmt::Debug for Entries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Entries").field(&self.names().collect::<Vec<_>>()).finish()
    }
}
