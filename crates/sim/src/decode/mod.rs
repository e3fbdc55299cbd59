//! Turns a kernel and all that it may call into a [`Program`].
//!
//! Whatever the interpreter lacks is refused here, before anything runs.

mod access;
mod control;
mod instruction;
mod operand;
mod order;
mod routine;
mod symbols;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ptx::{Function, Instruction, Module, SourcePoint, Variable};
use graphlaunch_runtime::backend::{DeviceProfile, FunctionInfo};

use crate::memory::SHARED_SLOT;
use crate::program::{Program, SharedVariable};
use crate::registers::{LANES, Source, StoredRow};
pub use symbols::{Symbols, source_name};

/// The error is the reason for a refusal.
type Result<T> = std::result::Result<T, String>;

const MAX_STATIC_SHARED: u64 = 48 << 10;
const MAX_PARAMETER_BYTES: usize = 32_764;

/// Decodes the kernel `entry`.
pub fn decode(module: &Module, symbols: &Symbols, entry: &Function) -> Result<(Program, FunctionInfo)> {
    let parameters = lay_out(&entry.params, &mut 0, MAX_PARAMETER_BYTES)?;
    let mut linker = Linker {
        module,
        symbols,
        program: Program {
            name: source_name(&entry.name),
            constants: vec![StoredRow::default()],
            ..Program::default()
        },
        functions: vec![entry],
        routine_named: HashMap::new(),
        constant_rows: HashMap::from([(0, 0)]),
        shared_addresses: HashMap::new(),
        static_shared: 0,
    };
    while let Some(&function) = linker.functions.get(linker.program.routines.len()) {
        routine::decode(&mut linker, function, &parameters)?;
    }
    let mut program = linker.program;
    program.ranks = order::ranks(&program);
    let bound =
        entry.reqntid().or(entry.maxntid()).map(|shape| shape.into_iter().fold(1, u32::saturating_mul));
    let max_threads = bound.unwrap_or(u32::MAX).min(DeviceProfile::MAX_THREADS);
    Ok((
        program,
        FunctionInfo {
            params: parameters,
            max_threads,
            static_shared: linker.static_shared as u32,
            registers: None,
        },
    ))
}

/// Places variables one after another from `end`, which moves past them.
fn lay_out(variables: &[Variable], end: &mut usize, limit: usize) -> Result<Vec<Range<usize>>> {
    let place = |variable: &Variable| {
        let start = (*end as u64).next_multiple_of(variable.align);
        if start + variable.size > limit as u64 {
            return Err(format!("`{}` ends past the limit of {limit} bytes", variable.name));
        }
        *end = (start + variable.size) as usize;
        Ok(start as usize..*end)
    };
    variables.iter().map(place).collect()
}

/// What the functions of one program share while they are decoded.
struct Linker<'m> {
    module: &'m Module,
    symbols: &'m Symbols,
    program: Program,
    /// The function of each routine, those still to be decoded too.
    functions: Vec<&'m Function>,
    routine_named: HashMap<&'m str, usize>,
    constant_rows: HashMap<u32, u32>,
    /// The shared variables of the module that have been used.
    shared_addresses: HashMap<&'m str, u64>,
    static_shared: u64,
}

impl<'m> Linker<'m> {
    fn constant(&mut self, value: u64) -> Source {
        let [low, high] = [value as u32, (value >> 32) as u32].map(|word| {
            *self.constant_rows.entry(word).or_insert_with(|| {
                self.program.constants.push(StoredRow([word; LANES]));
                self.program.constants.len() as u32 - 1
            })
        });
        Source::constant(low, high)
    }

    /// The routine of a device function, which is decoded later if it is new.
    fn routine(&mut self, function: &'m Function) -> usize {
        *self.routine_named.entry(&function.name).or_insert_with(|| {
            self.functions.push(function);
            self.functions.len() - 1
        })
    }

    /// Links all that an indirect call could reach. Another kernel may have stored the pointer.
    fn link_indirect_targets(&mut self) {
        if self.program.routine_at.is_empty() {
            for (address, function) in self.symbols.indirect_targets(self.module) {
                let routine = self.routine(function);
                self.program.routine_at.insert(address, routine);
            }
        }
    }

    /// The address of a shared variable. All `extern` ones start at the same place.
    fn shared(&mut self, variable: &Variable) -> Result<u64> {
        if !variable.is_extern {
            self.static_shared = self.static_shared.next_multiple_of(variable.align) + variable.size;
            if self.static_shared > MAX_STATIC_SHARED {
                return Err(format!(
                    "static shared memory is limited to {MAX_STATIC_SHARED} bytes: make it dynamic"
                ));
            }
        }
        self.shared_slot(
            &source_name(&variable.name),
            (!variable.is_extern).then_some(variable.size as usize),
        )
    }

    fn shared_slot(&mut self, name: &str, size: Option<usize>) -> Result<u64> {
        let program = &mut self.program;
        let dynamic = program.shared.iter().position(|variable| variable.storage.is_none() && size.is_none());
        let slot = dynamic.unwrap_or_else(|| {
            let storage = size.map(|size| program.dynamic_start..program.dynamic_start + size);
            program.dynamic_start += size.unwrap_or(0).next_multiple_of(16);
            program.shared.push(SharedVariable { name: name.to_owned(), storage });
            program.shared.len() - 1
        });
        let address = slot as u64 * SHARED_SLOT + SHARED_SLOT / 2;
        if address > u32::MAX.into() {
            Err("the kernel has too many shared variables".into())
        } else {
            Ok(address)
        }
    }

    /// Where the user wrote an instruction: the outermost call, and what was inlined into it.
    fn place(&self, instruction: &Instruction) -> Arc<str> {
        let name = |point: &SourcePoint| {
            let file = self.module.files.get(&point.file).filter(|_| point.line != 0)?;
            Some(format!("{file}:{}", point.line))
        };
        let points = instruction
            .source
            .iter()
            .flat_map(|source| [&source.point].into_iter().chain(&*source.inlined_at));
        let mut names = points.filter_map(name);
        match (names.next(), names.next_back()) {
            (Some(inner), Some(outer)) if inner != outer => format!("{outer} (inlined from {inner})"),
            (Some(only), _) => only,
            (None, _) => format!("PTX line {}", instruction.line),
        }
        .into()
    }
}
