//! Compares an optimised run with a plain one, and finds the step at which they first differ.

use std::fmt;

use graphlaunch_captured::changed;
use graphlaunch_ir::{Callee, Expr, Number, Op, Program, Repeat, Step};

use crate::buffer::Allocation;

use crate::{Error, Executable, Graph, Options, Result, Snapshot};

/// How often mode `plain` is repeated to see whether it agrees with itself.
const REPEATS: usize = 4;

/// The outcome of [`Graph::check`]. It prints as a short report.
#[derive(Clone, Debug)]
pub struct Check {
    verdict: Verdict,
    difference: Option<Difference>,
    warnings: Vec<String>,
    /// How two captures of one step differ, if they do.
    frozen: Option<String>,
    has_closures: bool,
}

/// Whether the optimised graph can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Every bit is the same.
    Same,
    /// A kernel gives different bits from run to run in any mode, as float atomics do.
    NotDeterministic,
    /// The optimised graph is wrong: a kernel breaks its effects, or graphlaunch has a bug.
    Different,
    /// Captured code queues different work each time that it is called, and a graph keeps only the first.
    Frozen,
}

/// The first place at which two runs differ.
#[derive(Clone, Debug)]
pub struct Difference {
    step: String,
    buffer: String,
    element: Vec<usize>,
    values: [Number; 2],
}

impl Check {
    /// The verdict.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Where the runs part, unless they are the same.
    pub fn difference(&self) -> Option<&Difference> {
        self.difference.as_ref()
    }

    /// The buffers that end with NaNs, and the simulator's warnings.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Difference {
    /// The step, with its file, line and pass.
    pub fn step(&self) -> &str {
        &self.step
    }

    /// The buffer's name.
    pub fn buffer(&self) -> &str {
        &self.buffer
    }

    /// The element's indices, slowest axis first.
    pub fn element(&self) -> &[usize] {
        &self.element
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.difference {
            None => write!(f, "the optimised graph gives the same bits as mode plain")?,
            Some(Difference { step, buffer, element, values: [plain, other] }) => {
                let meaning = match (self.verdict, &self.frozen) {
                    (Verdict::Frozen, Some(frozen)) => frozen,
                    _ if step.contains(": capture") => {
                        "the replay differs from calling the code. Some of its work may go to another stream, or depend on more than its scope"
                    }
                    (Verdict::Different, _) if self.has_closures => {
                        "the optimised graph differs from mode plain. The graph's own closures may keep state from run to run, or cancel a loop"
                    }
                    (Verdict::Different, _) => {
                        "the optimised graph differs from mode plain. If the kernels keep to their stated effects (the simulator checks) and no cubin keeps or compares addresses, this is a fault of graphlaunch"
                    }
                    _ => {
                        "this step is not deterministic in any mode, as with float atomics, so later steps cannot be compared"
                    }
                };
                write!(
                    f,
                    "{step}: {buffer}{element:?} is {plain} in one run and {other} in the other: {meaning}"
                )?;
            }
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}

impl Graph {
    /// Runs mode `plain`, with swaps that really move data, and the form that `options` give from the same state,
    /// and compares all buffers. It restores them afterwards, but knows only the buffers that the graph names.
    /// Each capture is also recorded twice, to find arguments that change between calls, which a graph would keep
    /// fixed. The graph's own closures are called as in any run.
    pub fn check(&self, options: &Options) -> Result<Check> {
        if self.lockstep.is_some() {
            return Err(Error::input(
                "a lockstep graph cannot be checked, since the other ranks would not follow; compare a run in mode plain",
            ));
        }
        let start = self.snapshot()?;
        let mut checker =
            Checker { graph: self, program: self.finished()?, options: options.clone().wait(true), start };
        let outcome = checker.check();
        let restored = checker.start.restore();
        outcome.and_then(|check| restored.map(|()| check))
    }
}

struct Checker<'a> {
    graph: &'a Graph,
    program: Program,
    options: Options,
    start: Snapshot,
}

impl Checker<'_> {
    fn compile(&self, steps: &[Step], options: &Options) -> Result<Executable> {
        let program = Program { main: steps.into(), ..self.program.clone() };
        Executable::new(&self.graph.device, program, self.graph.resources.clone(), options)
    }

    /// How two recordings of one capture differ, if any do.
    fn frozen(&self) -> Result<Option<String>> {
        let mut executable = self.compile(&self.program.main, &Options::reference())?;
        let mut record = || executable.executor.inspect_captures().map_err(Error::run);
        let (first, second) = (record()?, record()?);
        let found = first
            .iter()
            .zip(&second)
            .find_map(|(one, other)| Some((&one.label, changed(&one.graph, &other.graph)?)));
        Ok(found.map(|(step, change)| format!("{step}: {change}, and a graph would freeze the first. Declare what varies with `Uses::value`, or keep it in a buffer")))
    }

    fn run(&self, steps: &[Step], options: &Options) -> Result<Snapshot> {
        let mut executable = self.compile(steps, options)?;
        // Work that escaped a capture has run by now, and must not be mistaken for the work of a replay.
        self.start.restore()?;
        executable.run()?;
        self.graph.snapshot()
    }

    /// Where a plain run of `steps` differs from one of up to `tries` runs under `options`.
    fn differ(&self, steps: &[Step], options: &Options, tries: usize) -> Result<Option<Difference>> {
        let plain = self.run(steps, &Options::reference())?;
        (0..tries)
            .map(|_| Ok(first_difference(&plain, &self.run(steps, options)?)))
            .find_map(Result::transpose)
            .transpose()
    }

    fn check(&mut self) -> Result<Check> {
        let (all, plainly) = (self.program.main.to_vec(), Options::reference());
        let frozen = self.frozen()?;
        let plain = self.run(&all, &plainly)?;
        let mut check = Check {
            verdict: Verdict::Same,
            difference: None,
            warnings: not_numbers(&plain),
            frozen,
            has_closures: self.program.all_steps().any(|step| step.op.is_foreign()),
        };

        let is_event = |op: &Op| matches!(op, Op::Record(_) | Op::Wait(_));
        check.warnings.extend(self.program.all_steps().find(|step| step.op.unknown_effects().is_some() && !is_event(&step.op)).map(|step| {
            format!("the step at {} may touch memory that the graph does not name, which is neither compared nor restored. A plan's buffers are all named; in a program, give such memory to `keep_alive`", step.site)
        }));
        if let Some(difference) = first_difference(&plain, &self.run(&all, &self.options)?) {
            let (prefix, difference) = self.narrow(all, difference)?;
            let adds_floats = matches!(prefix.last().map(|step| &step.op), Some(Op::Launch(launch))
                if matches!(launch.callee, Callee::Kernel(kernel) if self.graph.resources.kernels[kernel].has_float_atomics()));
            let is_foreign =
                prefix.last().is_some_and(|step| step.op.is_foreign() || matches!(step.op, Op::Formula(_)));
            check.verdict = if check.frozen.is_some() {
                Verdict::Frozen
            } else if adds_floats || !is_foreign && self.differ(&prefix, &plainly, REPEATS)?.is_some() {
                Verdict::NotDeterministic
            } else {
                Verdict::Different
            };
            check.difference = Some(difference);
        } else {
            check.warnings.extend(check.frozen.clone());
        }
        check.warnings.extend(self.graph.device.take_warnings());
        Ok(check)
    }

    /// Bisects for the least count in `1..=most` at which the results of `steps_for` differ. `found` is the
    /// difference at `most`.
    fn bisect(&self, most: u64, found: &mut Difference, steps_for: impl Fn(u64) -> Vec<Step>) -> Result<u64> {
        let (mut same, mut different) = (0, most);
        while different - same > 1 {
            // Faults tend to show early, and short runs are cheap.
            let middle = same.midpoint(different).min(2 * same + 1);
            match self.differ(&steps_for(middle), &self.options, 3)? {
                Some(difference) => (different, *found) = (middle, difference),
                None => same = middle,
            }
        }
        Ok(different)
    }

    /// The shortest prefix of `suspects` whose results differ, as far as it can be cut, and the difference.
    fn narrow(&mut self, mut suspects: Vec<Step>, mut found: Difference) -> Result<(Vec<Step>, Difference)> {
        let (mut good, mut passes) = (Vec::new(), Vec::new());
        let parameters = self.program.initial_values();
        loop {
            let count = self.bisect(suspects.len() as u64, &mut found, |count| {
                [&good, &suspects[..count as usize]].concat()
            })?;
            good.extend(suspects.into_iter().take(count as usize));
            let culprit =
                good.pop().ok_or_else(|| Error::input("the buffers changed although the graph is empty"))?;
            let (before, inner) = match &culprit.op {
                Op::Call(body) => (None, self.program[*body].to_vec()),
                Op::Repeat(repeat) => {
                    let cut = |count: u64| Step {
                        op: Op::Repeat(Repeat { count: Expr::int(count), ..repeat.clone() }),
                        site: culprit.site.clone(),
                    };
                    let most =
                        repeat.count.eval_count(&|var| parameters.get(&var).copied()).unwrap_or(1).max(1);
                    let pass =
                        self.bisect(most, &mut found, |count| [&good[..], &[cut(count)]].concat())? - 1;
                    passes.insert(0, pass.to_string());
                    (Some(cut(pass)), self.program.substituted(repeat.body, repeat.index, &Expr::int(pass)))
                }
                _ => (None, Vec::new()),
            };
            let opened = [&good[..], before.as_slice(), &inner].concat();
            // A pass taken out of its loop is compiled differently, and may no longer show the fault.
            if let Some(difference) =
                if inner.is_empty() { None } else { self.differ(&opened, &self.options, REPEATS)? }
            {
                (suspects, found) = (inner, difference);
                good.extend(before);
                continue;
            }
            let pass = if passes.is_empty() {
                String::new()
            } else {
                format!(", on pass {}", passes.join(" of outer pass "))
            };
            found.step = format!("{}: {}{pass}", culprit.site, self.program.title(&culprit.op));
            good.push(culprit);
            return Ok((good, found));
        }
    }
}

/// The indices of element `position`, slowest axis first.
fn indices(buffer: &Allocation, mut position: usize) -> Vec<usize> {
    let mut indices = buffer.shape.clone();
    for index in indices.iter_mut().rev() {
        (*index, position) = (position % *index, position / *index);
    }
    indices
}

fn first_difference(one: &Snapshot, other: &Snapshot) -> Option<Difference> {
    one.contents.iter().zip(&other.contents).filter(|((_, one), (_, other))| one != other).find_map(
        |((buffer, one), (_, other))| {
            let size = buffer.ty.size();
            let position = one.iter().zip(other).position(|(one, other)| one != other)? / size;
            let values = [one, other].map(|bytes| Number::from_bytes(&bytes[position * size..], buffer.ty));
            Some(Difference {
                step: String::new(),
                buffer: buffer.name().to_string(),
                element: indices(buffer, position),
                values,
            })
        },
    )
}

fn not_numbers(state: &Snapshot) -> Vec<String> {
    let warn = |(buffer, bytes): &(std::sync::Arc<Allocation>, Vec<u8>)| {
        let values =
            bytes.chunks(buffer.ty.size()).map(|bytes| Number::from_bytes(bytes, buffer.ty).as_real());
        let mut positions =
            values.enumerate().filter(|(_, value)| value.is_nan()).map(|(position, _)| position);
        let first = indices(buffer, positions.next()?);
        Some(format!(
            "`{}` ends with NaN in {} of {} elements, the first at {first:?}",
            buffer.name(),
            positions.count() + 1,
            buffer.elements()
        ))
    };
    state.contents.iter().filter(|(buffer, _)| buffer.ty.is_float()).filter_map(warn).collect()
}
