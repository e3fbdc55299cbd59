//! The table of buffers.

use std::path::{Path, PathBuf};

use graphlaunch_arrays::Layout;
use graphlaunch_compiler::number_bits;
use graphlaunch_ir::{Number, ScalarType, Storage};

use crate::constants::{Constants, Values, check_identifier};
use crate::document::Document;
use crate::expression::{Expression, Name, Span};
use crate::node::Node;
use crate::{Error, Result};

/// The most bytes in all of a plan's buffers.
const MAX_BYTES: u64 = 1 << 40;
const MAX_RANK: usize = 32;

/// A buffer as the plan declares it.
#[derive(Clone)]
pub struct BufferSpec {
    pub name: Name,
    pub storage: Storage,
    ty: ScalarType,
    shape: Vec<Expression>,
    file_axes: Option<(Vec<Expression>, Span)>,
    start: Start<Expression>,
}

/// What a buffer holds before a run.
#[derive(Clone)]
pub enum Start<N> {
    Zeros,
    Fill(N),
    Random([N; 2]),
    /// A path in the plan.
    File(Name),
    /// A path of the caller's.
    Input(PathBuf),
}

/// A buffer once the constants are known.
pub struct Settled<'a> {
    pub spec: &'a BufferSpec,
    pub layout: Layout,
    pub bytes: u64,
    /// Its numbers fit the buffer's type.
    pub start: Start<Number>,
}

pub(crate) fn element_type(document: &Document, name: &Name) -> Result<ScalarType> {
    ScalarType::parse(&name.text).map_err(|cause| document.error(name.span, cause))
}

impl BufferSpec {
    pub(crate) fn read(name: Name, node: Node<'_>, constants: &Constants) -> Result<Self> {
        check_identifier(node.document, &name)?;
        if constants.declares(&name.text) {
            let cause = format!("`{}` is both a constant and a buffer; rename one", name.text);
            return Err(node.document.error(name.span, cause));
        }
        let table = node.table()?;
        let keys = ["type", "shape", "fill", "random", "file", "file_axes", "temporary", "pinned"];
        table.allow("a buffer", &keys)?;
        let expression = |node| constants.expression(node);
        let flag = |key| table.get(key).map_or(Ok(false), Node::boolean);
        let start = match table.one_of(["fill", "random", "file"])? {
            Some(("fill", value)) => Start::Fill(value.truth().map_or_else(|| expression(value), Ok)?),
            Some(("random", bounds)) => {
                Start::Random(bounds.pair("the least and the greatest value", expression)?)
            }
            Some((_, path)) => Start::File(path.name()?),
            None => Start::Zeros,
        };
        let storage = match (flag("temporary")?, flag("pinned")?) {
            (true, true) => return Err(node.error("a buffer cannot be both temporary and pinned")),
            (true, _) if !matches!(start, Start::Zeros) => {
                return Err(node.error("a temporary has no value before a run; give it one with a step"));
            }
            (true, _) => Storage::Temporary,
            (_, true) => Storage::Pinned,
            _ => Storage::Device,
        };
        let shape = table.require("shape")?.one_or_each(expression)?;
        if shape.len() > MAX_RANK {
            return Err(node.error(format_args!("the shape has more axes than the limit of {MAX_RANK}")));
        }
        Ok(Self {
            ty: element_type(node.document, &table.require("type")?.name()?)?,
            file_axes: table
                .get("file_axes")
                .map(|axes| axes.each(expression).map(|expressions| (expressions, axes.span)))
                .transpose()?,
            name,
            storage,
            shape,
            start,
        })
    }

    pub fn set_input(&mut self, path: &Path) -> Result<()> {
        if self.storage == Storage::Temporary {
            return Err(Error(format!("`{}` is temporary, so it takes no input", self.name.text)));
        }
        self.start = Start::Input(path.into());
        Ok(())
    }

    pub fn skip_contents(&mut self) {
        self.start = Start::Zeros;
    }

    fn settle(&self, document: &Document, values: &Values) -> Result<Settled<'_>> {
        let sizes = |expressions: &[Expression]| -> Result<Vec<usize>> {
            expressions.iter().map(|expression| values.size(document, expression, 0)).collect()
        };
        let shape = sizes(&self.shape)?;
        let permutation = |(axes, span): &(Vec<Expression>, Span)| {
            let (axes, rank) = (sizes(axes)?, shape.len());
            if axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)) {
                return Ok(axes);
            }
            Err(document
                .error(*span, format_args!("`file_axes` must name each of the {rank} axes once, from 0")))
        };
        let file_axes = self.file_axes.as_ref().map(permutation).transpose()?;
        let element = |expression: &Expression| {
            let number = values.number(document, expression)?;
            number_bits(number, self.ty)
                .map(|_| number)
                .map_err(|cause| document.error(expression.span, cause))
        };
        let start = match &self.start {
            Start::Zeros => Start::Zeros,
            Start::Fill(value) => Start::Fill(element(value)?),
            Start::Random([least, most]) => {
                let bounds = [element(least)?, element(most)?];
                let width = bounds[1].as_real() - bounds[0].as_real();
                let is_reversed = matches!(bounds.map(Number::as_whole), [Some(a), Some(b)] if a > b);
                if !width.is_finite() || width < 0.0 || is_reversed {
                    let cause = "`random` needs a finite range, with the least value first";
                    return Err(document.error(least.span, cause));
                }
                Start::Random(bounds)
            }
            Start::File(name) => Start::File(name.clone()),
            Start::Input(path) => Start::Input(path.clone()),
        };
        let bytes =
            shape.iter().fold(self.ty.size() as u64, |bytes, extent| bytes.saturating_mul(*extent as u64));
        Ok(Settled { spec: self, layout: Layout { ty: self.ty, shape, file_axes }, bytes, start })
    }
}

pub(crate) fn settle<'a>(
    document: &Document,
    specs: &'a [BufferSpec],
    values: &Values,
) -> Result<Vec<Settled<'a>>> {
    let mut total = 0u64;
    let settle_one = |spec: &'a BufferSpec| {
        let buffer = spec.settle(document, values)?;
        total = total.saturating_add(buffer.bytes);
        if total <= MAX_BYTES {
            return Ok(buffer);
        }
        let (name, Layout { ty, shape, .. }) = (&spec.name, &buffer.layout);
        let cause =
            format!("with `{}`, which is {ty}{shape:?}, the buffers pass the limit of 1 TiB", name.text);
        Err(document.error(name.span, cause))
    };
    specs.iter().map(settle_one).collect()
}
