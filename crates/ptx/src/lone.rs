//! The waiting twin of one kernel in a module of its own, for a kernel whose module someone else has loaded.

use std::collections::HashSet;

use crate::code::{definitions, lasting_variables, names_in};
use crate::contraction::fixes_every_rounding;
use crate::{Function, Module, Space, Twin, add_waiting_twins};

/// A module that holds one kernel and its twin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoneTwin {
    /// The module.
    pub ptx: String,
    /// The twin in it.
    pub twin: Twin,
    /// Whether the kernel's results are the same whichever assembler compiles it.
    pub fixes_every_rounding: bool,
}

/// Makes that module for the kernel `entry`, or says why its edges must stay plain. `module` is `text`, parsed.
pub fn lone_twin(module: &Module, text: &str, entry: &str) -> Result<LoneTwin, String> {
    let reached = reached_from(module, entry).ok_or("its binary's PTX does not define it")?;
    if let Some(variable) = variable_used_by(module, &reached) {
        return Err(format!("it uses `{variable}`, which a twin in another module would not share"));
    }
    // Other kernels would only take time to compile.
    let (mut alone, mut done) = (String::new(), 0);
    for other in module.functions.iter().filter(|function| function.is_entry && function.name != entry) {
        alone += &text[done..other.span.start];
        done = other.span.end;
    }
    alone += &text[done..];
    let parsed = Module::parse(&alone).map_err(|error| error.to_string())?;
    let mut relaxed = add_waiting_twins(&parsed, &alone);
    let twin = relaxed.entries.pop().ok_or("its binary's PTX does not define it")?.1?;
    Ok(LoneTwin { ptx: relaxed.ptx, twin, fixes_every_rounding: fixes_every_rounding(&reached) })
}

fn names_in_function(function: &Function) -> impl Iterator<Item = &str> {
    function.instructions().flat_map(|instruction| &instruction.operands).flat_map(names_in)
}

/// The kernel, and then every function that it names, directly or through others.
fn reached_from<'a>(module: &'a Module, entry: &str) -> Option<Vec<&'a Function>> {
    let mut unreached = definitions(module);
    let (mut reached, mut next) = (vec![unreached.remove(entry).filter(|found| found.is_entry)?], 0);
    while let Some(&function) = reached.get(next) {
        reached.extend(names_in_function(function).filter_map(|name| unreached.remove(name)));
        next += 1;
    }
    Some(reached)
}

/// A variable that outlives a launch.
fn variable_used_by<'a>(module: &'a Module, functions: &[&'a Function]) -> Option<&'a str> {
    let named: HashSet<&str> = functions.iter().copied().flat_map(names_in_function).collect();
    let outer = module.variables.iter().filter(|variable| variable.space != Space::Shared);
    let mut used = outer.filter(|variable| named.iter().any(|name| variable.declares(name)));
    let mut inner = functions.iter().flat_map(|function| &function.body).flat_map(lasting_variables);
    used.next().or_else(|| inner.next()).map(|variable| variable.name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "
        .version 8.0 .target sm_90 .address_size 64
        .const .f32 rate;
        .func (.reg .f32 %r) read_rate() { ld.const.f32 %r, [rate]; ret; }
        .visible .entry calls() { .reg .f32 %f; call (%f), read_rate, (); ret; }
        .visible .entry exact() { .reg .f32 %f; fma.rn.f32 %f, %f, %f, %f; add.f32 %f, %f, %f; ret; }
        .visible .entry open() { .reg .f32 %f, %g; mul.f32 %f, %g, %g; add.f32 %g, %f, %g; ret; }
        .visible .entry rough() { .reg .f32 %f; div.full.f32 %f, %f, %f; ret; }";

    fn twin_of(entry: &str) -> Result<LoneTwin, String> {
        lone_twin(&Module::parse(MODULE).unwrap(), MODULE, entry)
    }

    #[test]
    fn the_module_holds_only_the_kernel_and_its_twin() {
        let lone = twin_of("exact").unwrap();
        let module = Module::parse(&lone.ptx).unwrap();
        assert_eq!(
            module.entries().map(|entry| &entry.name).collect::<Vec<_>>(),
            ["exact", &lone.twin.symbol]
        );
    }

    #[test]
    fn a_kernel_that_reaches_a_variable_gets_none() {
        assert!(twin_of("calls").unwrap_err().contains("`rate`"));
        assert!(twin_of("read_rate").is_err() && twin_of("missing").is_err());
    }

    #[test]
    fn it_says_whether_the_assembler_has_a_say_in_the_results() {
        let fixed = ["exact", "open", "rough"].map(|entry| twin_of(entry).unwrap().fixes_every_rounding);
        assert_eq!(fixed, [true, false, false]);
    }
}
