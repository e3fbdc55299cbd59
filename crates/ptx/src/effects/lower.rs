//! Walks a kernel and its callees, resolving names and joining arguments to parameters.

use std::collections::{HashMap, VecDeque};

use super::ParamWord;
use super::flow::{Access, Flow, Node, Program};
use super::scope::{Binding, Scope};
use super::value::{Binary, Origin, Term, Unary};
use crate::code::{Call, blame, definitions};
use crate::{Body, Function, Instruction, Module, Operand, Space, Statement, Variable};

/// Each call gets its own copy of the callee, which nested calls could multiply without end.
const MAX_CALLEE_STATEMENTS: usize = 1_000_000;
const MAX_CALL_DEPTH: usize = 100;
/// Twice what any GPU accepts.
const MAX_PARAMETER_BYTES: u64 = 1 << 16;

/// A result whose error is a reason that still lacks its place.
pub type Lowered<T = ()> = Result<T, String>;

/// One call of a function, waiting to be lowered.
struct Activation<'a> {
    function: &'a Function,
    parameters: Scope<'a>,
    callers: Vec<&'a str>,
}

/// What lasts from one function to the next.
struct Kernel<'a> {
    module: &'a Module,
    functions: HashMap<&'a str, &'a Function>,
    globals: Scope<'a>,
    program: Program<'a>,
    pending: VecDeque<Activation<'a>>,
    callee_statements: usize,
    /// The function being lowered, after its callers.
    call_stack: Vec<&'a str>,
    scopes: Vec<Scope<'a>>,
    /// The carry flag of extended-precision arithmetic.
    carry: Node,
}

pub fn lower<'a>(module: &'a Module, entry: &str, pointers: &[ParamWord]) -> Result<Program<'a>, String> {
    let functions = definitions(module);
    let Some(&function) = functions.get(entry).filter(|f| f.is_entry) else {
        return Err(format!("the module defines no kernel `{entry}`"));
    };
    if module.address_size != 64 {
        return Err("its module does not have 64-bit addresses".into());
    }
    let mut program = Program::default();
    let parameters = kernel_parameters(&mut program, function, pointers)?;
    let mut globals = Scope::default();
    for variable in module.variables.iter().filter(|v| v.space != Space::Reg) {
        // A variable of a kind that cannot be followed stays unbound, and so fails where it is used.
        if let Ok(binding) = allocate(&mut program, variable) {
            globals.bind(&variable.name, binding);
        }
    }
    let mut kernel = Kernel {
        module,
        functions,
        globals,
        carry: program.empty_node(),
        program,
        pending: VecDeque::from([Activation { function, parameters, callers: Vec::new() }]),
        callee_statements: 0,
        call_stack: Vec::new(),
        scopes: Vec::new(),
    };
    while let Some(Activation { function, parameters, callers }) = kernel.pending.pop_front() {
        kernel.call_stack = callers;
        kernel.call_stack.push(&function.name);
        kernel.scopes = vec![parameters];
        function.body.iter().try_for_each(|body| kernel.body(body))?;
    }
    Ok(kernel.program)
}

fn kernel_parameters<'a>(
    program: &mut Program<'a>,
    kernel: &'a Function,
    pointers: &[ParamWord],
) -> Result<Scope<'a>, String> {
    if kernel.params.iter().fold(0, |sum, p| p.size.saturating_add(sum)) > MAX_PARAMETER_BYTES {
        return Err("its parameters are too large".into());
    }
    let mut buffers = vec![Vec::new(); kernel.params.len()];
    for (buffer, &ParamWord { param, offset }) in pointers.iter().enumerate() {
        let offset = offset as u64;
        if kernel.params.get(param).is_none_or(|p| offset.saturating_add(8) > p.size) {
            return Err(format!("it has no 8 bytes at offset {offset} of parameter {param} for an address"));
        }
        buffers[param].push((offset, buffer));
    }
    let mut scope = Scope::default();
    for (parameter, buffers) in kernel.params.iter().zip(&buffers) {
        let memory = program.memory(parameter);
        program.memories[memory].fill(buffers);
        scope.bind(&parameter.name, Binding::Memory(Origin::Private(memory)));
    }
    Ok(scope)
}

fn allocate<'a>(program: &mut Program<'a>, variable: &'a Variable) -> Lowered<Binding> {
    Ok(match variable.space {
        Space::Reg if variable.vector == 1 && !variable.is_array => Binding::Register(program.empty_node()),
        Space::Param | Space::Local => Binding::Memory(Origin::Private(program.memory(variable))),
        Space::Shared => Binding::Memory(Origin::Shared),
        Space::Global | Space::Const => {
            program.variables.push(variable);
            Binding::Memory(Origin::Variable(program.variables.len() - 1))
        }
        Space::Reg | Space::Tex => {
            return Err(format!("`{}` is a kind of variable that cannot be followed", variable.name));
        }
    })
}

impl<'a> Kernel<'a> {
    fn body(&mut self, body: &'a Body) -> Result<(), String> {
        if self.call_stack.len() > 1 {
            self.callee_statements += body.statements.len() + 1;
            if self.callee_statements > MAX_CALLEE_STATEMENTS {
                return Err("it makes too many calls to follow".into());
            }
        }
        let depth = self.scopes.len();
        self.scopes.push(Scope::default());
        for statement in &body.statements {
            match statement {
                Statement::Variable(variable) => {
                    let binding = allocate(&mut self.program, variable)
                        .map_err(|reason| format!("{reason} (line {} of the PTX)", variable.line))?;
                    match (variable.count, binding) {
                        (Some(count), Binding::Register(_)) => {
                            self.scopes[depth].bind_run(&variable.name, count)
                        }
                        (None, _) => self.scopes[depth].bind(&variable.name, binding),
                        _ => {
                            return Err(format!(
                                "line {} of the PTX declares a run of variables",
                                variable.line
                            ));
                        }
                    }
                }
                Statement::Scope(body) => self.body(body)?,
                Statement::Instruction(instruction) => {
                    let lowered = Lowering { kernel: self, instruction }.lower();
                    lowered.map_err(|reason| blame(self.module, instruction, &reason))?;
                }
                Statement::Label(_) | Statement::Directive(_) => {}
            }
        }
        self.scopes.pop();
        Ok(())
    }
}

/// The lowering of one instruction. What each opcode means is in [`super::instruction`].
pub struct Lowering<'k, 'a> {
    kernel: &'k mut Kernel<'a>,
    pub instruction: &'a Instruction,
}

impl<'a> Lowering<'_, 'a> {
    pub fn emit(&mut self, flow: Flow) {
        self.kernel.program.flows.push((flow, self.instruction));
    }

    pub fn term(&mut self, term: Term) -> Node {
        self.kernel.program.node(term)
    }

    pub fn temporary(&mut self) -> Node {
        self.kernel.program.empty_node()
    }

    pub fn carry(&self) -> Node {
        self.kernel.carry
    }

    pub fn copy(&mut self, to: Node, from: Node) {
        self.emit(Flow::Unary { operation: Unary::Copy, to, from });
    }

    fn find(&mut self, name: &str) -> Option<Binding> {
        // Video instructions select parts of a register, as in `a.b0`.
        let name = name.split('.').next()?;
        let Kernel { scopes, globals, program, .. } = &mut *self.kernel;
        scopes.iter_mut().rev().chain([globals]).find_map(|scope| scope.find(name, program))
    }

    /// The value of a register, or the address of a variable.
    pub fn named(&mut self, name: &str) -> Lowered<Node> {
        let term = match self.find(name) {
            Some(Binding::Register(node)) => return Ok(node),
            // Until `cvta` makes it generic, a shared address is only a small number.
            Some(Binding::Memory(Origin::Shared)) => Term::Offset,
            Some(Binding::Memory(origin)) => Term::Pointer(origin, Some(0)),
            None if name.starts_with('%') || name == "WARP_SZ" => Term::Offset,
            None if self.kernel.functions.contains_key(name) => Term::Integer,
            None => return Err(format!("it uses `{name}`, which cannot be followed")),
        };
        Ok(self.term(term))
    }

    pub fn plus(&mut self, base: Node, bytes: i64) -> Node {
        if bytes == 0 {
            return base;
        }
        let (to, right) = (self.temporary(), self.term(Term::Constant(bytes)));
        self.emit(Flow::Binary { operation: Binary::Add, to, left: base, right });
        to
    }

    pub fn source(&mut self, operand: &Operand) -> Lowered<Node> {
        match operand {
            Operand::Name(name) if name == "_" => Ok(self.term(Term::Null)),
            Operand::Name(name) | Operand::Not(name) => self.named(name),
            Operand::NameOffset(name, bytes) => self.named(name).map(|base| self.plus(base, *bytes)),
            Operand::Integer(value) => Ok(self.term(Term::Constant(*value))),
            Operand::F32(bits) => Ok(self.term(Term::Constant((*bits).into()).class())),
            Operand::F64(bits) => Ok(self.term(Term::Constant(*bits as i64).class())),
            _ => Err("it has an operand that cannot be followed".into()),
        }
    }

    pub fn destination(&mut self, operand: &Operand) -> Lowered<Node> {
        match operand {
            Operand::Name(name) if name == "_" => return Ok(self.temporary()),
            Operand::Name(name) => {
                if let Some(Binding::Register(node)) = self.find(name) {
                    return Ok(node);
                }
            }
            _ => {}
        }
        Err("it writes to something that is not a declared register".into())
    }

    pub fn call(&mut self) -> Lowered {
        let call = Call::direct(self.instruction).ok_or("it calls through a function pointer")?;
        let Some(&function) = self.kernel.functions.get(call.target) else { return self.extern_call(&call) };
        let callers = self.kernel.call_stack.clone();
        if callers.contains(&call.target) {
            return Err(format!("`{}` is recursive", call.target));
        }
        if callers.len() > MAX_CALL_DEPTH {
            return Err("its calls nest too deeply to follow".into());
        }
        if call.arguments.len() != function.params.len() || call.results.len() != function.returns.len() {
            return Err(format!("a call does not match the parameters of `{}`", call.target));
        }
        let mut parameters = Scope::default();
        for (formal, actual) in function.params.iter().zip(call.arguments) {
            parameters.bind(&formal.name, self.pass(formal, actual, false)?);
        }
        for (formal, actual) in function.returns.iter().zip(call.results) {
            parameters.bind(&formal.name, self.pass(formal, actual, true)?);
        }
        self.kernel.pending.push_back(Activation { function, parameters, callers });
        Ok(())
    }

    /// What a callee's parameter stands for in this call.
    fn pass(&mut self, formal: &'a Variable, actual: &Operand, is_result: bool) -> Lowered<Binding> {
        let memory = self.private_memory(actual);
        if let (Space::Param, Some(origin)) = (formal.space, memory) {
            return Ok(Binding::Memory(origin));
        }
        let inner = allocate(&mut self.kernel.program, formal)?;
        let outer = match memory {
            Some(origin) => Binding::Memory(origin),
            None if is_result => Binding::Register(self.destination(actual)?),
            None => Binding::Register(self.source(actual)?),
        };
        let (to, from) = if is_result { (outer, inner) } else { (inner, outer) };
        let size = formal.size.clamp(1, 16);
        let from = self.read(from, size);
        self.write(to, size, from);
        Ok(inner)
    }

    fn private_memory(&mut self, operand: &Operand) -> Option<Origin> {
        let Operand::Name(name) = operand else { return None };
        match self.find(name)? {
            Binding::Memory(origin @ Origin::Private(_)) => Some(origin),
            _ => None,
        }
    }

    fn start_of(&mut self, origin: Origin, size: u64) -> Access {
        Access { address: self.term(Term::Pointer(origin, Some(0))), size: Some(size), shared: false }
    }

    fn read(&mut self, binding: Binding, size: u64) -> Node {
        match binding {
            Binding::Register(node) => node,
            Binding::Memory(origin) => {
                let (to, from) = (self.temporary(), self.start_of(origin, size));
                self.emit(Flow::Load { to, from });
                to
            }
        }
    }

    fn write(&mut self, binding: Binding, size: u64, from: Node) {
        match binding {
            Binding::Register(to) => self.copy(to, from),
            Binding::Memory(origin) => {
                let to = self.start_of(origin, size);
                self.emit(Flow::Store { to, from });
            }
        }
    }

    fn word_argument(&mut self, operand: &Operand) -> Lowered<Node> {
        match self.private_memory(operand) {
            Some(origin) => Ok(self.read(Binding::Memory(origin), 8)),
            None => self.source(operand),
        }
    }

    fn extern_call(&mut self, call: &Call) -> Lowered {
        match (call.target, call.arguments) {
            // It ends the whole context, so nothing that follows it can be seen.
            ("__assertfail", _) => Ok(()),
            ("vprintf", [format, arguments]) => {
                let (format, arguments) = (self.word_argument(format)?, self.word_argument(arguments)?);
                self.emit(Flow::Print { format, arguments });
                for result in call.results {
                    let to = match self.private_memory(result) {
                        Some(origin) => Binding::Memory(origin),
                        None => Binding::Register(self.destination(result)?),
                    };
                    let count = self.term(Term::Offset);
                    self.write(to, 4, count);
                }
                Ok(())
            }
            (name, _) => Err(format!("it calls `{name}`, whose code is not in the module")),
        }
    }
}
