//! Steps in the one checked form that the generators work from.

use std::fmt::Write;

use graphlaunch_ir::{Expr, ScalarType, Site};

use crate::text::Text;
use crate::writer::{c_type, computed_as};
use crate::{Array, ArrayId, Boundary, Formula, FormulaKind, Operand, Reduction, Step};

const INDEX_NAMES: [&str; 3] = ["i0", "i1", "i2"];

/// The most names in a formula, which keeps a kernel's parameters within 4 KiB.
const MAX_NAMES: usize = 128;

const KEYWORDS: &[&str] = &[
    "auto", "bool", "break", "case", "char", "class", "const", "continue", "default", "defined", "delete",
    "do", "double", "else", "enum", "false", "float", "for", "goto", "if", "int", "long", "new", "return",
    "short", "signed", "sizeof", "static", "struct", "switch", "this", "true", "unsigned", "void", "while",
];

/// One value that goes into a cell's result.
#[derive(Clone, Debug)]
pub(crate) enum Input {
    /// The cell at the same place of an array with as many cells.
    Cell(ArrayId),
    /// The only cell of an array.
    Broadcast(ArrayId),
    /// The cell at these offsets, subject to the boundary rule.
    Near(ArrayId, Vec<i64>),
    Number(Expr, ScalarType),
    /// The cell's index along an axis.
    Index(usize),
}

impl Input {
    pub fn array(&self) -> Option<ArrayId> {
        match self {
            Self::Cell(id) | Self::Broadcast(id) | Self::Near(id, _) => Some(*id),
            Self::Number(..) | Self::Index(_) => None,
        }
    }
}

/// The user's text as a C function of the inputs, in the pieces between which `#line` goes.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub result: ScalarType,
    /// From the parameter list to just before the text.
    pub opening: String,
    pub text: String,
    pub closing: String,
    pub site: Site,
}

/// A formula, a fill or a copy. It writes all of `to`.
#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub to: ArrayId,
    /// The cells that it is evaluated for: those of `to`, unless it is a reduction.
    pub shape: Vec<usize>,
    pub inputs: Vec<Input>,
    /// Without one, the result is the only input, bit for bit.
    pub function: Option<Function>,
    pub boundary: Boundary,
    pub reduction: Option<Reduction>,
    /// A guess at the instructions for one cell.
    pub instructions: f64,
    /// See [`Text::is_harmless`].
    pub is_harmless: bool,
}

/// A checked [`Step`].
#[derive(Clone, Debug)]
pub(crate) enum Checked {
    Operation(Box<Operation>),
    Swap(ArrayId, ArrayId),
}

/// Checks a formula's names, ranks, shapes and offsets. Errors in its C are left to the compiler.
///
/// # Errors
/// What is wrong and what to do about it, without the site.
pub fn check(arrays: &[Array], formula: &Formula) -> Result<(), String> {
    Operation::of_formula(arrays, formula).map(drop)
}

pub(crate) fn check_steps(arrays: &[Array], steps: &[Step]) -> Result<Vec<Checked>, String> {
    let check_step = |step: &Step| {
        let operation = match step {
            Step::Formula(formula) => Operation::of_formula(arrays, formula)?,
            Step::Fill { value, to } => {
                let array = lookup(arrays, *to)?;
                Operation::moving(Input::Number(value.clone(), array.ty), *to, &array.shape)
            }
            Step::Copy { from, to } => {
                let (source, target) = (lookup(arrays, *from)?, lookup(arrays, *to)?);
                if source.ty != target.ty || source.cells() != target.cells() {
                    return Err("a copy is between buffers of different types or sizes".into());
                }
                Operation::moving(Input::Cell(*from), *to, &target.shape)
            }
            Step::Swap(one, other) => {
                let (first, second) = (lookup(arrays, *one)?, lookup(arrays, *other)?);
                if first.ty != second.ty || first.shape != second.shape {
                    return Err("a swap is between buffers of different types or shapes".into());
                }
                return Ok(Checked::Swap(*one, *other));
            }
        };
        Ok(Checked::Operation(Box::new(operation)))
    };
    steps.iter().map(check_step).collect()
}

fn lookup(arrays: &[Array], id: ArrayId) -> Result<&Array, String> {
    let array = arrays.get(id.0).ok_or_else(|| format!("there is no array {}", id.0))?;
    match array.shape.iter().try_fold(1usize, |cells, extent| cells.checked_mul(*extent)) {
        Some(0) => Err("a buffer has no cells; leave the step out".into()),
        Some(cells) if cells as u64 <= 1 << 38 => Ok(array),
        _ => Err(format!("the shape {:?} has too many cells", array.shape)),
    }
}

impl Operation {
    /// The operation that gives each cell of `to` the value of `input`.
    pub fn moving(input: Input, to: ArrayId, shape: &[usize]) -> Self {
        Self {
            to,
            shape: shape.to_vec(),
            inputs: vec![input],
            function: None,
            boundary: Boundary::Clamp,
            reduction: None,
            instructions: 0.0,
            is_harmless: true,
        }
    }

    fn of_formula(arrays: &[Array], formula: &Formula) -> Result<Self, String> {
        let text = Text::read(&formula.text)?;
        let names: Vec<&str> = formula.with.iter().map(|(name, _)| name.as_str()).collect();
        check_names(&names)?;
        let shape = domain(arrays, formula)?;
        let output = lookup(arrays, formula.to)?.ty;
        let (mut inputs, mut parameters) = (Vec::new(), Vec::new());
        let (mut defines, mut undefines) = (String::new(), String::new());

        for (name, operand) in &formula.with {
            let uses = text.uses(name)?;
            if uses.is_empty() {
                return Err(format!("the formula never uses `{name}`; use it or take it out of `with`"));
            }
            let mut choices = String::new();
            for offsets in uses {
                let (input, ty) = match operand {
                    Operand::Array(id) => {
                        let array = lookup(arrays, *id)?;
                        let input = array_input(formula.kind, &shape, name, *id, array, offsets.as_deref())?;
                        (input, computed_as(array.ty))
                    }
                    Operand::Number { .. } if offsets.is_some() => {
                        return Err(format!("`{name}` is a number, so it has no neighbours"));
                    }
                    Operand::Number { value, is_real } => {
                        let ty = number_type(name, value, *is_real, output)?;
                        (Input::Number(value.clone(), ty), ty)
                    }
                };
                let parameter = offsets.as_ref().map_or(name.clone(), |_| format!("gl_near{}", inputs.len()));
                if let Some(offsets) = offsets {
                    let tests = offsets.iter().enumerate().map(|(axis, by)| format!("(d{axis}) == {by}"));
                    let _ = write!(choices, "{} ? {parameter} : ", tests.collect::<Vec<_>>().join(" && "));
                }
                parameters.push(format!("const {} {parameter}", c_type(ty)));
                inputs.push(input);
            }
            // A function-like macro does not expand the bare name, so the text needs no rewriting.
            if let Some((earlier, last)) = choices.strip_suffix(" : ").and_then(|all| all.rsplit_once(" ? "))
            {
                let earlier = earlier.rfind(" : ").map_or("", |end| &earlier[..end + 3]);
                let axes = ["d0", "d1", "d2"][..shape.len()].join(", ");
                let _ = writeln!(defines, "#define {name}({axes}) ({earlier}{last})");
                let _ = writeln!(undefines, "#undef {name}");
            }
        }
        for (axis, name) in INDEX_NAMES.iter().enumerate() {
            if !text.uses(name).is_ok_and(|uses| uses.is_empty()) {
                let extent = shape.get(axis).ok_or_else(|| {
                    format!("the formula uses `{name}`, but the shape {shape:?} has no axis {axis}")
                })?;
                let ty = if i32::try_from(*extent).is_ok() { "int" } else { "long long" };
                parameters.push(format!("const {ty} {name}"));
                inputs.push(Input::Index(axis));
            }
        }

        if !text.is_body()
            && formula.text.contains(';')
            && !["{", "//", "/*", "'"].iter().any(|mark| formula.text.contains(mark))
        {
            return Err("the formula has a `;` but no `return`; write one expression, or statements that `return` the value".into());
        }
        let (before, after) = if text.is_body() { ("", ";") } else { ("    return (\n", "    );") };
        let function = Function {
            result: computed_as(output),
            opening: format!("({}) {{\n{defines}{before}", parameters.join(", ")),
            text: formula.text.clone(),
            closing: format!("{after} }}\n{undefines}"),
            site: formula.site.clone(),
        };
        Ok(Self {
            to: formula.to,
            shape,
            inputs,
            function: Some(function),
            boundary: if let FormulaKind::Stencil(boundary) = formula.kind {
                boundary
            } else {
                Boundary::Clamp
            },
            reduction: if let FormulaKind::Reduce(reduction) = formula.kind { Some(reduction) } else { None },
            instructions: text.instructions(&names),
            is_harmless: text.is_harmless(),
        })
    }

    pub fn cells(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn reads(&self) -> impl Iterator<Item = ArrayId> {
        self.inputs.iter().filter_map(Input::array)
    }

    /// Whether a cell's result depends on some other cell of `id`.
    pub fn reads_elsewhere(&self, id: ArrayId) -> bool {
        self.inputs.iter().any(|input| !matches!(input, Input::Cell(_)) && input.array() == Some(id))
    }

    /// Whether the cells' indices matter, and not only their order.
    pub fn needs_indices(&self) -> bool {
        self.inputs.iter().any(|input| matches!(input, Input::Near(..) | Input::Index(_)))
    }

    pub fn rename(&mut self, new_name: impl Fn(ArrayId) -> ArrayId) {
        self.to = new_name(self.to);
        for input in &mut self.inputs {
            if let Input::Cell(id) | Input::Broadcast(id) | Input::Near(id, _) = input {
                *id = new_name(*id);
            }
        }
    }
}

fn check_names(names: &[&str]) -> Result<(), String> {
    if names.len() > MAX_NAMES {
        return Err(format!("a formula can have at most {MAX_NAMES} names; split it"));
    }
    for (at, name) in names.iter().enumerate() {
        let is_identifier = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let fault = if !is_identifier {
            "is not a C identifier"
        } else if INDEX_NAMES.contains(name) {
            "is the name of a cell's index"
        } else if KEYWORDS.contains(name) || name.starts_with("gl_") || name.starts_with("__") {
            "is reserved"
        } else if names[..at].contains(name) {
            "is given twice"
        } else {
            continue;
        };
        return Err(format!("`{name}` {fault}; choose another name"));
    }
    Ok(())
}

/// The shape of the cells that the text is evaluated for.
fn domain(arrays: &[Array], formula: &Formula) -> Result<Vec<usize>, String> {
    let output = lookup(arrays, formula.to)?;
    match formula.kind {
        FormulaKind::Stencil(_) if !(1..=3).contains(&output.shape.len()) => {
            Err(format!("a stencil has one to three axes, but its output has the shape {:?}", output.shape))
        }
        FormulaKind::Map | FormulaKind::Stencil(_) => Ok(output.shape.clone()),
        FormulaKind::Reduce(_) if output.cells() != 1 => {
            Err(format!("a reduction gives one element, but its output has the shape {:?}", output.shape))
        }
        FormulaKind::Reduce(_) => {
            let mut largest: Option<&Array> = None;
            for (_, operand) in &formula.with {
                if let Operand::Array(id) = operand {
                    let array = lookup(arrays, *id)?;
                    largest = largest.filter(|known| known.cells() >= array.cells()).or(Some(array));
                }
            }
            let largest = largest.ok_or("a reduction needs a buffer in `with`, to give it its cells")?;
            Ok(largest.shape.clone())
        }
    }
}

fn array_input(
    kind: FormulaKind,
    shape: &[usize],
    name: &str,
    id: ArrayId,
    array: &Array,
    offsets: Option<&[i64]>,
) -> Result<Input, String> {
    let long_axes = |shape: &[usize]| shape.iter().copied().filter(|extent| *extent != 1).collect::<Vec<_>>();
    if offsets.is_none() && array.cells() == 1 {
        return Ok(if long_axes(shape).is_empty() { Input::Cell(id) } else { Input::Broadcast(id) });
    }
    let FormulaKind::Stencil(boundary) = kind else {
        return if offsets.is_some() {
            Err(format!("`{name}` has offsets, but only a stencil has neighbours"))
        } else if long_axes(&array.shape) == long_axes(shape) {
            Ok(Input::Cell(id))
        } else {
            Err(format!(
                "`{name}` has the shape {:?}, but it must have {shape:?} or one element",
                array.shape
            ))
        };
    };
    let rank = shape.len();
    if array.shape.len() != rank {
        return Err(format!(
            "`{name}` has the shape {:?}, but it must have as many axes as the output's {shape:?}",
            array.shape
        ));
    }
    let offsets = offsets.map_or(vec![0; rank], <[i64]>::to_vec);
    if offsets.len() != rank {
        return Err(format!("`{name}` needs one offset for each axis of {:?}, not {offsets:?}", array.shape));
    }
    if array.shape == shape && offsets.iter().all(|offset| *offset == 0) {
        return Ok(Input::Cell(id));
    }
    match boundary {
        Boundary::Value(value) if value.to_bits(array.ty).is_none() => {
            Err(format!("the edge value {value} does not fit `{name}`, which holds {}", array.ty))
        }
        _ => Ok(Input::Near(id, offsets)),
    }
}

fn number_type(name: &str, value: &Expr, is_real: bool, output: ScalarType) -> Result<ScalarType, String> {
    use ScalarType::{F32, F64, I32, I64, U64};
    let choices: &[ScalarType] = match (is_real, output) {
        (true, _) if output.size() <= 4 => &[F32],
        (true, _) => &[F64],
        (false, I64 | U64) => &[I64, U64],
        (false, _) => &[I32, I64, U64],
    };
    let Some(constant) = value.constant() else { return Ok(choices[0]) };
    let fitting = choices.iter().copied().find(|ty| constant.to_bits(*ty).is_some());
    fitting.ok_or_else(|| format!("`{name}` is {constant}, which does not fit {}", choices[0]))
}

/// Turns `live`, the arrays needed after `steps`, into those needed before. Gives the steps that matter.
pub(crate) fn needed_steps(steps: &[Checked], live: &mut [bool]) -> Vec<Checked> {
    let mut needed = Vec::new();
    for step in steps.iter().rev() {
        match step {
            Checked::Swap(one, other) if live[one.0] || live[other.0] => live.swap(one.0, other.0),
            Checked::Operation(operation) if live[operation.to.0] => {
                live[operation.to.0] = false;
                operation.reads().for_each(|id| live[id.0] = true);
            }
            _ => continue,
        }
        needed.push(step.clone());
    }
    needed.reverse();
    needed
}
