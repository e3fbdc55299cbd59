//! Decides whether a twin is sure to round as its original does.
//!
//! PTX lets the assembler contract a `mul` and an `add` or `sub` that name no rounding mode into one `fma`,
//! which rounds once where they round twice. Call such an `add` an *open sum*. The assembler decides after it
//! has merged and moved instructions, and it may merge a non-coherent load across a store, or move it out of a
//! loop, where it may not do so with the twin's ordinary load. So a kernel gets a twin only if the assembler
//! has the same choices in both:
//!
//! - it has no open sum, so PTX fixes every rounding; or
//! - it has no load to strip, so the twin has the same instructions after its wait; or
//! - all of both come before any loop, store, barrier or call, where the two kinds of load can be merged and
//!   moved alike, and no branch or label lies between an open sum and its products.

use std::collections::{HashMap, HashSet};

use crate::code::{Listing, is_non_coherent, names_in};
use crate::{Function, Instruction, Space};

/// Stand for all that is kept in parameters, and in any other memory. The assembler may pass a stored value
/// straight to a load.
const PARAMETERS: &str = "[param]";
const MEMORY: &str = "[memory]";

/// An open sum that the twin of a kernel might round differently. `functions` are the kernel, and then all that
/// it calls. `stripped` are the starts of the loads that the twin makes ordinary.
pub(crate) fn unsettled_sum<'a>(
    functions: &[&'a Function],
    stripped: &HashSet<usize>,
) -> Option<&'a Instruction> {
    if stripped.is_empty() {
        return None;
    }
    let is_stripped = |instruction: &Instruction| stripped.contains(&instruction.span.start);
    let instructions = || functions.iter().flat_map(|function| function.instructions());
    let products = possible_products(functions);
    let is_open_sum = |instruction: &Instruction| is_open_sum(instruction, &products);
    let first = instructions().find(|instruction| is_open_sum(instruction))?;

    let mut in_callees = functions[1..].iter().flat_map(|function| function.instructions());
    let is_all_in_kernel =
        !in_callees.any(|instruction| is_stripped(instruction) || is_open_sum(instruction));
    let Some(listing) = Listing::of(functions[0]).filter(|_| is_all_in_kernel) else { return Some(first) };
    let is_late = after_loop_or_store(&listing);
    // The products that were made since the last branch or label.
    let mut nearby = HashSet::new();
    for (position, &instruction) in listing.instructions.iter().enumerate() {
        if listing.is_target[position] || matches!(instruction.opcode.as_str(), "bra" | "ret" | "exit") {
            nearby.clear();
        }
        let is_near = instruction.guard.is_none()
            && sources(instruction).iter().all(|name| !products.contains(name) || nearby.contains(name));
        if is_open_sum(instruction) && (is_late[position] || !is_near) {
            return Some(instruction);
        }
        if is_stripped(instruction) && is_late[position] {
            return Some(first);
        }
        let stays_near = is_near || is_product(instruction) && instruction.guard.is_none();
        for name in results(instruction) {
            if stays_near && ![PARAMETERS, MEMORY].contains(&name) {
                nearby.insert(name);
            } else {
                nearby.remove(name);
            }
        }
    }
    None
}

/// Whether `functions` have no open sum and no approximate instruction, so that any assembler gives the same results.
pub(crate) fn fixes_every_rounding(functions: &[&Function]) -> bool {
    let products = possible_products(functions);
    let mut instructions = functions.iter().flat_map(|function| function.instructions());
    !instructions.any(|one| is_open_sum(one, &products) || one.has("approx") || one.has("full"))
}

fn is_open_sum(instruction: &Instruction, products: &HashSet<&str>) -> bool {
    matches!(instruction.opcode.as_str(), "add" | "sub")
        && may_be_contracted(instruction)
        && sources(instruction).iter().any(|name| products.contains(name))
}

fn is_float(instruction: &Instruction) -> bool {
    let is_float_type =
        |modifier: &String| ["f16", "bf16", "f32", "f64"].iter().any(|ty| modifier.starts_with(ty));
    instruction.modifiers.iter().any(is_float_type)
}

fn may_be_contracted(instruction: &Instruction) -> bool {
    is_float(instruction) && !["rn", "rz", "rm", "rp"].iter().any(|mode| instruction.has(mode))
}

/// The assembler writes out approximate instructions, such as a division, with a multiplication at their end.
fn is_product(instruction: &Instruction) -> bool {
    instruction.opcode == "mul" && may_be_contracted(instruction)
        || instruction.has("approx")
        || instruction.has("full")
}

/// Whether its result is a new number, and not one of its operands or their bits.
fn makes_new_number(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode.as_str();
    opcode == "setp"
        || is_float(instruction)
            && matches!(opcode, "add" | "sub" | "mul" | "fma" | "mad" | "div" | "rcp" | "sqrt")
}

fn memory_of(instruction: &Instruction) -> &'static str {
    let mut spaces = instruction.modifiers.iter().filter_map(|modifier| Space::from_name(modifier));
    if spaces.any(|space| space == Space::Param) { PARAMETERS } else { MEMORY }
}

fn sources(instruction: &Instruction) -> Vec<&str> {
    match instruction.opcode.as_str() {
        _ if is_non_coherent(instruction) => Vec::new(),
        "ld" => vec![memory_of(instruction)],
        _ => instruction.operands.iter().skip(1).flat_map(names_in).collect(),
    }
}

fn results(instruction: &Instruction) -> Vec<&str> {
    match instruction.opcode.as_str() {
        "st" => vec![memory_of(instruction)],
        _ => instruction.operands.first().map(names_in).unwrap_or_default(),
    }
}

/// The registers that may hold a product. Those of one name in several functions are taken as one.
fn possible_products<'a>(functions: &[&'a Function]) -> HashSet<&'a str> {
    let passed = functions.iter().flat_map(|function| &function.params);
    let mut pending: Vec<&str> =
        passed.filter(|param| param.space == Space::Reg).map(|param| param.name.as_str()).collect();
    let mut flows_to: HashMap<&str, Vec<&str>> = HashMap::new();
    for instruction in functions.iter().flat_map(|function| function.instructions()) {
        if is_product(instruction) || instruction.opcode == "call" {
            pending.extend(results(instruction));
        } else if !makes_new_number(instruction) {
            for source in sources(instruction) {
                flows_to.entry(source).or_default().extend(results(instruction));
            }
        }
    }
    let mut products = HashSet::new();
    while let Some(name) = pending.pop() {
        if products.insert(name) {
            pending.extend(flows_to.remove(name).unwrap_or_default());
        }
    }
    products
}

/// Whether an ordinary load may not be moved across it, or merged with one on its other side.
fn holds_loads_back(instruction: &Instruction) -> bool {
    match instruction.opcode.as_str() {
        "ld" | "ldu" => {
            ["volatile", "relaxed", "acquire", "mmio", "cv"].iter().any(|order| instruction.has(order))
        }
        "call" | "bar" | "barrier" | "fence" | "membar" | "nanosleep" | "trap" | "brkpt" => true,
        _ => instruction.has("sync") || instruction.address().is_some(),
    }
}

/// For each instruction, whether it is in a loop, or can follow one or something that holds loads back.
fn after_loop_or_store(listing: &Listing) -> Vec<bool> {
    let mut pending = Vec::new();
    for (position, instruction) in listing.instructions.iter().enumerate() {
        pending.extend(holds_loads_back(instruction).then_some(position));
        pending.extend(listing.jumps[position].filter(|target| *target <= position));
    }
    let mut is_late = vec![false; listing.instructions.len()];
    while let Some(position) = pending.pop() {
        if is_late.get(position) == Some(&false) {
            is_late[position] = true;
            pending.extend(listing.jumps[position]);
            pending.extend(listing.falls_through(position).then_some(position + 1));
        }
    }
    is_late
}
