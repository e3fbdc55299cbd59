//! An entry's graph in a loop that needs no host: it feeds outputs back, collects them, and tests one.
//!
//! The step's number is a counter on the device, since the host would have to patch a loop's index into each batch.

use std::collections::BTreeSet;

use graphlaunch_arrays::Layout;
use graphlaunch_compiler::{number_bits, step_kernels};
use graphlaunch_ir::{Number, Storage};

use super::Call;
use crate::loaded::Named;
use crate::{Buffer, Error, Executable, Graph, LoadedPlan, Options, Result, Source, Untyped};

/// The loop's count, under a name that no plan's constant can have.
const COUNT: &str = "the call's steps";
/// The most compiled loops that are kept for one graph.
const MOST_KEPT: usize = 8;

/// What happens between a call's steps.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Wiring {
    /// Each output with the input that it becomes.
    pub feeds: Vec<(String, String)>,
    /// The value is None if it was not a plain number.
    pub until: Option<(String, Option<Number>)>,
    pub collected: BTreeSet<String>,
}

pub(super) struct Steps {
    pub executable: Executable,
    wiring: Wiring,
    /// The most steps that it can make. One means that it is the graph alone.
    capacity: u64,
    /// Each collected output, with room for that many steps.
    collected: Vec<Named>,
    /// The steps made, if a test can end them.
    made: Option<Buffer<u64>>,
}

impl Steps {
    /// The one of `loops` that suits `call`, which is compiled and added if there is none, set to the call's count.
    pub fn among<'a>(
        loops: &'a mut Vec<Self>,
        plan: &LoadedPlan,
        call: &Call<'_>,
        options: &Options,
    ) -> Result<&'a mut Self> {
        if call.steps == 0 {
            return Err(Error::input("a call makes at least one step"));
        }
        let is_alone = call.steps == 1 && call.wiring == Wiring::default();
        let suits = |known: &Self| {
            known.wiring == call.wiring && known.is_alone() == is_alone && known.capacity >= call.steps
        };
        let position = match loops.iter().position(suits) {
            Some(position) => position,
            None => {
                loops.retain(|known| known.is_alone() || known.wiring != call.wiring);
                loops.drain(..loops.len().saturating_sub(MOST_KEPT - 1));
                loops.push(if is_alone {
                    Self::alone(plan, options)
                } else {
                    Self::looping(plan, call, options)
                }?);
                loops.len() - 1
            }
        };
        let steps = &mut loops[position];
        if !is_alone {
            steps.executable.set(COUNT, call.steps)?;
        }
        Ok(steps)
    }

    fn is_alone(&self) -> bool {
        self.capacity == 1 && self.wiring == Wiring::default()
    }

    fn alone(plan: &LoadedPlan, options: &Options) -> Result<Self> {
        let executable = plan.graph().compile_with(options)?;
        Ok(Self { executable, wiring: Wiring::default(), capacity: 1, collected: Vec::new(), made: None })
    }

    fn looping(plan: &LoadedPlan, call: &Call<'_>, options: &Options) -> Result<Self> {
        let (device, Wiring { feeds, until, collected }) = (plan.graph().device(), &call.wiring);
        let is_fed_twice = |input: &&String| feeds.iter().filter(|(_, other)| other == *input).count() > 1;
        let twice = feeds.iter().map(|(_, input)| input).find(is_fed_twice);
        let feeds =
            feeds.iter().map(|(output, input)| feed(plan, output, input)).collect::<Result<Vec<_>>>()?;
        if let Some(input) = twice {
            return Err(Error::input(format!("the input `{input}` is fed twice")));
        }
        let until = until.as_ref().map(|(output, value)| test(plan, output, *value)).transpose()?;
        let sources = collected.iter().map(|output| plan.result(output)).collect::<Result<Vec<_>>>()?;
        let collected =
            sources.iter().map(|source| room_for(source, call.steps)).collect::<Result<Vec<_>>>()?;
        let counts = until.is_some() || !collected.is_empty();
        let code = counts
            .then(|| device.load(Source::ptx("steps.ptx", step_kernels::ptx(device.profile()))))
            .transpose()?;
        let (made, ends) =
            (device.zeros::<u64>(1)?.named("steps made"), device.zeros::<u32>(1)?.named("until"));

        let mut graph = Graph::new(device);
        let count = graph.parameter(COUNT, call.steps)?;
        graph.fill(0, &made)?;
        let body = |graph: &mut Graph, _| {
            graph.call(plan.graph())?;
            if let Some(code) = &code {
                for (from, to) in sources.iter().map(|source| &source.buffer).zip(&collected) {
                    let append = step_kernels::append(
                        from.address()?,
                        (from.len() * from.element_type().size()) as u64,
                    );
                    let launch =
                        code.kernel(&append.symbol)?.grid(append.blocks).block(step_kernels::THREADS);
                    // SAFETY: the counter stays below the steps that `to` has room for.
                    unsafe { graph.launch(launch, (from, &to.buffer, &made, append.words)) }?;
                }
                let untested = (made.untyped(), 0, 0);
                let (tested, bits, mask) = until.as_ref().unwrap_or(&untested);
                let advance = code.kernel(&step_kernels::advance(tested.element_type().size()))?;
                let launch = advance.grid(1).block(step_kernels::THREADS);
                // SAFETY: it reads the elements of `tested`, and writes one of each other buffer.
                unsafe { graph.launch(launch, (tested, tested.len() as u64, *bits, *mask, &made, &ends)) }?;
            }
            feeds.iter().flatten().try_for_each(|(from, to)| graph.copy(from, to))
        };
        match until {
            Some(_) => graph.repeat_until(count, &ends, 1, body),
            None => graph.repeat(count, body),
        }?;
        let capacity = if collected.is_empty() { u64::MAX } else { call.steps };
        let (executable, made) = (graph.compile_with(options)?, until.map(|_| made));
        Ok(Self { executable, wiring: call.wiring.clone(), capacity, collected, made })
    }

    /// The call's outputs and the number of its steps, after a run that left `last` and was `asked` for so many.
    pub fn results(&self, last: &[Named], asked: u64) -> Result<(Vec<Named>, u64)> {
        let made = self.made.as_ref().map_or(Ok(asked), |made| made.to_vec().map(|made| made[0]))?;
        let result = |last: &Named| match self.collected.iter().find(|all| all.name == last.name) {
            Some(Named { name, buffer, .. }) => {
                let layout = last.layout.stacked(made as usize);
                let buffer =
                    Buffer::over(buffer.part.allocation.alias(name, 0, layout.ty, layout.shape.clone()));
                Named::new(name.clone(), buffer, layout)
            }
            None => last.clone(),
        };
        Ok((last.iter().map(result).collect(), made))
    }
}

/// The copy that feeds `output` to `input`, unless they are the same memory.
fn feed(plan: &LoadedPlan, output: &str, input: &str) -> Result<Option<(Buffer<Untyped>, Buffer<Untyped>)>> {
    let (from, to) = (&plan.result(output)?.buffer, &plan.argument(input)?.buffer);
    if (from.element_type(), from.len()) != (to.element_type(), to.len()) {
        let [from, to] = [from, to].map(|side| format!("{}{:?}", side.element_type(), side.shape()));
        return Err(Error::input(format!(
            "the output `{output}` is {from}, so it cannot feed the input `{input}`, which is {to}"
        )));
    }
    Ok((from.address()? != to.address()?).then(|| (from.clone(), to.clone())))
}

/// The buffer to test, the bits of `value`, and which bits to compare.
fn test(plan: &LoadedPlan, output: &str, value: Option<Number>) -> Result<(Buffer<Untyped>, u64, u64)> {
    let Named { buffer, layout: Layout { ty, .. }, .. } = plan.result(output)?;
    let refuse = |cause: &str| Error::input(format!("the steps cannot stop on `{output}`: {cause}"));
    let value = value
        .filter(|value| !value.as_real().is_nan())
        .ok_or_else(|| refuse("the value must be a plain number"))?;
    // The two zeros of a real type differ in their signs.
    let ignored = 64 - 8 * ty.size() + usize::from(ty.is_float() && value.as_real() == 0.0);
    let mask = u64::MAX >> ignored;
    Ok((buffer.clone(), number_bits(value, *ty).map_err(|cause| refuse(&cause))? & mask, mask))
}

fn room_for(Named { name, buffer, layout, .. }: &Named, steps: u64) -> Result<Named> {
    let layout = layout.stacked(steps as usize);
    let all = buffer.device().allocate(name, layout.ty, layout.shape.clone(), Storage::Device);
    let all = all.map_err(|error| error.within(format_args!("`{name}` of {steps} steps")))?;
    Ok(Named::new(name.clone(), all, layout))
}
