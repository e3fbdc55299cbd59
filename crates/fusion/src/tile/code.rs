//! The tiled kernel: loads the patch, makes the passes, and stores the cells that are still valid.

use std::collections::HashMap;

use graphlaunch_ir::{Expr, ScalarType};

use super::body::{Axes, Body, Update, depends_on};
use super::exchange::{AtBoundary, Exchange, Handover, Import, Source, slot_threads};
use super::in_later_pass;
use super::layout::{Layout, Tiling};
use super::model::Demand;
use crate::operation::Input;
use crate::writer::{Bound, Writer, c_type, emit, pack_type};
use crate::{Argument, Array, ArrayId, Kernel, Launch};

const MAX_UNROLLED: f64 = 800.0;
const AXES: Axes<&str> = ["z", "y", "x"];

/// The argument that says how many passes to make, which may be fewer than the tiling's.
pub(super) fn pass_count(passes: u64) -> Argument {
    Argument::Number(Expr::int(passes), ScalarType::I32)
}

/// The kernel, its launch, and which argument is the [`pass_count`]. The changed fields go to `targets`.
pub(super) fn write(
    arrays: &[Array],
    body: &Body,
    layout: &Layout,
    exchange: &Exchange,
    targets: &[ArrayId],
    demand: &Demand,
) -> (Kernel, Launch, usize) {
    let tiling = &layout.tiling;
    let mut writer = Writer::new(arrays);
    let passes = writer.number(Expr::int(tiling.passes), ScalarType::I32);
    let mut tile = Tile { writer, body, layout, tiling, cells: Vec::new(), taken: HashMap::new() };
    tile.place();
    let bound = tile.bind();
    tile.load();

    tile.writer.line("int pass = 0;");
    // Unrolling by two passes avoids the moves between registers, which is worth about 5%.
    emit!(tile.writer, "#pragma unroll {}", if demand.arithmetic <= MAX_UNROLLED { 2 } else { 1 });
    tile.writer.line("do {");
    let turn = if exchange.traffic.alternates() { exchange.traffic.set_bytes(tiling) } else { 0 };
    emit!(tile.writer, "char* const slots = (char*)gl_shared + (pass & 1) * {turn};");
    tile.pass(exchange, &bound);
    emit!(tile.writer, "}} while (++pass < {passes});");
    tile.store(targets);

    let (kernel, arguments) = tile.writer.finish("tiled", tiling.block(), Some(demand.resident));
    let launch = Launch {
        kernel: 0,
        grid: [2, 1, 0].map(|axis| layout.covers[axis].tiles as u32),
        block: [tiling.block() as u32, 1, 1],
        shared: exchange.traffic.shared_bytes(tiling) as u32,
        arguments,
    };
    (kernel, launch, 0)
}

struct Tile<'a> {
    writer: Writer<'a>,
    body: &'a Body,
    layout: &'a Layout,
    tiling: &'a Tiling,
    /// The names of the cells of each value so far.
    cells: Vec<Vec<String>>,
    /// The names of the cells of other threads, by value.
    taken: HashMap<(usize, Import), String>,
}

impl<'a> Tile<'a> {
    /// Declares, for each axis, where the patch starts, and the places in it from `skip` to `keep` to store.
    ///
    /// The cover comes as parameters, so that one kernel serves several depths.
    fn place(&mut self) {
        self.writer.line("extern __shared__ gl_pack<int, 4> gl_shared[];");
        for (axis, name) in AXES.iter().enumerate() {
            let (cover, threads, cells) =
                (self.layout.covers[axis], self.tiling.threads[axis], self.tiling.cells[axis]);
            let inner: usize = self.tiling.threads[axis + 1..].iter().product();
            let writer = &mut self.writer;
            emit!(writer, "const int thread_{name} = threadIdx.x / {inner} % {threads};");
            if cover.tiles == 1 && cover.shift == 0 && !self.body.wraps[axis] {
                emit!(writer, "const int start_{name} = thread_{name} * {cells};");
                emit!(
                    writer,
                    "const int skip_{name} = 0, keep_{name} = {} - start_{name};",
                    self.body.domain[axis]
                );
                continue;
            }
            let [stride, low, shift] = [cover.stride, cover.low, cover.shift]
                .map(|size| writer.number(Expr::int(size), ScalarType::I32));
            emit!(writer, "const int tile_{name} = (int)blockIdx.{name} * {stride} - {shift};");
            emit!(writer, "const int start_{name} = tile_{name} + thread_{name} * {cells};");
            let own = format!("{low} - thread_{name} * {cells}");
            let end = format!("{} - start_{name}", self.body.domain[axis]);
            let is_last = format!("blockIdx.{name} + 1 == gridDim.{name}");
            emit!(
                writer,
                "const int skip_{name} = gl_pin(gl_select(blockIdx.{name} == 0, -start_{name}, {own}));"
            );
            emit!(writer, "const int keep_{name} = gl_pin(gl_select({is_last}, {end}, {own} + {stride}));");
        }
        for (axis, name) in AXES.iter().enumerate() {
            let (extent, cells) = (self.body.domain[axis], self.tiling.cells[axis]);
            for place in 0..cells {
                let index = if !self.body.wraps[axis] {
                    format!("start_{name} + {place}")
                } else if place > 0 && extent.is_multiple_of(cells) {
                    format!("{name}0 + {place}")
                } else {
                    format!("((start_{name} + {place}) % {extent} + {extent}) % {extent}")
                };
                emit!(self.writer, "const int {name}{place} = {index};");
            }
        }
    }

    /// Names the updates' numbers and broadcast cells. Those that change with the pass come from tables.
    fn bind(&mut self) -> Vec<Bound<'a>> {
        let (body, passes) = (self.body, self.tiling.passes);
        let name_number = |writer: &mut Writer, value: &Expr, ty| {
            if !depends_on(value, body.index) {
                return writer.number(value.clone(), ty);
            }
            let table = writer.fresh_name();
            emit!(writer, "__shared__ {} {table}[{passes}];", c_type(ty));
            writer.line("if (threadIdx.x == 0) {");
            for pass in 0..passes {
                let number = writer.number(in_later_pass(value, body.index, pass), ty);
                emit!(writer, "{table}[{pass}] = {number};");
            }
            writer.line("}");
            format!("{table}[pass]")
        };
        let mut all = Vec::new();
        for update in body.updates() {
            let mut bound = self.writer.bind(&update.operation, name_number);
            for (input, name) in update.operation.inputs.iter().zip(&mut bound.numbers) {
                if let Input::Broadcast(id) = input {
                    let writer = &mut self.writer;
                    let (from, ty) = (writer.source(*id), c_type(writer.arrays[id.0].ty));
                    if !writer.arrays[id.0].advances {
                        *name = writer.constant(ty, &format!("*{from}"));
                        continue;
                    }
                    let table = writer.fresh_name();
                    emit!(writer, "__shared__ {ty} {table}[{passes}];");
                    emit!(
                        writer,
                        "for (int k = threadIdx.x; k < {passes}; k += blockDim.x) {table}[k] = {from}[k];"
                    );
                    *name = format!("{table}[pass]");
                }
            }
            all.push(bound);
        }
        if body.varying_numbers > 0 {
            self.writer.line("__syncthreads();");
        }
        all
    }

    /// The first cell and the place of each pack of the patch of `value`.
    fn packs(&self, value: usize) -> impl Iterator<Item = (usize, Axes<usize>)> + use<> {
        self.tiling.places().enumerate().step_by(self.layout.pack(self.body, value))
    }

    /// C for the offset of the cell at `indices` in `value`.
    fn offset(&self, value: usize, [z, y, x]: Axes<String>) -> String {
        let [_, rows, columns] = self.body.values[value].extents;
        let cells: usize = (0..3)
            .map(|axis| self.body.domain[axis] + self.tiling.threads[axis] * self.tiling.cells[axis])
            .product();
        format!(
            "(({}{z} * {rows} + {y}) * {columns} + {x})",
            if cells >= 1 << 30 { "(long long)" } else { "" }
        )
    }

    /// C for the address of a place in the patch, as one for all places and a constant.
    fn address(&self, pointer: &str, value: usize, place: Axes<usize>) -> String {
        let start = self.offset(value, AXES.map(|name| format!("start_{name}")));
        format!("{pointer} + {start} + {}", self.offset(value, place.map(|index| index.to_string())))
    }

    fn load(&mut self) {
        for field in &self.body.fields {
            let (array, width) = (&self.writer.arrays[field.id.0], self.layout.pack(self.body, field.start));
            let (ty, pack, from) = (c_type(array.ty), pack_type(array, width), self.writer.source(field.id));
            let extents = self.body.values[field.start].extents;
            for (cell, place) in self.packs(field.start) {
                let indices = [0, 1, 2].map(|axis| format!("{}{}", AXES[axis], place[axis]));
                let exists =
                    [0, 1, 2].map(|axis| format!("({} < {})", indices[axis], extents[axis])).join(" & ");
                let address = match self.body.wraps.contains(&true) {
                    true => format!("{from} + {}", self.offset(field.start, indices)),
                    false => self.address(&from, field.start, place),
                };
                let name = self.writer.fresh_name();
                emit!(self.writer, "{pack} {name} = {{}};");
                emit!(self.writer, "if ({exists}) {name} = *(const {pack}*)({address});");
                let cells =
                    (0..width).map(|at| format!("{} = {name}.at[{at}]", held(field.start, cell + at)));
                emit!(self.writer, "{ty} {};", cells.collect::<Vec<_>>().join(", "));
            }
        }
    }

    fn store(&mut self, targets: &[ArrayId]) {
        for (field, &target) in self.body.changed().zip(targets) {
            let width = self.layout.pack(self.body, field.start);
            let (pack, to) = (pack_type(&self.writer.arrays[target.0], width), self.writer.target(target));
            let extents = self.body.values[field.start].extents;
            for (cell, place) in self.packs(field.start) {
                // `&&` would make branches of these.
                let is_own = |axis: usize| {
                    let (name, place, extent) = (AXES[axis], place[axis], extents[axis]);
                    let own = format!("(skip_{name} <= {place}) & ({place} < keep_{name})");
                    if extent == self.body.domain[axis] {
                        own
                    } else {
                        format!("{own} & ({name}{place} < {extent})")
                    }
                };
                let cells: Vec<String> = (cell..cell + width).map(|cell| held(field.start, cell)).collect();
                let address = self.address(&to, field.start, place);
                emit!(self.writer, "if ({})", [0, 1, 2].map(is_own).join(" & "));
                emit!(self.writer, "    *({pack}*)({address}) = {{{{{}}}}};", cells.join(", "));
            }
        }
    }

    fn pass(&mut self, exchange: &Exchange, bound: &[Bound]) {
        let body = self.body;
        for field in &body.fields {
            let ty = c_type(body.values[field.start].ty);
            let cells =
                (0..self.tiling.patch()).map(|cell| self.writer.constant(ty, &held(field.start, cell)));
            self.cells.push(cells.collect());
        }
        let mut bound = bound.iter();
        for (stage, handover) in body.stages.iter().zip(&exchange.handovers) {
            self.hand_over(handover);
            for (update, bound) in stage.iter().zip(&mut bound) {
                let cells = self.tiling.places().map(|place| self.result(update, bound, place)).collect();
                self.cells.push(cells);
            }
        }
        for field in body.changed() {
            for (cell, name) in self.cells[field.end].iter().enumerate() {
                emit!(self.writer, "{} = {name};", held(field.start, cell));
            }
        }
    }

    fn hand_over(&mut self, handover: &Handover) {
        let (body, tiling, threads) = (self.body, self.tiling, self.tiling.threads);
        let pack = |slot: usize| {
            let slot = &handover.slots[slot];
            format!("gl_pack<{}, {}>", c_type(body.values[slot.value].ty), slot.cells.len())
        };
        let place = |slot: usize, thread: &str| {
            format!(
                "{} + ({thread}) * (int)sizeof({})",
                handover.slots[slot].offset * slot_threads(tiling),
                pack(slot)
            )
        };
        let moved = |axis: usize, by: i64| match by.rem_euclid(threads[axis] as i64) {
            0 => format!("thread_{}", AXES[axis]),
            by => format!("(thread_{} + {by}u) % {}", AXES[axis], threads[axis]),
        };
        for (at, slot) in handover.slots.iter().enumerate() {
            let cells: Vec<&str> = slot.cells.iter().map(|cell| &*self.cells[slot.value][*cell]).collect();
            let cells = cells.join(", ");
            emit!(self.writer, "*({}*)(slots + ({})) = {{{{{cells}}}}};", pack(at), place(at, "threadIdx.x"));
        }
        // Shuffles go before the barrier, where they overlap the wait.
        for transfer in handover.transfers.iter().filter(|transfer| transfer.slot.is_none()) {
            let (value, import) = (transfer.value, transfer.imports[0]);
            let (cell, lane) = (&self.cells[value][import.cell], moved(2, import.away[2]));
            let shuffle = format!("gl_shuffle({cell}, {lane}, {})", threads[2]);
            let name = self.writer.constant(c_type(body.values[value].ty), &shuffle);
            self.taken.insert((value, import), name);
        }
        if !handover.slots.is_empty() {
            self.writer.line("__syncthreads();");
        }
        for transfer in &handover.transfers {
            let Some(slot) = transfer.slot else { continue };
            let [z, y, x] = [0, 1, 2].map(|axis| moved(axis, transfer.imports[0].away[axis]));
            let mut from = place(slot, &format!("({z} * {} + {y}) * {} + {x}", threads[1], threads[2]));
            if let Some((boundary, own)) = transfer.instead {
                from = format!(
                    "gl_select<unsigned>({}, {}, {from})",
                    is_at(boundary),
                    place(own, "threadIdx.x")
                );
            }
            let name = self.writer.constant(&pack(slot), &format!("*({}*)(slots + ({from}))", pack(slot)));
            for (at, import) in transfer.imports.iter().enumerate() {
                self.taken.insert((transfer.value, *import), format!("{name}.at[{at}]"));
            }
        }
    }

    fn result(&mut self, update: &Update, bound: &Bound, place: Axes<usize>) -> String {
        let operation = &update.operation;
        let value = |at: usize| match (update.taps[at], &operation.inputs[at]) {
            (Some(tap), _) => {
                self.fetch(tap.0, &Source::of(self.body, self.tiling, update, tap, place), &bound.numbers[at])
            }
            (None, Input::Index(axis)) => {
                let axis = axis + 3 - operation.shape.len();
                format!("{}{}", AXES[axis], place[axis])
            }
            (None, _) => bound.numbers[at].clone(),
        };
        let inputs: Vec<String> = (0..operation.inputs.len()).map(value).collect();
        let result = self.writer.evaluate(bound, &inputs);
        self.writer.constant(c_type(self.body.values[update.result].ty), &result)
    }

    fn fetch(&self, value: usize, source: &Source, beyond: &str) -> String {
        match source {
            Source::Own(cell) => self.cells[value][*cell].clone(),
            Source::Import(import) => self.taken[&(value, *import)].clone(),
            Source::Beyond => beyond.into(),
            Source::Either(boundary, sources) => {
                let [there, elsewhere] = [0, 1].map(|at| self.fetch(value, &sources[at], beyond));
                format!("gl_select({}, {there}, {elsewhere})", is_at(*boundary))
            }
        }
    }
}

fn is_at(boundary: AtBoundary) -> String {
    format!("{}0 == {}", AXES[boundary.axis], boundary.start)
}

/// The variable that holds a cell of a field between passes.
fn held(field: usize, cell: usize) -> String {
    format!("field{field}_{cell}")
}
