//! One function: its scopes, registers, frame and labels.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ptx::{Body, Function, Space, Statement, Variable};

use super::{Linker, Result, lay_out};
use crate::exec::MAX_LOCAL_BYTES;
use crate::program::{Action, Guard, Op, Pc, Routine, Special};
use crate::registers::Register;

/// Holds the local address of the function's frame.
pub const FRAME: Register = Register { row: 0, wide: false };
/// The carry flag.
pub const CARRY: Register = Register { row: 1, wide: false };
/// Takes what is written to `_`.
pub const SINK: Register = Register { row: 2, wide: true };
const RESERVED_ROWS: u32 = 4;

/// What a name stands for.
#[derive(Clone)]
pub enum Binding<'m> {
    Register(Register),
    /// Bytes of the frame: a local variable, or a parameter of a call.
    Frame(Range<usize>),
    /// Bytes of the kernel's parameters.
    Parameter(Range<usize>),
    /// A variable or function at a fixed address.
    Address(u64),
    /// An index into the decoder's labels.
    Label(usize),
    /// The labels of a `.branchtargets`.
    Targets(&'m [String]),
}

#[derive(Default)]
struct Scope<'m> {
    names: HashMap<&'m str, Binding<'m>>,
    /// Runs such as `%r<90>`. A member gets a row when it is first used.
    runs: Vec<&'m Variable>,
}

/// Decodes one function.
pub struct Decoder<'l, 'm> {
    pub linker: &'l mut Linker<'m>,
    pub is_kernel: bool,
    scopes: Vec<Scope<'m>>,
    /// Until the function ends, branches hold indices into this.
    labels: Vec<Pc>,
    rows: u32,
    frame_end: usize,
    frame_bytes: usize,
    /// Where the instruction being decoded was written.
    place: Arc<str>,
}

pub fn decode<'m>(
    linker: &mut Linker<'m>,
    function: &'m Function,
    kernel_parameters: &[Range<usize>],
) -> Result<()> {
    let entry = linker.program.ops.len();
    let mut decoder = Decoder {
        linker,
        is_kernel: function.is_entry,
        scopes: vec![Scope::default()],
        labels: Vec::new(),
        rows: RESERVED_ROWS,
        frame_end: 0,
        frame_bytes: 0,
        place: format!("PTX line {}", function.line).into(),
    };
    let mut routine = Routine { entry, ..Routine::default() };
    if function.is_entry {
        for (variable, range) in function.params.iter().zip(kernel_parameters) {
            decoder.bind(&variable.name, Binding::Parameter(range.clone()));
        }
    } else {
        decoder.emit(None, Action::Special(FRAME, Special::Frame));
        routine.results = decoder.formal_parameters(&function.returns)?;
        routine.parameters = decoder.formal_parameters(&function.params)?;
    }
    if let Some(body) = &function.body {
        decoder.body(body)?;
    }
    decoder.emit(None, if function.is_entry { Action::Exit } else { Action::Return });

    let program = &mut decoder.linker.program;
    for op in &mut program.ops[entry..] {
        match &mut op.action {
            Action::Branch(target) => *target = decoder.labels[*target],
            Action::BranchTable { targets, .. } => targets.iter_mut().for_each(|t| *t = decoder.labels[*t]),
            _ => {}
        }
    }
    let frame_bytes = decoder.frame_bytes.next_multiple_of(16);
    program.routines.push(Routine { rows: decoder.rows as usize, frame_bytes, ..routine });
    Ok(())
}

impl<'m> Decoder<'_, 'm> {
    fn formal_parameters(&mut self, variables: &'m [Variable]) -> Result<Vec<Range<usize>>> {
        let place = |variable: &'m Variable| match variable.space {
            Space::Param => self.frame_variable(variable),
            _ => {
                Err(format!("at PTX line {}, the simulator lacks parameters passed in `.reg`", variable.line))
            }
        };
        variables.iter().map(place).collect()
    }

    fn frame_variable(&mut self, variable: &'m Variable) -> Result<Range<usize>> {
        let range = lay_out(std::slice::from_ref(variable), &mut self.frame_end, MAX_LOCAL_BYTES)?.remove(0);
        self.frame_bytes = self.frame_bytes.max(self.frame_end);
        self.bind(&variable.name, Binding::Frame(range.clone()));
        Ok(range)
    }

    fn body(&mut self, body: &'m Body) -> Result<()> {
        let frame_end = self.frame_end;
        self.scopes.push(Scope::default());
        // A label can be used before it stands.
        let mut next_label = self.labels.len();
        for (index, statement) in body.statements.iter().enumerate() {
            if let Statement::Label(label) = statement {
                let number = self.new_label();
                let binding = match body.statements.get(index + 1) {
                    Some(Statement::Directive(list)) if list.name == "branchtargets" => {
                        Binding::Targets(&list.arguments)
                    }
                    _ => Binding::Label(number),
                };
                self.bind(&label.name, binding);
            }
        }
        for statement in &body.statements {
            match statement {
                Statement::Variable(variable) => self.declare(variable)?,
                Statement::Label(_) => {
                    self.place_label(next_label);
                    next_label += 1;
                }
                Statement::Scope(inner) => self.body(inner)?,
                Statement::Directive(_) => {}
                Statement::Instruction(instruction) => {
                    // The compiler gives line 0 to code that it moved; the last real line is nearer.
                    if instruction
                        .source
                        .as_ref()
                        .is_none_or(|s| s.point.line != 0 || !s.inlined_at.is_empty())
                    {
                        self.place = self.linker.place(instruction);
                    }
                    self.instruction(instruction).map_err(|cause| {
                        format!("`{}` at {}: {cause}", instruction.mnemonic(), self.place)
                    })?;
                }
            }
        }
        self.scopes.pop();
        self.frame_end = frame_end;
        Ok(())
    }

    fn declare(&mut self, variable: &'m Variable) -> Result<()> {
        match variable.space {
            Space::Reg if variable.count.is_some() => self.innermost().runs.push(variable),
            Space::Reg => {
                let register = self.new_register(variable.size > 4);
                self.bind(&variable.name, Binding::Register(register));
            }
            Space::Local | Space::Param => _ = self.frame_variable(variable)?,
            Space::Shared => {
                let address = self.linker.shared(variable)?;
                self.bind(&variable.name, Binding::Address(address));
            }
            Space::Const | Space::Global | Space::Tex => {
                return Err(format!(
                    "at PTX line {}, move `{}` out of its function",
                    variable.line, variable.name
                ));
            }
        }
        Ok(())
    }

    fn innermost(&mut self) -> &mut Scope<'m> {
        self.scopes.last_mut().expect("the scope of the parameters is never left")
    }

    fn bind(&mut self, name: &'m str, binding: Binding<'m>) {
        self.innermost().names.insert(name, binding);
    }

    /// What `name` means here, if anything declares it.
    pub fn lookup(&mut self, name: &'m str) -> Result<Option<Binding<'m>>> {
        for depth in (0..self.scopes.len()).rev() {
            let scope = &self.scopes[depth];
            if let Some(binding) = scope.names.get(name) {
                return Ok(Some(binding.clone()));
            }
            if let Some(run) = scope.runs.iter().find(|run| run.declares(name)) {
                let binding = Binding::Register(self.new_register(run.size > 4));
                self.scopes[depth].names.insert(name, binding.clone());
                return Ok(Some(binding));
            }
        }
        let linker = &mut *self.linker;
        if let Some(address) = linker.symbols.address(name).or(linker.shared_addresses.get(name).copied()) {
            return Ok(Some(Binding::Address(address)));
        }
        let shared = linker.module.variable(name).filter(|variable| variable.space == Space::Shared);
        let Some(variable) = shared else { return Ok(None) };
        let address = linker.shared(variable)?;
        linker.shared_addresses.insert(name, address);
        Ok(Some(Binding::Address(address)))
    }

    pub fn new_register(&mut self, wide: bool) -> Register {
        let row = self.rows;
        self.rows += 1 + u32::from(wide);
        Register { row, wide }
    }

    pub fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    pub fn place_label(&mut self, label: usize) {
        self.labels[label] = self.linker.program.ops.len();
        self.emit(None, Action::Label);
    }

    pub fn emit(&mut self, guard: Option<Guard>, action: Action) {
        self.linker.program.ops.push(Op { guard, action });
        self.linker.program.places.push(self.place.clone());
    }
}
