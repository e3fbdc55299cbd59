//! Reads steps. A new kind needs a row in `KEYS`, a [`Kind`], and an arm here and in `lower`.

use std::collections::BTreeSet;

use graphlaunch_ir::Choice;
use graphlaunch_ir::{Access, Boundary, FormulaKind, Reduction, ScalarType};
use toml::de::DeValue;

use crate::Result;
use crate::buffers::{BufferSpec, element_type};
use crate::constants::{Constants, check_identifier};
use crate::expression::{Expression, Name, Place, Span};
use crate::node::{Node, Table};
use graphlaunch_names::suggest;

/// The keys of each kind of step. The first tells the kinds apart.
const KEYS: &[&[&str]] = &[
    &["launch", "threads", "grid", "block", "shared", "args", "effects", "cooperative", "cluster"],
    &["copy", "to"],
    &["fill", "to"],
    &["swap"],
    &["repeat", "as", "do", "until", "while", "every"],
    &["if", "do", "else"],
    &["switch", "cases"],
    &["print"],
    &["save", "to"],
    &["map", "with", "to"],
    &["stencil", "with", "to", "edge"],
    &["reduce", "with", "to", "op"],
];

#[derive(Clone)]
pub struct Step {
    pub kind: Kind,
    pub span: Span,
    /// The names in its own expressions that are not constants, and so must be loop indices.
    pub indices: Vec<Name>,
}

#[derive(Clone)]
pub enum Kind {
    Launch(Box<Launch>),
    Copy { from: Place, to: Place },
    Fill { value: Scalar, to: Place },
    Swap([Place; 2]),
    Do(Body),
    Repeat { count: Expression, index: Option<String>, test: Option<Test>, body: Body },
    Switch { flag: Place, choice: Choice, cases: Vec<Body> },
    Print { place: Place, label: String },
    Save { place: Place, path: Pattern },
    Cells(Box<Cells>),
}

/// A `map`, a `stencil` or a `reduce`.
#[derive(Clone)]
pub struct Cells {
    pub text: Name,
    pub kind: FormulaKind,
    /// The value of the cells outside a stencil's input. It replaces the boundary in `kind`.
    pub boundary: Option<Expression>,
    pub with: Vec<(Name, Operand)>,
    pub to: Place,
}

/// A loop's flag.
#[derive(Clone)]
pub struct Test {
    pub flag: Place,
    pub while_set: bool,
    pub every: Option<Expression>,
}

/// A path with expressions in braces.
#[derive(Clone)]
pub struct Pattern {
    /// The literal text around the expressions, so there is one more of these than there are expressions.
    pub texts: Vec<String>,
    pub expressions: Vec<Expression>,
}

#[derive(Clone)]
pub enum Body {
    Graph(Name),
    Steps(Vec<Step>),
}

#[derive(Clone)]
pub struct Launch {
    pub kernel: Name,
    pub size: Vec<Expression>,
    pub size_is_threads: bool,
    pub block: Option<Vec<Expression>>,
    pub shared: Option<Expression>,
    pub arguments: Vec<Operand>,
    pub effects: Option<Vec<Access>>,
    pub cooperative: bool,
    pub cluster: Option<Vec<Expression>>,
}

/// A number, with its type if the plan gives one.
#[derive(Clone)]
pub struct Scalar {
    pub value: Expression,
    pub ty: Option<ScalarType>,
}

#[derive(Clone)]
pub enum Operand {
    Buffer(Place),
    Number(Scalar),
    Bool(bool),
    Struct(Vec<Operand>),
}

impl Kind {
    /// The graphs that it runs.
    pub fn bodies(&self) -> &[Body] {
        match self {
            Self::Do(body) | Self::Repeat { body, .. } => std::slice::from_ref(body),
            Self::Switch { cases, .. } => cases,
            _ => &[],
        }
    }
}

pub(crate) struct StepReader<'a> {
    constants: &'a Constants,
    buffers: BTreeSet<&'a str>,
    graphs: BTreeSet<&'a str>,
    instances: BTreeSet<String>,
    /// [`Step::indices`] of the steps being read, outermost first.
    indices: Vec<Name>,
}

impl<'a> StepReader<'a> {
    pub fn new(
        constants: &'a Constants,
        buffers: &'a [BufferSpec],
        graphs: impl Iterator<Item = &'a str>,
    ) -> Self {
        Self {
            constants,
            buffers: buffers.iter().map(|buffer| &*buffer.name.text).collect(),
            graphs: graphs.collect(),
            instances: BTreeSet::new(),
            indices: Vec::new(),
        }
    }

    /// The template instances that the steps launch.
    pub fn into_instances(self) -> BTreeSet<String> {
        self.instances
    }

    pub fn steps(&mut self, list: Node<'_>) -> Result<Vec<Step>> {
        list.one_or_each(|node| {
            let outer = self.indices.len();
            Ok(Step { kind: self.kind(node)?, span: node.span, indices: self.indices.split_off(outer) })
        })
    }

    fn kind(&mut self, node: Node<'_>) -> Result<Kind> {
        let table = node.table().map_err(|_| node.expected("a step, such as { do = \"name\" }"))?;
        let Some((verb, subject)) = table.one_of(KEYS.iter().map(|keys| keys[0]))? else {
            table.allow("a step", &KEYS.concat())?;
            if let (Some(body), 1) = (table.get("do"), table.entries().len()) {
                return self.body(body).map(Kind::Do);
            }
            let verbs: Vec<&str> = KEYS.iter().map(|keys| keys[0]).collect();
            return Err(node.error(format_args!("a step needs `{}`, or `do` alone", verbs.join("`, `"))));
        };
        for keys in KEYS.iter().filter(|keys| keys[0] == verb) {
            table.allow(format_args!("a `{verb}` step"), keys)?;
        }
        Ok(match verb {
            "launch" => Kind::Launch(Box::new(self.launch(subject, &table)?)),
            "copy" => Kind::Copy { from: self.place(subject)?, to: self.place(table.require("to")?)? },
            "fill" => Kind::Fill { value: self.scalar(subject)?, to: self.place(table.require("to")?)? },
            "swap" => Kind::Swap(subject.pair("two buffers", |node| self.whole_buffer(node))?),
            "repeat" => Kind::Repeat {
                count: self.expression(subject)?,
                index: table.get("as").map(|name| self.index_name(name)).transpose()?,
                test: self.test(&table)?,
                body: self.body(table.require("do")?)?,
            },
            "if" => {
                let cases = [Some(table.require("do")?), table.get("else")]
                    .into_iter()
                    .flatten()
                    .map(|body| self.body(body))
                    .collect::<Result<_>>()?;
                Kind::Switch { flag: self.flag(subject)?, choice: Choice::If, cases }
            }
            "switch" => Kind::Switch {
                flag: self.flag(subject)?,
                choice: Choice::Case,
                cases: table.require("cases")?.each(|case| self.body(case))?,
            },
            "map" | "stencil" | "reduce" => Kind::Cells(Box::new(self.cells(verb, subject, &table)?)),
            "print" => Kind::Print { place: self.buffer(subject)?, label: subject.name()?.text },
            "save" => Kind::Save { place: self.buffer(subject)?, path: self.pattern(table.require("to")?)? },
            _ => unreachable!("each row of KEYS has an arm"),
        })
    }

    fn cells(&mut self, verb: &str, text: Node<'_>, table: &Table<'_>) -> Result<Cells> {
        let rule = if verb == "map" {
            None
        } else {
            Some(table.require(if verb == "reduce" { "op" } else { "edge" })?)
        };
        let (kind, boundary) = match (verb, rule.map(|rule| (rule, rule.value.as_str()))) {
            (_, None) => (FormulaKind::Map, None),
            ("stencil", Some((_, Some("clamp")))) => (FormulaKind::Stencil(Boundary::Clamp), None),
            ("stencil", Some((_, Some("wrap")))) => (FormulaKind::Stencil(Boundary::Wrap), None),
            ("stencil", Some((rule, _))) => {
                let number = self
                    .constants
                    .expression(rule)
                    .map_err(|_| rule.error("an edge is \"clamp\", \"wrap\" or a number"))?;
                (FormulaKind::Stencil(Boundary::Clamp), Some(number))
            }
            (_, Some((_, Some("sum")))) => (FormulaKind::Reduce(Reduction::Sum), None),
            (_, Some((_, Some("min")))) => (FormulaKind::Reduce(Reduction::Min), None),
            (_, Some((_, Some("max")))) => (FormulaKind::Reduce(Reduction::Max), None),
            (_, Some((rule, _))) => return Err(rule.error("`op` is \"sum\", \"min\" or \"max\"")),
        };
        let with =
            table.get("with").map_or(Ok(Vec::new()), |with| with.table().map(|with| with.entries()))?;
        let with =
            with.into_iter().map(|(name, node)| Ok((name, self.operand(node)?))).collect::<Result<_>>()?;
        Ok(Cells { text: text.name()?, kind, boundary, with, to: self.buffer(table.require("to")?)? })
    }

    fn test(&mut self, table: &Table<'_>) -> Result<Option<Test>> {
        let every = table.get("every");
        let Some((key, flag)) = table.one_of(["until", "while"])? else {
            return every.map_or(Ok(None), |every| Err(every.error("`every` needs `until` or `while`")));
        };
        Ok(Some(Test {
            flag: self.flag(flag)?,
            while_set: key == "while",
            every: every.map(|every| self.constant(every)).transpose()?,
        }))
    }

    fn pattern(&mut self, node: Node<'_>) -> Result<Pattern> {
        let text = node.name()?.text;
        let mut parts = text.split('{');
        let mut pattern =
            Pattern { texts: parts.next().into_iter().map(Into::into).collect(), expressions: Vec::new() };
        for part in parts {
            let (expression, rest) =
                part.split_once('}').ok_or_else(|| node.error("a `{` in the path is not closed"))?;
            pattern.expressions.push(
                Expression::parse(expression, node.span)
                    .map_err(|cause| node.error(cause))
                    .inspect(|expression| self.collect_indices(expression))?,
            );
            pattern.texts.push(rest.into());
        }
        Ok(pattern)
    }

    fn launch(&mut self, kernel: Node<'_>, table: &Table<'_>) -> Result<Launch> {
        let (unit, size) = table
            .one_of(["threads", "grid"])?
            .ok_or_else(|| kernel.error("a launch needs `threads` or `grid`"))?;
        let size = extents(size, |extent| self.expression(extent))?;
        let fixed = |node: Node<'_>| extents(node, |extent| self.constant(extent));
        let launch = Launch {
            kernel: kernel.name()?,
            size,
            size_is_threads: unit == "threads",
            block: table.get("block").map(fixed).transpose()?,
            cluster: table.get("cluster").map(fixed).transpose()?,
            cooperative: table.get("cooperative").map_or(Ok(false), Node::boolean)?,
            shared: table.get("shared").map(|bytes| self.constant(bytes)).transpose()?,
            effects: table.get("effects").map(|list| list.each(access)).transpose()?,
            arguments: table
                .get("args")
                .map_or(Ok(Vec::new()), |list| list.each(|node| self.operand(node)))?,
        };
        self.instances.extend(launch.kernel.text.contains('<').then(|| launch.kernel.text.clone()));
        Ok(launch)
    }

    fn body(&mut self, node: Node<'_>) -> Result<Body> {
        match node.value.as_str() {
            Some(name) if self.graphs.contains(name) => node.name().map(Body::Graph),
            Some(name) => {
                let hint = suggest(name, self.graphs.iter().copied());
                Err(node.error(format_args!("there is no graph `{name}`; {hint}")))
            }
            None => self.steps(node).map(Body::Steps),
        }
    }

    fn index_name(&self, node: Node<'_>) -> Result<String> {
        let name = node.name()?;
        check_identifier(node.document, &name)?;
        if self.constants.knows(&name.text) || self.buffers.contains(&*name.text) {
            return Err(
                node.error(format_args!("`{}` is a constant or a buffer; rename the index", name.text))
            );
        }
        Ok(name.text)
    }

    fn collect_indices(&mut self, expression: &Expression) {
        let names = expression.names().into_iter().filter(|name| !self.constants.knows(name));
        self.indices.extend(names.map(|name| Name { text: name.into(), span: expression.span }));
    }

    /// An expression that may not use loop indices.
    fn constant(&self, node: Node<'_>) -> Result<Expression> {
        match node.expression()?.names().into_iter().find(|name| !self.constants.knows(name)) {
            Some(name) => Err(node.error(format_args!(
                "there is no constant `{name}`, and a loop's index cannot stand here; {}",
                suggest(name, self.constants.names())
            ))),
            None => node.expression(),
        }
    }

    /// An expression that may use loop indices.
    fn expression(&mut self, node: Node<'_>) -> Result<Expression> {
        node.expression().inspect(|expression| self.collect_indices(expression))
    }

    /// An expression, or one with a type, as in `{ f32 = 1.0 }`.
    fn scalar(&mut self, node: Node<'_>) -> Result<Scalar> {
        if let Some(value) = node.truth() {
            return Ok(Scalar { value, ty: None });
        }
        if !node.value.is_table() {
            return Ok(Scalar { value: self.expression(node)?, ty: None });
        }
        match &node.table()?.entries()[..] {
            [(ty, value)] => {
                Ok(Scalar { ty: Some(element_type(node.document, ty)?), value: self.expression(*value)? })
            }
            _ => Err(node.error("expected a type and a number, as in { f32 = 1.0 }; a struct is a list")),
        }
    }

    /// A buffer or a variable, which only the sources can confirm, or a slice of one.
    fn place(&mut self, node: Node<'_>) -> Result<Place> {
        let text = node.value.as_str().ok_or_else(|| node.expected("a buffer's name"))?;
        let place = Place::parse(text, node.span).map_err(|cause| node.error(cause))?;
        place.expressions().for_each(|expression| self.collect_indices(expression));
        Ok(place)
    }

    fn buffer(&mut self, node: Node<'_>) -> Result<Place> {
        let place = self.place(node)?;
        let name = place.name.text.as_str();
        if !self.buffers.contains(name) {
            let hint = suggest(name, self.buffers.iter().copied());
            return Err(node.error(format_args!("there is no buffer `{name}`; {hint}")));
        }
        Ok(place)
    }

    fn flag(&mut self, node: Node<'_>) -> Result<Place> {
        if node.value.as_str().is_some_and(|text| text.contains(['<', '>', '=', '!'])) {
            return Err(node.error("a flag is one i32 or u32 element of a buffer, or one byte, not a condition; set it in a kernel, or with a `map` step"));
        }
        self.buffer(node)
    }

    fn whole_buffer(&mut self, node: Node<'_>) -> Result<Place> {
        let place = self.buffer(node)?;
        if place.is_whole() { Ok(place) } else { Err(node.error("a swap takes whole buffers, not slices")) }
    }

    fn operand(&mut self, node: Node<'_>) -> Result<Operand> {
        match node.value {
            DeValue::String(text) if text.contains('[') || self.buffers.contains(text.trim()) => {
                self.buffer(node).map(Operand::Buffer)
            }
            DeValue::Boolean(value) => Ok(Operand::Bool(*value)),
            DeValue::Array(_) => node.each(|field| self.operand(field)).map(Operand::Struct),
            _ => self.scalar(node).map(Operand::Number),
        }
    }
}

fn extents<'a>(node: Node<'a>, read: impl FnMut(Node<'a>) -> Result<Expression>) -> Result<Vec<Expression>> {
    let extents = node.one_or_each(read)?;
    let is_valid = (1..=3).contains(&extents.len());
    if is_valid { Ok(extents) } else { Err(node.error("expected one to three extents, x first")) }
}

fn access(node: Node<'_>) -> Result<Access> {
    const SPELLINGS: [(&str, Access); 3] =
        [("read", Access::READ), ("write", Access::WRITE), ("read_write", Access::READ_WRITE)];
    let name = node.name()?.text;
    SPELLINGS.iter().find(|(spelling, _)| *spelling == name).map(|(_, access)| *access).ok_or_else(|| {
        let hint = suggest(&name, SPELLINGS.map(|(spelling, _)| spelling));
        node.error(format_args!("there is no effect `{name}`; {hint}"))
    })
}
