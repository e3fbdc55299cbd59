//! A plan's flag, which may be one byte, such as a C++ `bool`, though graphs test only 32-bit flags.

use graphlaunch_ir::{FormulaKind, ScalarType, Site};

use crate::arguments::Given;
use crate::buffer::Part;
use crate::{Argument, Formula, Graph, Result};

pub(super) struct Flag {
    /// What the graph tests.
    pub word: Part,
    /// The plan's flag, if `word` is only a copy of it.
    byte: Option<Part>,
}

impl Flag {
    pub fn new(graph: &Graph, flag: Part) -> Result<Self> {
        // Recording refuses any other flag, and says why.
        if !matches!(flag.allocation.ty, ScalarType::I8 | ScalarType::U8) || flag.len.count() != Some(1) {
            return Ok(Self { word: flag, byte: None });
        }
        let word = graph.device.zeros::<i32>(1)?.named("flag_as_i32");
        Ok(Self { word: word.part.clone(), byte: Some(flag) })
    }

    /// Records the step, if one is needed, that brings `word` up to date. It must come before each test.
    pub fn refresh(&self, graph: &mut Graph, site: &Site) -> Result<()> {
        let Some(byte) = &self.byte else { return Ok(()) };
        let byte = Part { shape: self.word.shape.clone(), ..byte.clone() };
        let widen = Formula::new("flag").with("flag", Argument(Given::Memory(byte)));
        graph.formula_at(site.clone(), FormulaKind::Map, widen, &self.word)
    }
}
