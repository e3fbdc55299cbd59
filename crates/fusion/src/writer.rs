//! Putting one kernel's source and arguments together.

use std::fmt::Write;

use graphlaunch_ir::{Expr, ScalarType};

use crate::operation::{Function, Input, Operation};
use crate::{Argument, Array, ArrayId, Boundary, Kernel};

/// The CUDA C that every kernel starts with.
pub const PRELUDE: &str = include_str!("prelude.cuh");
/// More of it, for the formulas that call its functions. Other kernels keep their names without it.
pub const LIFTING_PRELUDE: &str = include_str!("lifting.cuh");

/// Adds a formatted line to a [`Writer`]'s body.
macro_rules! emit {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $writer.line(&line)
    }};
}
pub(crate) use emit;

/// The C type that holds a cell. The 16-bit floats are held as their bits.
pub(crate) fn c_type(ty: ScalarType) -> &'static str {
    match ty {
        ScalarType::F32 => "float",
        ScalarType::F64 => "double",
        ScalarType::I8 => "signed char",
        ScalarType::U8 => "unsigned char",
        ScalarType::I16 => "short",
        ScalarType::U16 | ScalarType::F16 | ScalarType::Bf16 => "unsigned short",
        ScalarType::I32 => "int",
        ScalarType::U32 => "unsigned",
        ScalarType::I64 => "long long",
        ScalarType::U64 => "unsigned long long",
    }
}

/// The type that a formula sees for a cell of type `ty`.
pub(crate) fn computed_as(ty: ScalarType) -> ScalarType {
    if matches!(ty, ScalarType::F16 | ScalarType::Bf16) { ScalarType::F32 } else { ty }
}

/// C for a computed `value` as a cell of type `ty` holds it.
pub(crate) fn rounded(value: &str, ty: ScalarType) -> String {
    if computed_as(ty) == ty { value.into() } else { format!("gl_to_{ty}({value})") }
}

/// The C type of `width` neighbouring cells of `array`, the first at a multiple of `width`.
pub(crate) fn pack_type(array: &Array, width: usize) -> String {
    let size = array.ty.size();
    let alignment = (1 << array.address_alignment.trailing_zeros().min(4)).clamp(size, size * width);
    format!("gl_pack<{}, {width}, {alignment}>", c_type(array.ty))
}

/// An operation whose function and numbers have names in a kernel.
pub(crate) struct Bound<'a> {
    pub operation: &'a Operation,
    function: Option<String>,
    /// For each input: the name of a number, or of a neighbour's boundary value.
    pub numbers: Vec<String>,
}

/// A kernel in the making.
pub(crate) struct Writer<'a> {
    pub arrays: &'a [Array],
    arguments: Vec<Argument>,
    functions: Vec<Function>,
    zero: Option<String>,
    body: String,
    depth: usize,
    names: usize,
}

impl<'a> Writer<'a> {
    pub fn new(arrays: &'a [Array]) -> Self {
        let (arguments, functions) = (Vec::new(), Vec::new());
        Self { arrays, arguments, functions, zero: None, body: String::new(), depth: 1, names: 0 }
    }

    /// Adds a line, indented by the braces so far.
    pub fn line(&mut self, line: &str) {
        self.depth -= usize::from(line.starts_with('}'));
        let _ = writeln!(self.body, "{:1$}{line}", "", 4 * self.depth);
        self.depth += usize::from(line.ends_with('{'));
    }

    /// Declares a constant, and gives its name.
    pub fn constant(&mut self, ty: &str, value: &str) -> String {
        let name = self.fresh_name();
        emit!(self, "const {ty} {name} = {value};");
        name
    }

    pub fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    /// The name of the pointer through which to read `id`.
    pub fn source(&mut self, id: ArrayId) -> String {
        self.pointer(id, true)
    }

    /// The name of the pointer through which to write `id`.
    pub fn target(&mut self, id: ArrayId) -> String {
        self.pointer(id, false)
    }

    fn pointer(&mut self, array: ArrayId, is_read: bool) -> String {
        for (at, argument) in self.arguments.iter_mut().enumerate() {
            if let Argument::Array { id, reads, writes } = argument
                && *id == array
            {
                *(if is_read { reads } else { writes }) = true;
                return format!("p{at}");
            }
        }
        self.arguments.push(Argument::Array { id: array, reads: is_read, writes: !is_read });
        format!("p{}", self.arguments.len() - 1)
    }

    /// The name of a new parameter.
    pub fn number(&mut self, value: Expr, ty: ScalarType) -> String {
        self.arguments.push(Argument::Number(value, ty));
        format!("p{}", self.arguments.len() - 1)
    }

    /// Declares an operation's function, and has `name_number` name each of its numbers.
    pub fn bind<'o>(
        &mut self,
        operation: &'o Operation,
        mut name_number: impl FnMut(&mut Self, &Expr, ScalarType) -> String,
    ) -> Bound<'o> {
        let function = operation.function.as_ref().map(|function| {
            let is_same = |known: &Function| {
                (known.result, &known.opening, &known.text)
                    == (function.result, &function.opening, &function.text)
            };
            let at = self.functions.iter().position(is_same).unwrap_or_else(|| {
                self.functions.push(function.clone());
                self.functions.len() - 1
            });
            format!("gl_formula{at}")
        });
        let mut boundary_values: Vec<(ScalarType, String)> = Vec::new();
        let name_input = |input: &Input| match (input, operation.boundary) {
            (Input::Number(value, ty), _) => name_number(self, value, *ty),
            (Input::Near(id, _), Boundary::Value(value)) => {
                let ty = self.arrays[id.0].ty;
                let known =
                    boundary_values.iter().find(|(known, _)| *known == ty).map(|(_, name)| name.clone());
                known.unwrap_or_else(|| {
                    let name = self.number(Expr::Number(value), ty);
                    boundary_values.push((ty, name.clone()));
                    name
                })
            }
            _ => String::new(),
        };
        Bound { operation, function, numbers: operation.inputs.iter().map(name_input).collect() }
    }

    /// C for one cell's result, from C for its inputs. A term of a reduction is not rounded to 16 bits.
    pub fn evaluate(&mut self, bound: &Bound, inputs: &[String]) -> String {
        let Some(function) = &bound.function else { return inputs.concat() };
        let operation = bound.operation;
        let as_argument =
            |(input, value): (&Input, &String)| match input.array().map(|id| self.arrays[id.0].ty) {
                Some(ty) if computed_as(ty) != ty => format!("gl_from_{ty}({value})"),
                // An index is a constant in some shapes of kernel and not in others.
                None if matches!(input, Input::Index(_)) => format!("{value} + {}", self.zero()),
                _ => value.clone(),
            };
        let arguments: Vec<String> = operation.inputs.iter().zip(inputs).map(as_argument).collect();
        let mut result = format!("{function}({})", arguments.join(", "));
        if inputs.is_empty() {
            result = format!("gl_mix({result}, {})", self.zero());
        }
        if operation.reduction.is_none() {
            result = rounded(&result, self.arrays[operation.to.0].ty);
        }
        format!("gl_hide({result})")
    }

    fn zero(&mut self) -> String {
        let zero = self.zero.take().unwrap_or_else(|| self.number(Expr::int(0), ScalarType::I32));
        self.zero.insert(zero).clone()
    }

    /// The kernel, named `kind` and a hash, for blocks of at most `threads` of which `resident` should fit
    /// a multiprocessor.
    pub fn finish(self, kind: &str, threads: usize, resident: Option<usize>) -> (Kernel, Vec<Argument>) {
        let declare = |(at, argument): (usize, &Argument)| match argument {
            Argument::Array { id, writes, .. } => {
                format!("{}{}* p{at}", if *writes { "" } else { "const " }, c_type(self.arrays[id.0].ty))
            }
            Argument::Number(_, ty) => format!("const {} p{at}", c_type(*ty)),
        };
        let parameters = self.arguments.iter().enumerate().map(declare).collect::<Vec<_>>().join(", ");
        let bounds = resident.map_or(threads.to_string(), |blocks| format!("{threads}, {blocks}"));
        let is_lifted = |text: &str| text.contains("gl_ftz_") || text.contains("gl_veil");
        let more = if self.functions.iter().any(|function| is_lifted(&function.text)) {
            LIFTING_PRELUDE
        } else {
            ""
        };
        let source = |name: &str, with_sites: bool| {
            let mut source = format!("{PRELUDE}{more}#ifndef GL_HAS_{name}\n#define GL_HAS_{name}\n");
            let _ = writeln!(source, "namespace {name}_formulas {{");
            for (at, Function { result, opening, text, closing, site }) in self.functions.iter().enumerate() {
                let file =
                    site.file.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
                let mark = |lines_on: usize| match with_sites {
                    true => format!("#line {} \"{file}\"\n", site.line.max(1) as usize + lines_on),
                    false => String::new(),
                };
                let (first, last) = (mark(0), mark(text.lines().count().saturating_sub(1)));
                let head = format!("GL_INLINE {} gl_formula{at}", c_type(*result));
                let _ = write!(source, "{first}{head}{opening}{first}{text}\n\n{last}{closing}");
            }
            let _ = write!(
                source,
                "}}\n#line 1 \"{name}\"\n\
                 extern \"C\" __global__ void __launch_bounds__({bounds}) {name}({parameters}) {{\n    \
                 using namespace {name}_formulas;\n{}}}\n#endif\n",
                self.body
            );
            source
        };
        let name = format!("{kind}_{}", &blake3::hash(source("", false).as_bytes()).to_hex()[..16]);
        (Kernel { source: source(&name, true), name }, self.arguments)
    }
}
