//! How far from each of its pointers one launch of a kernel can reach.
//!
//! This is an interval analysis of one thread, which stands for all: its indices are ranges, and the arguments
//! that the launch fixes are numbers. A test such as `if (i < n)` narrows `i` on each side of the branch. An
//! index that a loop changes, or that comes from memory, has no bound.
//!
//! It relies on the kernel's [effects](crate::effects()) being known, so that no number loaded from memory is
//! used as an address.

mod span;
mod state;
mod step;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use self::span::Span;
use self::state::{State, Value};
use self::step::{Name, Stepper};
use crate::code::{Listing, names_in};
use crate::{Body, Function, ParamWord, Space, Statement, Variable};

/// The work allowed, in instructions and in registers copied. A kernel that needs more has no bounds.
const BUDGET: usize = 2_000_000;

/// What is fixed about a launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LaunchFacts {
    /// The blocks along each axis, unless they vary.
    pub grid: Option<[u32; 3]>,
    /// The threads of a block along each axis.
    pub block: [u32; 3],
    /// The words of the parameters that hold addresses of buffers.
    pub pointers: Vec<ParamWord>,
    /// The bytes of each parameter; `None` for one that varies or is part of an address.
    pub params: Vec<Vec<Option<u8>>>,
}

/// For each of the launch's pointers, the bytes that `kernel` may touch, counted from that pointer, or `None` if
/// there is no bound. The kernel's effects with these pointers must be known.
pub fn reach(kernel: &Function, facts: &LaunchFacts) -> Vec<Option<Range<i64>>> {
    let bounded = |span: Option<Span>| match span {
        None => Some(0..0),
        Some(span) => Some(i64::try_from(span.least).ok()?..i64::try_from(span.most + 1).ok()?),
    };
    match touched(kernel, facts) {
        Some(spans) => spans.into_iter().map(bounded).collect(),
        None => vec![None; facts.pointers.len()],
    }
}

/// The first and last byte touched through each pointer, if every access can be followed.
fn touched(kernel: &Function, facts: &LaunchFacts) -> Option<Vec<Option<Span>>> {
    let listing = Listing::of(kernel)?;
    let mut resolver =
        Resolver { kernel, declared: Vec::new(), registers: HashMap::new(), names: Vec::new() };
    resolver.resolve(kernel.body.as_ref()?);
    let (names, registers) = (resolver.names, resolver.registers.len());

    let mut touched = vec![None; facts.pointers.len()];
    let start = State { registers: vec![Value::Unset; registers], limits: Vec::new() };
    let (mut entries, mut pending, mut work) = (HashMap::from([(0, start)]), BTreeSet::from([0]), 0);
    while let Some(first) = pending.pop_first() {
        let mut current = Some(entries[&first].clone());
        let mut arrive = |state: State, from: usize, at: usize| {
            let changed = match entries.get_mut(&at) {
                Some(known) => known.merge(&state, at <= from),
                None => entries.insert(at, state).is_none(),
            };
            pending.extend(changed.then_some(at));
        };
        for (position, &instruction) in listing.instructions.iter().enumerate().skip(first) {
            let Some(mut state) = current.take() else { break };
            let is_jump = listing.jumps[position].is_some();
            work += if is_jump || position == first { registers + 1 } else { 1 };
            if work > BUDGET {
                return None;
            }
            if position > first && listing.is_target[position] {
                arrive(state, position - 1, position);
                break;
            }
            let mut stepper = Stepper { instruction, names: &names[position], facts, state: &mut state };
            let guard = stepper.guard();
            if !is_jump && !matches!(instruction.opcode.as_str(), "ret" | "exit" | "trap") {
                stepper.step(&mut touched)?;
                current = Some(state);
                continue;
            }
            let given = |state: State, is_taken| match guard {
                Some((predicate, outcome)) => state.given(predicate, outcome == is_taken),
                None => (is_taken || instruction.guard.is_some()).then_some(state),
            };
            if let Some(target) = listing.jumps[position] {
                given(state.clone(), true).into_iter().for_each(|state| arrive(state, position, target));
            }
            current = given(state, false);
        }
    }
    Some(touched)
}

/// Finds what the names in each instruction stand for.
struct Resolver<'a> {
    kernel: &'a Function,
    /// The variables in scope, innermost last.
    declared: Vec<&'a Variable>,
    /// The number of each register, by its declaration and its name.
    registers: HashMap<(*const Variable, &'a str), usize>,
    /// For each instruction in text order.
    names: Vec<Vec<(&'a str, Name)>>,
}

impl<'a> Resolver<'a> {
    fn resolve(&mut self, body: &'a Body) {
        let outer = self.declared.len();
        for statement in &body.statements {
            match statement {
                Statement::Variable(variable) => self.declared.push(variable),
                Statement::Scope(body) => self.resolve(body),
                Statement::Instruction(instruction) => {
                    let guard = instruction.guard.iter().map(|guard| guard.predicate.as_str());
                    let names = instruction.operands.iter().flat_map(names_in).chain(guard);
                    let names = names.map(|name| (name, self.meaning(name))).collect();
                    self.names.push(names);
                }
                Statement::Label(_) | Statement::Directive(_) => {}
            }
        }
        self.declared.truncate(outer);
    }

    fn meaning(&mut self, written: &'a str) -> Name {
        // Video instructions select parts of a register, as in `a.b0`.
        let name = written.split('.').next().unwrap_or(written);
        match self.declared.iter().rfind(|variable| variable.declares(name)) {
            Some(&variable) if variable.space == Space::Reg => {
                let next = self.registers.len();
                Name::Register(*self.registers.entry((variable, name)).or_insert(next))
            }
            Some(_) => Name::Variable,
            None if name.starts_with('%') || name == "WARP_SZ" => Name::Special,
            None => {
                let position = self.kernel.params.iter().position(|param| param.name == name);
                position.map_or(Name::Variable, Name::Parameter)
            }
        }
    }
}
