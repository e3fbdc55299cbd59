//! Finds the non-coherent loads that a twin must make ordinary.
//!
//! That is all of them, except those from the tables of CUDA's maths library. Nothing writes these, so it does
//! no harm if they move above the wait, and a kernel that calls `sinf` then keeps the very same instructions.

use std::collections::HashSet;

use crate::code::{is_non_coherent, names_in};
use crate::{Function, Instruction};

const TABLE_PREFIX: &str = "__cudart_";

/// An address passes through only a few registers. One that takes more is treated as any other.
const ROUNDS: usize = 8;

/// Where in the module's text the loads to strip in `function` start.
pub(crate) fn loads_to_strip(function: &Function) -> HashSet<usize> {
    let in_tables = table_addresses(function);
    let may_change = |load: &&Instruction| {
        let base = load.address().and_then(|address| names_in(address).pop());
        !base.is_some_and(|base| base.starts_with(TABLE_PREFIX) || in_tables.contains(base))
    };
    let loads = function.instructions().filter(|instruction| is_non_coherent(instruction));
    loads.filter(may_change).map(|load| load.span.start).collect()
}

/// The registers that only ever hold an address in one of the tables.
fn table_addresses(function: &Function) -> HashSet<&str> {
    let written = |are_addresses: bool, known: &HashSet<&str>| {
        let writes =
            function.instructions().filter(|instruction| gives_address(instruction, known) == are_addresses);
        writes
            .filter_map(|instruction| instruction.operands.first())
            .flat_map(names_in)
            .collect::<HashSet<_>>()
    };
    let mut registers = HashSet::new();
    for _ in 0..ROUNDS {
        registers = written(true, &registers);
        if registers.is_empty() {
            return registers;
        }
    }
    for _ in 0..ROUNDS {
        let others = written(false, &registers);
        if registers.is_disjoint(&others) {
            return registers;
        }
        registers.retain(|register| !others.contains(register));
    }
    HashSet::new()
}

fn gives_address(instruction: &Instruction, known: &HashSet<&str>) -> bool {
    let mut sources = instruction.operands.iter().skip(1).flat_map(names_in);
    matches!(instruction.opcode.as_str(), "mov" | "cvta" | "add")
        && sources.any(|name| name.starts_with(TABLE_PREFIX) || known.contains(name))
}
