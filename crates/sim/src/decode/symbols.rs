//! The variables and functions of a loaded module, and their addresses.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use graphlaunch_ptx::{Function, InitialValue, Module, Operand, Space, Variable, type_size};
use graphlaunch_runtime::backend::{BackendError, Failure, Memory};

use super::operand::literal_bits;
use crate::memory::{AddressSpace, Allocation, CODE_WINDOW, Owner, Role};
use crate::types::Type;

/// One load's copy of a module's variables.
pub struct Symbols {
    variables: HashMap<String, Owner>,
    /// Indices into the module's functions; a definition wins over a declaration.
    functions: HashMap<String, usize>,
}

impl Symbols {
    /// Allocates and initialises the global and constant variables.
    pub fn new(module: &Module, space: &Arc<AddressSpace>) -> Result<Self, BackendError> {
        let mut symbols = Self { variables: HashMap::new(), functions: HashMap::new() };
        for (index, function) in module.functions.iter().enumerate() {
            if function.body.is_some() || !symbols.functions.contains_key(&function.name) {
                symbols.functions.insert(function.name.clone(), index);
            }
        }
        let is_stored = |v: &&Variable| matches!(v.space, Space::Global | Space::Const) && !v.is_extern;
        let stored: Vec<_> = module.variables.iter().filter(is_stored).collect();
        for variable in &stored {
            let role = if variable.space == Space::Const { Role::Constant } else { Role::Variable };
            let owner = space.allocate(variable.size, role)?;
            owner.allocation.set_label(&source_name(&variable.name), type_size(&variable.ty).unwrap_or(1));
            if symbols.variables.insert(variable.name.clone(), owner).is_some() {
                return Err(refusal(variable, "is defined twice"));
            }
        }
        stored.into_iter().try_for_each(|variable| symbols.initialise(variable))?;
        Ok(symbols)
    }

    fn initialise(&self, variable: &Variable) -> Result<(), BackendError> {
        let data = &self.variables[&variable.name].allocation.data;
        // Opaque types have no size, and their initial values mean nothing here.
        let Some(ty) =
            Type::from_name(&variable.ty).filter(|ty| type_size(&variable.ty) == Some(ty.bytes() as u64))
        else {
            return Ok(());
        };
        for initializer in &variable.initializers {
            let bits = match &initializer.value {
                &InitialValue::Integer(value) => literal_bits(&Operand::Integer(value), ty),
                &InitialValue::F32(bits) => literal_bits(&Operand::F32(bits), ty),
                &InitialValue::F64(bits) => literal_bits(&Operand::F64(bits), ty),
                InitialValue::Address { symbol, offset, byte, .. } => self
                    .address(symbol)
                    .map(|address| address.wrapping_add_signed(*offset) >> (8 * byte.unwrap_or(0))),
                InitialValue::Unknown(_) => None,
            };
            let bits = bits
                .ok_or_else(|| refusal(variable, "has an initial value that the simulator cannot compute"))?;
            data.set(initializer.index as usize * ty.bytes(), ty.bytes(), bits);
        }
        Ok(())
    }

    pub fn variable(&self, name: &str) -> Option<&Allocation> {
        self.variables.get(name).map(|owner| &*owner.allocation)
    }

    pub fn function<'m>(&self, module: &'m Module, name: &str) -> Option<&'m Function> {
        module.functions.get(*self.functions.get(name)?)
    }

    /// The address of a variable or function. A constant's own address is its generic one.
    pub fn address(&self, name: &str) -> Option<u64> {
        let function = || self.functions.get(name).map(|&index| CODE_WINDOW + 16 * index as u64);
        self.variables.get(name).map(Memory::address).or_else(function)
    }

    /// The device functions whose address is taken anywhere in the module.
    pub fn indirect_targets<'m>(&self, module: &'m Module) -> Vec<(u64, &'m Function)> {
        let instructions = module.functions.iter().flat_map(Function::instructions);
        let operands = instructions.filter(|i| i.opcode != "call").flat_map(|i| &i.operands);
        let in_code = operands.filter_map(|operand| match operand {
            Operand::Name(name) => Some(name),
            _ => None,
        });
        let in_data = module.variables.iter().flat_map(|v| &v.initializers).filter_map(|i| match &i.value {
            InitialValue::Address { symbol, .. } => Some(symbol),
            _ => None,
        });
        let names: BTreeSet<_> =
            in_code.chain(in_data).filter(|&name| self.functions.contains_key(name)).collect();
        let targets =
            names.into_iter().filter_map(|name| Some((self.address(name)?, self.function(module, name)?)));
        targets.filter(|(_, function)| !function.is_entry && function.body.is_some()).collect()
    }
}

fn refusal(variable: &Variable, cause: &str) -> BackendError {
    BackendError::new(Failure::BadCode, format!("PTX line {}: `{}` {cause}", variable.line, variable.name))
}

/// A symbol as its source spells it, without parameters or an enclosing function.
pub fn source_name(symbol: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let parsed = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    match parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok()) {
        Some(name) if symbol.starts_with("_ZZ") => name.rsplit("::").next().unwrap_or(&name).to_owned(),
        Some(name) => name,
        None => symbol.to_owned(),
    }
}
