//! What each name means at one point of a function.

use std::collections::HashMap;

use super::flow::{Node, Program};
use super::value::Origin;

#[derive(Clone, Copy, Debug)]
pub enum Binding {
    Register(Node),
    /// A variable in memory; the name stands for its address.
    Memory(Origin),
}

/// The names declared between one pair of braces.
#[derive(Default)]
pub struct Scope<'a> {
    names: HashMap<&'a str, Binding>,
    /// Numbered runs of registers by prefix: the count, and the nodes of those used so far.
    runs: HashMap<&'a str, (u32, HashMap<u32, Node>)>,
}

impl<'a> Scope<'a> {
    pub fn bind(&mut self, name: &'a str, binding: Binding) {
        self.names.insert(name, binding);
    }

    pub fn bind_run(&mut self, prefix: &'a str, count: u32) {
        self.runs.insert(prefix, (count, HashMap::new()));
    }

    pub fn find(&mut self, name: &str, program: &mut Program) -> Option<Binding> {
        if let Some(&binding) = self.names.get(name) {
            return Some(binding);
        }
        // A prefix may itself end in digits, so every split of the final digits is tried.
        let digits = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (digits..name.len()).find_map(|split| {
            let (count, nodes) = self.runs.get_mut(&name[..split])?;
            let index = name[split..].parse().ok().filter(|&index: &u32| index < *count)?;
            Some(Binding::Register(*nodes.entry(index).or_insert_with(|| program.empty_node())))
        })
    }
}
