//! Grows the values of a program until they are stable, recording what is accessed on the way.
//!
//! Values only grow, so an access or a failure that is seen early is still true at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use super::flow::{Access, Flow, Node, Program};
use super::value::{Binary, Origin, Reason, Term, Unary, Value};
use super::{Effects, Use, format};
use crate::Module;
use crate::code::blame;

const UNTRACED: Reason = "it uses an address that does not come from a buffer argument or a variable, such \
                          as a pointer loaded from memory";
const ESCAPES: Reason = "it stores an address, or something computed from one";

/// The work allowed, in terms combined: it keeps the time linear in the size of any kernel.
const BASE_BUDGET: usize = 2_000_000;
const BUDGET_PER_FLOW: usize = 200;

struct Solver<'a> {
    program: Program<'a>,
    /// For each node, the flows that take it as input.
    users: Vec<Vec<usize>>,
    /// For each private memory, the flows that have loaded from it since it last changed.
    readers: Vec<Vec<usize>>,
    stale: BTreeSet<usize>,
    current: usize,
    /// See [`Value::binary`].
    pointers_known: bool,
    work: usize,
    buffers: Vec<Use>,
    /// By position in [`Program::variables`].
    variables: BTreeMap<usize, Use>,
    prints: bool,
}

pub fn solve(module: &Module, program: Program, buffers: usize) -> Result<Effects, String> {
    let mut users = vec![Vec::new(); program.nodes.len()];
    for (index, (flow, _)) in program.flows.iter().enumerate() {
        flow.inputs().iter().for_each(|input| users[input.0].push(index));
    }
    let mut solver = Solver {
        users,
        readers: vec![Vec::new(); program.memories.len()],
        program,
        stale: BTreeSet::new(),
        current: 0,
        pointers_known: false,
        work: 0,
        buffers: vec![Use::default(); buffers],
        variables: BTreeMap::new(),
        prints: false,
    };
    solver.run().map_err(|reason| blame(module, solver.program.flows[solver.current].1, reason))?;
    let (mut variables, mut inner_variable) = (BTreeMap::<_, Use>::new(), None);
    for (&position, &used) in &solver.variables {
        let variable = solver.program.variables[position];
        if module.variables.as_ptr_range().contains(&std::ptr::from_ref(variable)) {
            variables.entry(variable.name.clone()).or_default().include(used);
        } else if used.writes {
            inner_variable = Some(variable.name.clone());
        }
    }
    let measured = solver.program.nodes.iter().flat_map(Value::terms).filter_map(|term| match term {
        Term::Difference(Origin::Buffer(pointer)) => Some(Some(pointer)),
        Term::Difference(_) => Some(None),
        _ => None,
    });
    Ok(Effects {
        measured: measured.collect::<BTreeSet<_>>().into_iter().collect(),
        pointers: solver.buffers,
        variables: variables.into_iter().collect(),
        inner_variable,
        prints: solver.prints,
        unknown: None,
    })
}

impl Solver<'_> {
    fn run(&mut self) -> Result<(), Reason> {
        self.settle()?;
        // What is still empty is undefined. Left so, it would hide whatever it is combined with.
        for value in self.program.nodes.iter_mut().filter(|value| value.is_empty()) {
            *value = Term::Null.into();
        }
        self.settle()?;
        self.pointers_known = true;
        self.settle()
    }

    /// Sweeps in program order, since most values are defined before they are used.
    fn settle(&mut self) -> Result<(), Reason> {
        let flows = self.program.flows.len();
        self.stale = (0..flows).collect();
        self.current = 0;
        while let Some(&next) = self.stale.range(self.current..).next().or(self.stale.first()) {
            self.stale.remove(&next);
            self.current = next;
            let flow = self.program.flows[next].0;
            let [a, b] = flow.inputs().map(|node| self.program.nodes[node.0].terms().len());
            let pairwise = matches!(flow, Flow::Binary { .. } | Flow::Compare { .. } | Flow::Store { .. });
            self.work += 1 + if pairwise { a * b } else { a };
            if self.work > BASE_BUDGET + BUDGET_PER_FLOW * flows {
                return Err("its addresses take too many paths to follow");
            }
            self.apply(flow)?;
        }
        Ok(())
    }

    fn value(&self, node: Node) -> &Value {
        &self.program.nodes[node.0]
    }

    fn apply(&mut self, flow: Flow) -> Result<(), Reason> {
        let (to, value) = match flow {
            Flow::Unary { operation, to, from } => (to, self.value(from).unary(operation)?),
            Flow::Binary { operation, to, left, right } => {
                (to, self.value(left).binary(operation, self.value(right), self.pointers_known)?)
            }
            Flow::Load { to, from } => {
                (to, self.load(&self.value(from.address).clone(), from.size, from.shared)?)
            }
            Flow::Compare { left, right, ordered } => {
                return self.value(left).compare(self.value(right), ordered);
            }
            Flow::Store { to, from } => return self.store(to, &self.value(from).clone()),
            Flow::Print { format, arguments } => return self.print(format, arguments),
        };
        if self.program.nodes[to.0].include(&value) {
            self.stale.extend(&self.users[to.0]);
        }
        Ok(())
    }

    /// The places that an address may be, each recorded as used in this way.
    fn reach(
        &mut self,
        address: &Value,
        shared: bool,
        used: Use,
    ) -> Result<Vec<(Origin, Option<i64>)>, Reason> {
        if shared {
            let indexed_by_address = "it indexes shared memory by the address of a buffer";
            return if address.moves() { Err(indexed_by_address) } else { Ok(vec![(Origin::Shared, None)]) };
        }
        let mut places = Vec::new();
        for term in address.terms().filter(|&term| term != Term::Null) {
            let Term::Pointer(origin, offset) = term else { return Err(UNTRACED) };
            match origin {
                Origin::Buffer(buffer) => self.buffers[buffer].include(used),
                Origin::Variable(variable) => self.variables.entry(variable).or_default().include(used),
                Origin::Private(_) | Origin::Shared => {}
            }
            places.push((origin, offset));
        }
        if places.is_empty() && self.pointers_known { Err(UNTRACED) } else { Ok(places) }
    }

    /// The size of an access to private memory, if it can be followed.
    fn private_size(&self, memory: usize, offset: Option<i64>, size: Option<u64>) -> Result<u64, Reason> {
        let size = size.ok_or("it uses local memory in a way that cannot be followed")?;
        // Only at the end: a pointer in a loop takes exact offsets before it is widened to any.
        let outside = offset.is_some_and(|offset| !self.program.memories[memory].contains(offset, size));
        if outside && self.pointers_known {
            return Err("it may reach outside a parameter or local variable");
        }
        Ok(size)
    }

    fn load(&mut self, address: &Value, size: Option<u64>, shared: bool) -> Result<Value, Reason> {
        let mut loaded = Value::default();
        for (origin, offset) in self.reach(address, shared, Use::READ)? {
            if let Origin::Private(index) = origin {
                let size = self.private_size(index, offset, size)?;
                let memory = &self.program.memories[index];
                let value = memory.load(offset, size)?;
                self.work += value.terms().len() + if offset.is_none() { memory.cell_count() } else { 0 };
                self.readers[index].push(self.current);
                loaded.include(&value);
            } else {
                loaded.include(
                    &if size.is_some_and(|size| size < 8) { Term::Offset } else { Term::Integer }.into(),
                );
            }
        }
        Ok(loaded)
    }

    fn store(&mut self, to: Access, value: &Value) -> Result<(), Reason> {
        for (origin, offset) in self.reach(&self.value(to.address).clone(), to.shared, Use::WRITE)? {
            if let Origin::Private(index) = origin {
                let size = self.private_size(index, offset, to.size)?;
                if self.program.memories[index].store(offset, size, &value.unary(Unary::Truncate(size))?) {
                    self.stale.extend(take(&mut self.readers[index]));
                }
            } else if !value.may_escape() {
                return Err(ESCAPES);
            }
        }
        Ok(())
    }

    fn print(&mut self, format: Node, arguments: Node) -> Result<(), Reason> {
        self.prints = true;
        for place in self.reach(&self.value(format).clone(), false, Use::READ)? {
            let text = match place {
                (Origin::Variable(variable), Some(0)) => format::literal(self.program.variables[variable]),
                _ => None,
            };
            let text = text.ok_or("it prints with a format that is not a string literal")?;
            for argument in format::arguments(&text).ok_or("it prints with an unknown conversion")? {
                let offset = Term::Constant(argument.offset).into();
                let address = self.value(arguments).binary(Binary::Add, &offset, self.pointers_known)?;
                let value = self.load(&address, Some(argument.size), false)?;
                let printed = if argument.is_string {
                    let characters = value.binary(Binary::Add, &Term::Offset.into(), self.pointers_known)?;
                    self.load(&characters, Some(1), false)?
                } else {
                    value
                };
                if !printed.may_escape() {
                    return Err("it prints an address, or something computed from one");
                }
            }
        }
        Ok(())
    }
}
