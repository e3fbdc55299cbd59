//! A sweep's code for a few neighbouring cells: all the loads and arithmetic, then the stores.

use std::collections::HashMap;

use super::sweep::Sweep;
use crate::operation::Input;
use crate::writer::{Bound, Writer, c_type, computed_as, emit, pack_type};
use crate::{ArrayId, Boundary};

/// The state of writing the code for `width` cells, which lie in one row if the shape matters.
pub(super) struct Cells<'a, 'w> {
    writer: &'a mut Writer<'w>,
    first: &'a str,
    width: usize,
    shape: &'a [usize],
    /// The C type of an index along an axis.
    signed: &'a str,
    /// The names of the first cell's indices.
    indices: Vec<String>,
    /// The name of what each load so far gave.
    loaded: HashMap<String, String>,
    /// The cells of the arrays written so far.
    written: HashMap<ArrayId, Vec<String>>,
}

impl<'a, 'w> Cells<'a, 'w> {
    /// Writes the code for the cells from `first` on. Gives the terms of each reduction, in order.
    pub fn write(
        writer: &'a mut Writer<'w>,
        sweep: &'a Sweep,
        operations: &[Bound],
        first: &'a str,
        width: usize,
        signed: &'a str,
    ) -> Vec<Vec<String>> {
        let shape = sweep.shape().unwrap_or_default();
        let index = |axis: usize| {
            let inner: usize = shape[axis + 1..].iter().product();
            let within = if axis == 0 { String::new() } else { format!(" % {}u", shape[axis]) };
            writer.constant(signed, &format!("{first} / {inner}u{within}"))
        };
        let indices = (0..shape.len()).map(index).collect();
        let (loaded, written) = (HashMap::new(), HashMap::new());
        let mut cells = Self { writer, first, width, shape, signed, indices, loaded, written };

        let (mut terms, mut stores) = (Vec::new(), Vec::new());
        for bound in operations {
            let results = (0..width).map(|cell| cells.result(bound, cell)).collect();
            let to = bound.operation.to;
            if bound.operation.reduction.is_some() {
                terms.push(results);
            } else if cells.written.insert(to, results).is_none() && sweep.stores.contains(&to) {
                stores.push(to);
            }
        }
        for id in stores {
            let (pack, to) = (pack_type(&cells.writer.arrays[id.0], width), cells.writer.target(id));
            emit!(cells.writer, "*({pack}*)({to} + {first}) = {{{{{}}}}};", cells.written[&id].join(", "));
        }
        terms
    }

    fn result(&mut self, bound: &Bound, cell: usize) -> String {
        let operation = bound.operation;
        let value = |(input, number): (&Input, &String)| match input {
            Input::Cell(id) => match self.written.get(id) {
                Some(cells) => cells[cell].clone(),
                None => format!("{}.at[{cell}]", self.load(*id, self.first, self.width)),
            },
            Input::Broadcast(id) => format!("{}.at[0]", self.load(*id, "0", 1)),
            Input::Near(id, offsets) => self.neighbour(*id, offsets, cell, operation.boundary, number),
            Input::Number(..) => number.clone(),
            Input::Index(axis) if axis + 1 == self.shape.len() => format!("{} + {cell}", self.indices[*axis]),
            Input::Index(axis) => self.indices[*axis].clone(),
        };
        let inputs: Vec<String> = operation.inputs.iter().zip(&bound.numbers).map(value).collect();
        let result = self.writer.evaluate(bound, &inputs);
        let ty = self.writer.arrays[operation.to.0].ty;
        self.writer
            .constant(c_type(if operation.reduction.is_some() { computed_as(ty) } else { ty }), &result)
    }

    /// The name of a pack of `width` cells of `id`, from the one at `place` on.
    fn load(&mut self, id: ArrayId, place: &str, width: usize) -> String {
        let (pack, from) = (pack_type(&self.writer.arrays[id.0], width), self.writer.source(id));
        let load = format!("*(const {pack}*)({from} + {place})");
        self.loaded.entry(load).or_insert_with_key(|load| self.writer.constant(&pack, load)).clone()
    }

    fn neighbour(
        &mut self,
        id: ArrayId,
        offsets: &[i64],
        cell: usize,
        boundary: Boundary,
        beyond: &str,
    ) -> String {
        let extents = &self.writer.arrays[id.0].shape;
        let last = extents.len() - 1;
        let column = cell as i64 + offsets[last];
        let is_in_pack = extents[last] == self.shape[last] && (0..self.width as i64).contains(&column);
        let (mut place, mut tests) = (String::new(), Vec::new());
        for (axis, &extent) in extents.iter().enumerate() {
            let (offset, greatest_index) = match axis == last {
                true => (if is_in_pack { 0 } else { column }, self.shape[axis] - self.width),
                false => (offsets[axis], self.shape[axis] - 1),
            };
            let (index, signed) = (&self.indices[axis], self.signed);
            let moved = format!("{index} + {offset}");
            let along = if offset >= 0 && greatest_index as i64 + offset < extent as i64 {
                moved
            } else if boundary == Boundary::Wrap {
                format!("({index} + {}) % {extent}", offset.rem_euclid(extent as i64))
            } else {
                tests.push(format!("{moved} >= 0 && {moved} < {extent}"));
                format!("gl_clamp<{signed}>({moved}, {})", extent - 1)
            };
            place =
                if axis == 0 { format!("({along})") } else { format!("({place} * {extent} + ({along}))") };
        }
        let (width, at) = if is_in_pack { (self.width, column) } else { (1, 0) };
        let value = format!("{}.at[{at}]", self.load(id, &place, width));
        match boundary {
            Boundary::Value(_) if !tests.is_empty() => {
                format!("({} ? {value} : {beyond})", tests.join(" && "))
            }
            _ => value,
        }
    }
}
