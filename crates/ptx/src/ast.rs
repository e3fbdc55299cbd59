//! The syntax tree of a PTX module.
//!
//! It is generic: an instruction is an opcode, modifiers and operands, with no meaning attached,
//! so that PTX newer than this crate still parses. Names of types, modifiers and directives are
//! kept without their leading dot.

use std::collections::BTreeMap;

/// A range of bytes in the text that was parsed.
pub type Span = std::ops::Range<usize>;

/// One PTX file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    /// The `.version`, as major and minor.
    pub version: (u32, u32),
    /// Where the version's number stands.
    pub version_span: Span,
    /// The `.target` list, such as `["sm_90", "debug"]`.
    pub target: Vec<String>,
    /// Where the first target stands.
    pub target_span: Span,
    /// The `.address_size`; 32 when the module does not say.
    pub address_size: u32,
    /// Source files by their `.file` number.
    pub files: BTreeMap<u32, String>,
    /// Variables declared outside functions.
    pub variables: Vec<Variable>,
    /// Kernels and device functions. A name may be declared before it is defined.
    pub functions: Vec<Function>,
    /// Other directives outside functions, such as `.alias` and `.pragma`.
    pub directives: Vec<Directive>,
}

impl Module {
    /// The function of this name: its definition if there is one, else its declaration.
    pub fn function(&self, name: &str) -> Option<&Function> {
        let named = self.functions.iter().filter(|f| f.name == name);
        named.max_by_key(|f| f.body.is_some())
    }

    /// The kernels that the module defines.
    pub fn entries(&self) -> impl Iterator<Item = &Function> {
        let functions = self.functions.iter();
        functions.filter(|f| f.is_entry && f.body.is_some())
    }

    /// The module-level variable of this name.
    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables.iter().find(|v| v.name == name)
    }
}

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// Registers.
    Reg,
    /// Parameters of kernels and of calls.
    Param,
    /// Memory private to a thread.
    Local,
    /// Memory of a block.
    Shared,
    /// Constant memory.
    Const,
    /// Device memory.
    Global,
    /// Texture references of very old PTX.
    Tex,
}

impl Space {
    /// The space that a directive or modifier names; `shared::cta` is `shared`.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.split("::").next()? {
            "reg" => Self::Reg,
            "param" => Self::Param,
            "local" => Self::Local,
            "shared" => Self::Shared,
            "const" => Self::Const,
            "global" => Self::Global,
            "tex" => Self::Tex,
            _ => return None,
        })
    }
}

/// The bytes that one value of a PTX type takes; `None` for `pred` and for opaque types.
pub fn type_size(name: &str) -> Option<u64> {
    Some(match name {
        "b8" | "u8" | "s8" => 1,
        "b16" | "u16" | "s16" | "f16" | "bf16" => 2,
        "b32" | "u32" | "s32" | "f32" | "f16x2" | "bf16x2" | "tf32" => 4,
        "b64" | "u64" | "s64" | "f64" => 8,
        "b128" => 16,
        _ => return None,
    })
}

/// A variable, a parameter, a register, or a numbered run of registers.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// Its state space.
    pub space: Space,
    /// Its name; for `%r<9>`, the prefix `%r`.
    pub name: String,
    /// The element type, such as `u64`, `pred` or `texref`.
    pub ty: String,
    /// Elements of a vector type (`.v4`); otherwise 1.
    pub vector: u32,
    /// The alignment in bytes: as declared, or else the type's own.
    pub align: u64,
    /// The whole size in bytes; 0 for an array of unknown length, a predicate or an opaque type.
    pub size: u64,
    /// Whether it is declared with brackets.
    pub is_array: bool,
    /// For `%r<9>`, 9: the names `%r0` to `%r8`.
    pub count: Option<u32>,
    /// Whether it is `.extern`, as dynamic shared memory is.
    pub is_extern: bool,
    /// Whether a parameter carries the `.ptr` attribute.
    pub is_pointer: bool,
    /// The elements that have an initial value, all inside the variable. The rest are zero.
    pub initializers: Vec<Initializer>,
    /// The line of the PTX text, from 1.
    pub line: u32,
}

impl Variable {
    /// Whether this declaration introduces `name`, alone or as one of a numbered run.
    pub fn declares(&self, name: &str) -> bool {
        match self.count {
            None => self.name == name,
            Some(count) => name
                .strip_prefix(self.name.as_str())
                .and_then(|digits| digits.parse::<u32>().ok())
                .is_some_and(|index| index < count),
        }
    }
}

/// The initial value of one element.
#[derive(Clone, Debug, PartialEq)]
pub struct Initializer {
    /// Which element of the variable's type, counted through all dimensions.
    pub index: u64,
    /// Its value.
    pub value: InitialValue,
}

/// What an element starts as.
#[derive(Clone, Debug, PartialEq)]
pub enum InitialValue {
    /// An integer.
    Integer(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal.
    F64(u64),
    /// The address of a variable or function.
    Address {
        /// Whose address.
        symbol: String,
        /// Bytes added to it.
        offset: i64,
        /// Whether it is `generic(symbol)`, not an address within the symbol's own space.
        generic: bool,
        /// For `0xFF00(symbol)`, the one byte of the address to take, counted from the lowest.
        byte: Option<u32>,
    },
    /// An expression that the parser does not evaluate.
    Unknown(String),
}

/// A kernel or device function.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// Its (mangled) name.
    pub name: String,
    /// Where the name stands.
    pub name_span: Span,
    /// Whether it is a kernel (`.entry`), not a `.func`.
    pub is_entry: bool,
    /// Whether it is `.extern`.
    pub is_extern: bool,
    /// Its parameters.
    pub params: Vec<Variable>,
    /// Its return parameters.
    pub returns: Vec<Variable>,
    /// Directives between the parameters and the body, such as `.maxntid`.
    pub directives: Vec<Directive>,
    /// The statements; `None` for a declaration.
    pub body: Option<Body>,
    /// From the linkage directive to the closing brace or semicolon.
    pub span: Span,
    /// The line of the PTX text, from 1.
    pub line: u32,
}

impl Function {
    /// The extents of `.maxntid`, whose product bounds the threads of a block.
    pub fn maxntid(&self) -> Option<[u32; 3]> {
        self.extents("maxntid")
    }

    /// The block shape that `.reqntid` demands.
    pub fn reqntid(&self) -> Option<[u32; 3]> {
        self.extents("reqntid")
    }

    fn extents(&self, name: &str) -> Option<[u32; 3]> {
        let directive = self.directives.iter().find(|d| d.name == name)?;
        let axis = |i: usize| directive.arguments.get(i).and_then(|a| a.parse().ok());
        Some([axis(0)?, axis(1).unwrap_or(1), axis(2).unwrap_or(1)])
    }

    /// Every instruction in text order, those of nested scopes too.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        let mut scopes: Vec<_> = self.body.iter().map(|b| b.statements.iter()).collect();
        std::iter::from_fn(move || {
            loop {
                match scopes.last_mut()?.next() {
                    Some(Statement::Instruction(instruction)) => return Some(instruction),
                    Some(Statement::Scope(body)) => scopes.push(body.statements.iter()),
                    Some(_) => {}
                    None => drop(scopes.pop()),
                }
            }
        })
    }
}

/// Statements between braces. Its variables and labels shadow those of enclosing scopes.
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    /// The statements, in order.
    pub statements: Vec<Statement>,
    /// From the opening brace to the closing one, both included.
    pub span: Span,
}

/// One item of a body. `.loc` is not one: it is folded into the instructions after it.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// One declared name; `.reg .b32 a, b;` gives two.
    Variable(Variable),
    /// A label. It also names a `.branchtargets`, `.calltargets` or `.callprototype` after it.
    Label(Label),
    /// A nested scope.
    Scope(Body),
    /// An instruction.
    Instruction(Instruction),
    /// Any other directive.
    Directive(Directive),
}

/// A place to branch to.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    /// Its name.
    pub name: String,
    /// The name and its colon.
    pub span: Span,
}

/// A directive that has no node of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Directive {
    /// Its name, such as `branchtargets`.
    pub name: String,
    /// The text of each token after it, commas apart.
    pub arguments: Vec<String>,
    /// All of it.
    pub span: Span,
}

/// One instruction: `@guard opcode.modifiers operands;`.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// The predicate that it runs under.
    pub guard: Option<Guard>,
    /// The first word, such as `ld`.
    pub opcode: String,
    /// The words after it, such as `["global", "nc", "L2::128B", "f32"]`.
    pub modifiers: Vec<String>,
    /// The operands, destination first.
    pub operands: Vec<Operand>,
    /// From the guard to the semicolon, both included.
    pub span: Span,
    /// The opcode and its modifiers.
    pub mnemonic_span: Span,
    /// The line of the PTX text, from 1.
    pub line: u32,
    /// The CUDA source that it came from, if the module has line information.
    pub source: Option<SourceLocation>,
}

impl Instruction {
    /// Whether it has this modifier.
    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|m| m == modifier)
    }

    /// Its first operand in brackets.
    pub(crate) fn address(&self) -> Option<&Operand> {
        self.operands.iter().find(|operand| matches!(operand, Operand::Address { .. }))
    }

    /// The opcode and modifiers as written, such as `ld.global.f32`.
    pub fn mnemonic(&self) -> String {
        let modifiers = self.modifiers.iter();
        modifiers.fold(self.opcode.clone(), |text, m| text + "." + m)
    }
}

/// `@p` or `@!p`.
#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    /// The predicate register.
    pub predicate: String,
    /// Whether the instruction runs when it is false.
    pub negated: bool,
}

/// An operand, as far as syntax can tell.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register (`%r1`, `%tid.x`), variable, label, function, or the sink `_`.
    Name(String),
    /// A name plus bytes: `table+8`.
    NameOffset(String, i64),
    /// A negated predicate: `!p`.
    Not(String),
    /// An integer, wrapped to 64 bits.
    Integer(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal.
    F64(u64),
    /// `[base+offset]`.
    Address {
        /// A register or variable; `None` for an absolute address.
        base: Option<String>,
        /// Bytes added to it.
        offset: i64,
    },
    /// `{a, b}`.
    Vector(Vec<Operand>),
    /// `(a, b)`, as in a call.
    List(Vec<Operand>),
    /// Two destinations: `a|p`.
    Pair(Box<Operand>, Box<Operand>),
    /// Anything else, such as a texture's `[t, {x, y}]`.
    Other {
        /// The operand as written.
        text: String,
        /// The names in it.
        names: Vec<String>,
    },
}

/// A place in a CUDA source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourcePoint {
    /// A key of [`Module::files`].
    pub file: u32,
    /// The line, from 1; 0 if the compiler did not know.
    pub line: u32,
    /// The column.
    pub column: u32,
}

/// Where an instruction came from.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceLocation {
    /// The innermost place, which may be in a header.
    pub point: SourcePoint,
    /// The calls that it was inlined through, innermost first; the last is in the function itself.
    pub inlined_at: std::sync::Arc<[SourcePoint]>,
}
