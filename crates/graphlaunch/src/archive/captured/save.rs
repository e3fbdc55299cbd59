//! Works out all that a graph's captured steps need, and writes it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_archive::captured::layout::Layout;
use graphlaunch_archive::captured::regions::{AddressMap, Kind, Region};
use graphlaunch_archive::captured::relocate::{Reached, check_portable};
use graphlaunch_archive::captured::stored::{self, Captured, Captures, Contents, Place, Span};
use graphlaunch_archive::container::{CodeKind, Writer};
use graphlaunch_archive::manifest::View;
use graphlaunch_captured::{Module, has_changed};
use graphlaunch_cuda::{Gpu, cubin_variables};
use graphlaunch_ir::{
    CaptureId, Declared, Expr, Number, Op, Program, ScalarType, Slice, Step, Storage, Subgraph, captured,
};
use graphlaunch_runtime::Resolved;

use crate::archive::SaveOptions;
use crate::buffer::{Allocation, Part};
use crate::{Buffer, Device, Error, Graph, Result};

/// The most alignment that a kernel can depend on: that of its widest load.
const WIDEST_ACCESS: u64 = 16;
const ALLOCATION_ALIGNMENT: u64 = 256;
/// How much of a buffer is searched for addresses at a time.
const SEARCHED: u64 = 4 << 20;

/// Identifies a captured step of a graph. The copies that compiling makes of a step share its key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Capture(CaptureId),
    Subgraph(*const Subgraph),
}

impl Key {
    fn of(op: &Op) -> Option<Self> {
        match op {
            Op::Capture(id, _) => Some(Self::Capture(*id)),
            Op::Subgraph(subgraph) => Some(Self::Subgraph(Arc::as_ptr(subgraph))),
            _ => None,
        }
    }
}

/// A captured step as nodes with addresses.
struct CapturedStep<'a> {
    step: &'a Step,
    key: Key,
    nodes: captured::Graph,
    /// Each operand that is not a loaded capture's own memory, and where the code was told that it is.
    operands: Vec<(Operand, Range<u64>)>,
    /// Stand-in buffers that the code was given for operands with no fixed address.
    _stand_ins: Vec<Buffer<u8>>,
}

#[derive(Clone)]
struct Operand {
    part: Part,
    writes: bool,
    alignment: u64,
}

struct Variable {
    module: usize,
    symbol: String,
    range: Range<u64>,
    has_changed: bool,
    /// What it points to, if it is a pointer.
    pointee: Option<Place>,
}

/// The captured steps of one graph, relocated.
pub struct RelocatedCaptures<'a> {
    pub(super) graph: &'a Graph,
    address_map: AddressMap<'a>,
    modules: Vec<Module>,
    /// All that the modules have.
    variables: Vec<Variable>,
    reached: Reached,
    layout: Layout,
    steps: HashMap<Key, (Vec<Operand>, Vec<stored::Node>)>,
    /// The graph's buffers and those that are named, but for temporaries.
    pub(super) buffers: Vec<Arc<Allocation>>,
}

impl<'a> RelocatedCaptures<'a> {
    /// None if `program` has no captured step. Nothing runs on the device.
    pub fn new(graph: &'a Graph, program: &Program, options: &SaveOptions) -> Result<Option<Self>> {
        let captures =
            program.all_steps().filter_map(|step| Some((step, Key::of(&step.op)?, step.op.declared()?)));
        let blame = |step: &Step, error: Error| error.within(program.title(&step.op)).at(&step.site);
        let inspect =
            |(step, key, declared)| inspect(graph, step, key, declared).map_err(|error| blame(step, error));
        let inspected = captures.map(inspect).collect::<Result<Vec<_>>>()?;
        if inspected.is_empty() {
            return Ok(None);
        }
        let (device, gpu) = (&graph.device, graph.device.gpu("captured code")?);
        // The graph's own runs may be writing memory that is not in any buffer.
        device.context.with_memory(&(0..u64::MAX), false, || ()).map_err(Error::backend)?;

        let loaded = &graph.resources.loaded;
        let kernels = inspected.iter().flat_map(|one| one.nodes.launches()).map(|launch| &*launch.kernel);
        // SAFETY: whoever recorded the steps vouched that their kernels live as long as the graph.
        let modules = unsafe { graphlaunch_captured::modules(gpu, &kernels.collect::<Vec<_>>(), loaded) }
            .map_err(Error::captured)?;
        let mut variables = variables(device, gpu, &modules)?;

        let lasting =
            |buffer: &&Arc<Allocation>| buffer.storage != Storage::Temporary && !buffer.is_private();
        let buffers: Vec<_> =
            graph.resources.buffers.values().chain(options.named()).filter(lasting).cloned().collect();
        let of_buffers = buffers.iter().enumerate().map(|(number, buffer)| Region {
            range: buffer.describe().range(),
            kind: Kind::Buffer(number),
            label: format!("`{}`", buffer.name()).into(),
        });
        let of_variables = variables.iter().enumerate().map(|(number, variable)| Region {
            range: variable.range.clone(),
            kind: Kind::Variable(number),
            label: label(&variable.symbol).into(),
        });
        let described =
            loaded.iter().flat_map(|loaded| loaded.regions()).chain(options.regions.iter().cloned());
        let address_map =
            AddressMap::new(of_buffers.chain(of_variables).chain(described).collect(), |address| {
                gpu.locate(address)
            });

        let (mut reached, mut steps) = (Reached::default(), HashMap::new());
        for CapturedStep { step, key, nodes, operands, .. } in &inspected {
            let (mut operands, ranges): (Vec<_>, Vec<_>) = operands.iter().cloned().unzip();
            let relocated = reached
                .step(&address_map, nodes, &ranges)
                .map_err(|cause| blame(step, Error::input(cause)))?;
            operands.extend(relocated.undeclared.iter().map(|number| {
                let buffer = &buffers[*number];
                Operand {
                    part: Part::whole(buffer.clone()),
                    writes: true,
                    alignment: alignment(buffer.address),
                }
            }));
            steps.insert(*key, (operands, relocated.nodes));
        }
        for (number, variable) in
            variables.iter_mut().enumerate().filter(|(_, variable)| variable.has_changed)
        {
            reached.variable(number);
            // Libraries keep the addresses of their tables so.
            if let Ok(word) = read(device, variable.range.clone())?.try_into().map(u64::from_le_bytes) {
                variable.pointee =
                    address_map.find(word).and_then(|region| reached.private_place(&region, word));
            }
        }
        if let Some(doubt) = reached.doubts.first().filter(|_| options.skips_proof) {
            return Err(Error::input(format!(
                "{doubt}, unless those are stale bytes; only verifying the file can tell"
            )));
        }
        let places = steps.values_mut().flat_map(|(_, nodes)| nodes).flat_map(|node| node.work.places_mut());
        let layout = reached
            .settle(places.chain(variables.iter_mut().filter_map(|variable| variable.pointee.as_mut())));
        let plan = Self { graph, address_map, modules, variables, reached, layout, steps, buffers };
        plan.check_operands(options).map(|()| Some(plan))
    }

    /// Looks for addresses in the buffers that the steps reach, if their types could hold any.
    fn check_operands(&self, options: &SaveOptions) -> Result<()> {
        let is_reached = |buffer: &Arc<Allocation>| {
            let mut operands = self.steps.values().flat_map(|(operands, _)| operands);
            operands.any(|operand| Arc::ptr_eq(&operand.part.allocation, buffer))
                && !options.blank.iter().any(|blank| Arc::ptr_eq(blank, buffer))
        };
        let may_hold = |ty| matches!(ty, ScalarType::U8 | ScalarType::I8 | ScalarType::U64 | ScalarType::I64);
        for buffer in self.buffers.iter().filter(|buffer| may_hold(buffer.ty) && is_reached(buffer)) {
            let (range, label) = (buffer.describe().range(), format!("`{}`", buffer.name()));
            for start in (range.start.next_multiple_of(8)..range.end).step_by(SEARCHED as usize) {
                let bytes = read(&self.graph.device, start..range.end.min(start + SEARCHED))?;
                self.check_contents(&label, start - range.start, &bytes)?;
            }
        }
        Ok(())
    }

    fn check_contents(&self, label: &str, offset: u64, bytes: &[u8]) -> Result<()> {
        let Some((at, pointee)) = self.address_map.stored_address(bytes) else { return Ok(()) };
        Err(Error::input(format!(
            "captured code reaches {label}, which at byte {} holds a stored pointer to {}. That would mean nothing in another \
             process; store offsets instead, or let the graph store the pointer, in a temporary",
            offset + at as u64,
            pointee.label
        )))
    }

    /// One step. `view` adds an operand's buffer to the manifest.
    pub fn step(&self, op: &Op, mut view: impl FnMut(&Part) -> Result<View>) -> Result<Captured> {
        let (operands, nodes) = Key::of(op)
            .and_then(|key| self.steps.get(&key))
            .ok_or_else(|| Error::other("internal error: a captured step was not inspected"))?;
        let operand = |Operand { part, writes, alignment }: &Operand| {
            Ok(stored::Operand { view: view(part)?, writes: *writes, alignment: *alignment })
        };
        let operands = operands.iter().map(operand).collect::<Result<_>>()?;
        Ok(Captured { operands, unknown: op.unknown_effects().is_some(), nodes: nodes.clone() })
    }

    /// Stores the code and the private memory. Only a file that `has_entries` can say what is constant.
    pub fn write(&self, writer: &mut Writer<'_>, has_entries: bool) -> Result<Captures> {
        let (device, profile) = (&self.graph.device, self.graph.device.profile());
        let cubins = self
            .modules
            .iter()
            .map(|module| writer.code(CodeKind::Cubin, &module.cubin).map_err(Error::archive))
            .collect::<Result<_>>()?;
        let mut pieces = |range: &Range<u64>, label: &str, is_searched: bool, keeps_zeros| {
            writer
                .pieces(0..range.end - range.start, keeps_zeros, |offset, bytes| {
                    read_into(device, range.start + offset, bytes)?;
                    if is_searched { self.check_contents(label, offset, bytes) } else { Ok(()) }
                })
                .map_err(Error::archive)?
        };
        let mut variables = Vec::new();
        for variable in self.reached.variables.iter().map(|number| &self.variables[*number]) {
            let Variable { module, symbol, range, has_changed, pointee } = variable;
            let value = match pointee {
                Some(place) => Contents::Address(*place),
                None if *has_changed => Contents::Pieces(pieces(range, &label(symbol), true, true)?),
                None => Contents::Initial,
            };
            variables.push(stored::Variable {
                cubin: *module,
                symbol: symbol.into(),
                bytes: range.end - range.start,
                value,
            });
        }
        let mut data = Vec::new();
        for Region { range, kind, label } in self.reached.data() {
            let at = Span { start: self.layout.offset(range.start), bytes: range.end - range.start };
            data.push(stored::Data {
                at,
                pieces: pieces(
                    range,
                    label,
                    matches!(kind, Kind::Data { may_hold_addresses: true, .. }),
                    false,
                )?,
                constant: has_entries && matches!(kind, Kind::Data { is_constant: true, .. }),
            });
        }
        let kernel = |kernel: &Arc<captured::Kernel>| stored::Kernel {
            cubin: self
                .modules
                .iter()
                .position(|module| module.handle == kernel.module)
                .expect("each kernel's module was found"),
            symbol: (&kernel.symbol).into(),
            settings: kernel.settings.iter().map(|(setting, value)| (*setting as i32, *value)).collect(),
        };
        Ok(Captures {
            architecture: profile.architecture,
            multiprocessors: profile.multiprocessors,
            cubins,
            kernels: self.reached.kernels.iter().map(kernel).collect(),
            variables,
            areas: self.layout.areas(),
            data,
        })
    }

    /// All that a run may change, apart from the graph's own buffers and scratch.
    pub(super) fn state(&self) -> impl Iterator<Item = Range<u64>> {
        let changing =
            self.reached.data().filter(|region| !matches!(region.kind, Kind::Data { is_constant: true, .. }));
        let data = changing.map(|region| region.range.clone());
        let buffers = self.buffers.iter().filter(|buffer| self.graph.resources.find(buffer).is_none());
        data.chain(self.variables.iter().map(|variable| variable.range.clone()))
            .chain(buffers.map(|buffer| buffer.describe().range()))
    }

    /// The addresses that a pointer which was not found might hold.
    pub(super) fn addresses(&self) -> Vec<Range<u64>> {
        let reached = self.reached.memory.values().chain(self.address_map.known());
        Layout::pages(reached.map(|region| region.range.clone()))
    }

    pub(super) fn doubts(&self) -> &[String] {
        &self.reached.doubts
    }
}

fn label(symbol: &str) -> String {
    format!("the variable {}", graphlaunch_names::readable(symbol))
}

fn alignment(address: u64) -> u64 {
    1 << (address | WIDEST_ACCESS).trailing_zeros()
}

fn read_into(device: &Device, address: u64, bytes: &mut [u8]) -> Result<()> {
    // SAFETY: the callers' ranges are regions that the graph's steps use, so they are alive.
    unsafe { device.backend().read(address, bytes) }.map_err(Error::backend)
}

pub(super) fn read(device: &Device, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    read_into(device, range.start, &mut bytes).map(|()| bytes)
}

fn variables(device: &Device, gpu: &Gpu, modules: &[Module]) -> Result<Vec<Variable>> {
    let mut found = Vec::new();
    for (position, module) in modules.iter().enumerate() {
        for variable in cubin_variables(&module.cubin) {
            // One that the driver hides cannot have been set by the host.
            // SAFETY: the module's kernels are alive.
            let Some(range) = (unsafe { gpu.find_variable(module.handle, variable.symbol) }) else {
                continue;
            };
            let has_changed = has_changed(&variable, &read(device, range.clone())?);
            if has_changed && !variable.linked.is_empty() {
                let label = label(variable.symbol);
                return Err(Error::input(format!(
                    "{label} of a captured kernel holds stored pointers, and has been changed"
                )));
            }
            found.push(Variable {
                module: position,
                symbol: variable.symbol.into(),
                range,
                has_changed,
                pointee: None,
            });
        }
    }
    Ok(found)
}

const VALUE_CHANGES: &str = "the code asks for a value that changes, and a file holds only one capture of it; `fill` the value into a buffer, and let the kernel read it there";

/// The nodes of a captured step. If it is code, that is called once, into a graph that never runs.
fn inspect<'a>(graph: &Graph, step: &'a Step, key: Key, declared: &Declared) -> Result<CapturedStep<'a>> {
    let device = &graph.device;
    device.gpu("captured code")?;
    let values = declared
        .values
        .iter()
        .map(Expr::constant)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::input(VALUE_CHANGES))?;
    let (mut ranges, mut operands, mut stand_ins) = (Vec::new(), Vec::new(), Vec::new());
    for (Slice { buffer, start, len }, access) in &declared.operands {
        let allocation = &graph.resources.buffers[*buffer];
        let (size, name) = (allocation.ty.size() as u64, allocation.name());
        let varies = || {
            Error::input(format!(
                "the length of its view of `{name}` changes, and a file holds only one capture of it"
            ))
        };
        let bytes = len.count().ok_or_else(varies)? * size;
        let address = match start.count() {
            Some(first) if allocation.storage != Storage::Temporary => allocation.address + first * size,
            _ => {
                // The stand-in must not be better aligned than the real operand is on any pass.
                let offset = (allocation.address | (common_bits(start) * size)) % ALLOCATION_ALIGNMENT;
                let offset = offset & offset.wrapping_neg();
                stand_ins.push(device.allocate(
                    &name,
                    ScalarType::U8,
                    vec![(offset + bytes + 1) as usize],
                    Storage::Device,
                )?);
                stand_ins[stand_ins.len() - 1].address()? + offset
            }
        };
        ranges.push(address..address + bytes);
        if !allocation.is_private() {
            let part =
                Part { allocation: allocation.clone(), start: start.clone(), len: len.clone(), shape: None };
            operands.push((
                Operand { part, writes: access.writes, alignment: alignment(address) },
                address..address + bytes,
            ));
        }
    }
    let nodes = match (key, &step.op) {
        (Key::Capture(id), _) => {
            let code = &graph.resources.attachments.captures[id];
            device.context.synchronize(&code.stream).map_err(Error::backend)?;
            let capture = code.bind(Resolved { ranges, values, staged: false });
            device.backend().read_capture(&capture).map_err(Error::backend)?.flattened()
        }
        (_, op) => {
            let start_of = |slice: &Slice| {
                let mut given = declared.operands.iter().zip(&ranges);
                given.find(|((own, _), _)| own == slice).map_or(0, |(_, range)| range.start)
            };
            let subgraph = if let Op::Subgraph(subgraph) = op { Some(subgraph) } else { None };
            subgraph
                .and_then(|subgraph| subgraph.to_graph(&graph.program, start_of))
                .ok_or_else(|| Error::input(VALUE_CHANGES))?
        }
    };
    check_portable(&nodes).map_err(Error::input)?;
    Ok(CapturedStep { step, key, nodes, operands, _stand_ins: stand_ins })
}

/// A number whose lowest set bit divides every value of `start`; 0 if they are all 0.
fn common_bits(start: &Expr) -> u64 {
    use graphlaunch_ir::Operator::{Add, Multiply, Subtract};
    let lowest = |bits: u64| bits & bits.wrapping_neg();
    match start {
        Expr::Number(Number::Int(whole)) => lowest(*whole as u64) % ALLOCATION_ALIGNMENT,
        Expr::Binary(Add | Subtract, pair) => lowest(common_bits(&pair.0) | common_bits(&pair.1)),
        Expr::Binary(Multiply, pair) => common_bits(&pair.0) * common_bits(&pair.1) % ALLOCATION_ALIGNMENT,
        Expr::AtMost(inner, _) => common_bits(inner),
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use graphlaunch_ir::{Operator, Var};

    use super::*;

    #[test]
    fn a_moving_view_is_taken_for_no_better_aligned_than_it_is() {
        let scaled =
            |factor| Expr::Var(Var::fresh()).at_most(9).binary(Operator::Multiply, Expr::int(factor));
        let starts = [
            Expr::int(0),
            scaled(1),
            scaled(24),
            scaled(1024),
            scaled(64).binary(Operator::Add, Expr::int(6)),
        ];
        assert_eq!(starts.each_ref().map(common_bits), [0, 1, 8, 0, 2]);
    }
}
