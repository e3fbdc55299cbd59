//! A loop's body as a flow of values from the start of a pass to its end.

use std::collections::{BTreeSet, HashMap};

use graphlaunch_ir::{Expr, ScalarType, Var};

use crate::operation::{Checked, Input, Operation, needed_steps};
use crate::{Array, ArrayId, Boundary};

/// Three of something, slowest axis first. Grids with fewer axes lack the first ones.
pub(super) type Axes<T> = [T; 3];

/// For each axis, a number of cells at the low side and at the high side.
pub(super) type Margins = Axes<[usize; 2]>;

/// The most passes in a launch.
pub(super) const MAX_PASSES: u64 = 1024;

// Bounds on a kernel, for its size and its time to compile.
const MAX_REACH: usize = 8;
const MAX_UPDATES: usize = 64;
const MAX_INPUTS: usize = 256;

/// What an array holds at some point of a pass. Swaps move values and make none.
pub(super) struct Value {
    pub ty: ScalarType,
    pub extents: Axes<usize>,
}

/// An array that lasts from one pass to the next. Field number `n` starts a pass with value number `n`.
pub(super) struct Field {
    pub id: ArrayId,
    pub start: usize,
    pub end: usize,
    pub can_swap: bool,
}

/// An operation on values.
pub(super) struct Update {
    pub operation: Operation,
    /// For each input that is a field's cell: the value, and the offsets.
    pub taps: Vec<Option<(usize, Axes<i64>)>>,
    pub result: usize,
}

pub(super) struct Body {
    pub index: Var,
    pub values: Vec<Value>,
    pub fields: Vec<Field>,
    /// The updates in order. None reads a neighbour in a value that its own stage makes.
    pub stages: Vec<Vec<Update>>,
    /// The extents that hold every value.
    pub domain: Axes<usize>,
    /// Whether some stencil wraps around each axis.
    pub wraps: Axes<bool>,
    /// Whether some stencil meets another kind of boundary along each axis.
    pub ends: Axes<bool>,
    /// For each array, whether a later pass needs what it holds between two passes.
    pub carried: Vec<bool>,
    /// The arrays that every pass overwrites unread.
    pub spares: Vec<ArrayId>,
    /// Whether some of those are needed after the loop.
    pub leaves_more: bool,
    /// How many of the numbers and broadcast elements change with the pass.
    pub varying_numbers: usize,
    /// For each count of passes, the halo: how far invalid values spread inwards from a tile's sides.
    margins: Vec<Margins>,
}

pub(super) fn padded<T: Copy>(items: &[T], filler: T) -> Axes<T> {
    std::array::from_fn(|axis| (axis + items.len()).checked_sub(3).map_or(filler, |at| items[at]))
}

pub(super) fn depends_on(value: &Expr, index: Var) -> bool {
    let mut found = false;
    value.each_var(&mut |var| found |= var == index);
    found
}

fn operations(steps: &[Checked]) -> impl Iterator<Item = &Operation> + Clone {
    steps
        .iter()
        .filter_map(|step| if let Checked::Operation(operation) = step { Some(&**operation) } else { None })
}

fn written(steps: &[Checked]) -> BTreeSet<ArrayId> {
    let written = |step: &Checked| match step {
        Checked::Operation(operation) => [operation.to; 2],
        Checked::Swap(one, other) => [*one, *other],
    };
    steps.iter().flat_map(written).collect()
}

/// The arrays that are needed before a pass, however many passes follow it.
fn carried(arrays: &[Array], steps: &[Checked]) -> Vec<bool> {
    let mut carried = vec![false; arrays.len()];
    loop {
        let mut live: Vec<bool> =
            arrays.iter().zip(&carried).map(|(array, is)| array.live_after || *is).collect();
        needed_steps(steps, &mut live);
        if live == carried {
            return carried;
        }
        carried = live;
    }
}

/// The arrays whose contents before the loop are read in its first two passes.
fn read_early(arrays: usize, steps: &[Checked]) -> BTreeSet<ArrayId> {
    let mut origins: Vec<Option<ArrayId>> = (0..arrays).map(|id| Some(ArrayId(id))).collect();
    let mut read = BTreeSet::new();
    for step in steps.iter().chain(steps) {
        match step {
            Checked::Swap(one, other) => origins.swap(one.0, other.0),
            Checked::Operation(operation) => {
                read.extend(operation.reads().filter_map(|id| origins[id.0]));
                origins[operation.to.0] = None;
            }
        }
    }
    read
}

/// Refuses operations that a tile cannot do.
fn check_operations(steps: &[Checked]) -> Result<(), String> {
    let written = written(steps);
    for operation in operations(steps) {
        let is_changing = |input: &Input| matches!(input, Input::Broadcast(id) if written.contains(id));
        let fault = if operation.reduction.is_some() {
            "is a reduction, which needs every cell"
        } else if !operation.is_harmless {
            "has a loop, a subscript or a side effect, so it cannot run on the stale cells of a halo"
        } else if operation.inputs.iter().any(is_changing) {
            "broadcasts an element that the loop changes"
        } else {
            continue;
        };
        let site = operation.function.as_ref().map(|function| format!(" at {}", function.site));
        return Err(format!("the formula{} {fault}", site.unwrap_or_default()));
    }
    let inputs: usize = operations(steps).map(|operation| operation.inputs.len()).sum();
    match operations(steps).count() {
        0 => Err("no pass computes anything that the next one reads".into()),
        count if count > MAX_UPDATES || inputs > MAX_INPUTS => {
            Err("the body is too long for one kernel".into())
        }
        _ => Ok(()),
    }
}

impl Body {
    pub fn new(arrays: &[Array], all_steps: &[Checked], index: Var) -> Result<Self, String> {
        let carried = carried(arrays, all_steps);
        let steps = needed_steps(all_steps, &mut carried.clone());
        check_operations(&steps)?;

        let mut gridded = written(&steps);
        let inputs = || operations(&steps).flat_map(|operation| &operation.inputs);
        gridded
            .extend(inputs().filter(|input| !matches!(input, Input::Broadcast(_))).filter_map(Input::array));
        let read_early = read_early(arrays.len(), all_steps);
        if gridded.iter().any(|id| carried[id.0] && !arrays[id.0].live_after && !read_early.contains(id)) {
            return Err("the body swaps a temporary that may have no value yet".into());
        }
        // Maps need no grid, so theirs is a line whatever the shapes.
        let is_line = !operations(&steps).any(Operation::needs_indices);
        let shape =
            |id: ArrayId| if is_line { vec![arrays[id.0].cells()] } else { arrays[id.0].shape.clone() };
        let ranks: BTreeSet<usize> = gridded.iter().map(|id| shape(*id).len()).collect();
        let is_reshaped = |operation: &Operation| {
            operation
                .inputs
                .iter()
                .any(|input| matches!(input, Input::Cell(id) if shape(*id) != shape(operation.to)))
        };
        if ranks.len() > 1 || ranks.last() > Some(&3) || operations(&steps).any(is_reshaped) {
            return Err("its buffers do not lie on one grid of up to three axes".into());
        }

        let spares: Vec<ArrayId> = written(all_steps).into_iter().filter(|id| !carried[id.0]).collect();
        let leaves_more = spares.iter().any(|id| arrays[id.0].live_after);
        let mut tables = (0..arrays.len()).map(ArrayId).filter(|id| arrays[id.0].advances);
        if tables.any(|id| leaves_more || gridded.contains(&id) || spares.contains(&id)) {
            return Err("a slice moves from pass to pass".into());
        }
        let varies = |input: &&Input| match input {
            Input::Number(value, _) => depends_on(value, index),
            _ => input.array().is_some_and(|id| arrays[id.0].advances),
        };
        let mut body = Self {
            index,
            values: Vec::new(),
            fields: Vec::new(),
            stages: Vec::new(),
            domain: [1; 3],
            wraps: [false; 3],
            ends: [false; 3],
            leaves_more,
            varying_numbers: inputs().filter(varies).count(),
            margins: Vec::new(),
            carried,
            spares,
        };
        body.trace(arrays, &steps, &gridded, |id| Value {
            ty: arrays[id.0].ty,
            extents: padded(&shape(id), 1),
        });
        body.find_boundaries()?;
        body.margins = body.find_margins();
        Ok(body)
    }

    /// Follows the values through one pass.
    fn trace(
        &mut self,
        arrays: &[Array],
        steps: &[Checked],
        gridded: &BTreeSet<ArrayId>,
        new_value: impl Fn(ArrayId) -> Value,
    ) {
        let mut held: HashMap<ArrayId, usize> = HashMap::new();
        for &id in gridded.iter().filter(|id| self.carried[id.0]) {
            let start = self.values.len();
            held.insert(id, start);
            self.fields.push(Field { id, start, end: start, can_swap: arrays[id.0].can_swap });
            self.values.push(new_value(id));
        }
        let (mut stage, mut first_of_stage) = (Vec::new(), self.values.len());
        for step in steps {
            match step {
                Checked::Swap(one, other) => {
                    let moved = [(*other, held.remove(one)), (*one, held.remove(other))];
                    held.extend(moved.into_iter().filter_map(|(id, value)| Some((id, value?))));
                }
                Checked::Operation(operation) => {
                    let tap = |input: &Input| match input {
                        Input::Cell(id) => Some((held[id], [0; 3])),
                        Input::Near(id, offsets) => Some((held[id], padded(offsets, 0))),
                        _ => None,
                    };
                    let result = self.values.len();
                    let mut near = operation.inputs.iter().filter(|input| matches!(input, Input::Near(..)));
                    if near.any(|input| tap(input).is_some_and(|(value, _)| value >= first_of_stage)) {
                        self.stages.push(std::mem::take(&mut stage));
                        first_of_stage = result;
                    }
                    let taps = operation.inputs.iter().map(tap).collect();
                    stage.push(Update { operation: (**operation).clone(), taps, result });
                    held.insert(operation.to, result);
                    self.values.push(new_value(operation.to));
                }
            }
        }
        self.stages.push(stage);
        self.fields.iter_mut().for_each(|field| field.end = held[&field.id]);
    }

    fn find_boundaries(&mut self) -> Result<(), String> {
        for axis in 0..3 {
            let extents = || self.values.iter().map(|value| value.extents[axis]);
            let (least, most) = (extents().min().unwrap_or(1), extents().max().unwrap_or(1));
            self.domain[axis] = most;
            for update in self.stages.iter().flatten() {
                for &(value, offsets) in update.taps.iter().flatten() {
                    let shortfall = self.shortfall(update, value, axis);
                    if offsets[axis].unsigned_abs() as usize + shortfall > MAX_REACH {
                        return Err(format!("a stencil reaches more than {MAX_REACH} cells"));
                    }
                    if offsets[axis] != 0 || shortfall > 0 {
                        let kind = if update.operation.boundary == Boundary::Wrap {
                            &mut self.wraps
                        } else {
                            &mut self.ends
                        };
                        kind[axis] = true;
                    }
                }
            }
            if self.wraps[axis] && least != most {
                return Err("it wraps around buffers of different extents".into());
            }
        }
        if self.domain.iter().any(|extent| *extent >= 1 << 30) {
            return Err("an axis has 2^30 cells or more".into());
        }
        Ok(())
    }

    /// By how many cells `value` is shorter than the result of `update`.
    fn shortfall(&self, update: &Update, value: usize, axis: usize) -> usize {
        self.values[update.result].extents[axis].saturating_sub(self.values[value].extents[axis])
    }

    fn find_margins(&self) -> Vec<Margins> {
        let widest = |one: Margins, other: Margins| -> Margins {
            std::array::from_fn(|axis| [0, 1].map(|side| one[axis][side].max(other[axis][side])))
        };
        let mut wrong = vec![Margins::default(); self.values.len()];
        let mut table = vec![Margins::default()];
        for pass in 0..MAX_PASSES as usize {
            for update in self.updates() {
                let through = |&(value, offsets): &(usize, Axes<i64>)| -> Margins {
                    std::array::from_fn(|axis| {
                        let clamps = update.operation.boundary == Boundary::Clamp;
                        let back = if clamps { self.shortfall(update, value, axis) as i64 } else { 0 };
                        let reach = [back.max(-offsets[axis]), offsets[axis].max(0)];
                        [0, 1].map(|side| wrong[value][axis][side] + reach[side] as usize)
                    })
                };
                wrong[update.result] =
                    update.taps.iter().flatten().map(through).fold(Margins::default(), widest);
            }
            let ends: Vec<Margins> = self.fields.iter().map(|field| wrong[field.end]).collect();
            wrong[..ends.len()].copy_from_slice(&ends);
            table.push(ends.into_iter().fold(table[pass], widest));
        }
        table
    }

    /// The halo: how far invalid values spread inwards from a tile's sides in up to `passes` passes.
    pub fn margins(&self, passes: u64) -> Option<&Margins> {
        self.margins.get(usize::try_from(passes).ok()?)
    }

    pub fn updates(&self) -> impl Iterator<Item = &Update> {
        self.stages.iter().flatten()
    }

    /// The fields that a pass changes.
    pub fn changed(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| field.end != field.start)
    }
}
