//! The contents of a parameter or local variable, through which pointers may pass.

use std::collections::BTreeMap;

use super::value::{Origin, Reason, Term, Unary, Value};

const WORD: u64 = 8;
/// The bytes of the widest PTX type.
const WIDEST: i64 = 16;

/// Everything that was ever stored in one variable. PTX aligns each access to its size, so two
/// accesses of one size are to the same bytes or to disjoint ones.
pub struct Memory {
    size: u64,
    align: u64,
    /// Stores at known places, by offset and size.
    cells: BTreeMap<(i64, u64), Value>,
    /// Stores at computed places, by size.
    anywhere: BTreeMap<u64, Value>,
}

impl Memory {
    pub fn new(size: u64, align: u64) -> Self {
        Self { size, align, cells: BTreeMap::new(), anywhere: BTreeMap::new() }
    }

    /// Fills a kernel parameter: these buffers' addresses at their offsets, and integers elsewhere.
    pub fn fill(&mut self, buffers: &[(u64, usize)]) {
        let mut is_address = vec![false; self.size as usize];
        for &(offset, buffer) in buffers {
            self.store(Some(offset as i64), WORD, &Term::Pointer(Origin::Buffer(buffer), None).into());
            is_address[offset as usize..][..WORD as usize].fill(true);
        }
        let mut offset = 0;
        for run in is_address.chunks(WORD as usize).flat_map(|word| word.chunk_by(|a, b| a == b)) {
            if !run[0] {
                self.store(Some(offset), run.len() as u64, &Term::Integer.into());
            }
            offset += run.len() as i64;
        }
    }

    pub fn contains(&self, offset: i64, size: u64) -> bool {
        u64::try_from(offset).is_ok_and(|offset| offset + size <= self.size)
    }

    /// How many cells a load from a computed place looks at.
    pub fn cell_count(&self) -> usize {
        self.cells.len()
    }

    /// Says whether a load could now give something new.
    pub fn store(&mut self, offset: Option<i64>, size: u64, value: &Value) -> bool {
        match offset {
            Some(offset) => self.cells.entry((offset, size)).or_default().include(value),
            None => self.anywhere.entry(size).or_default().include(value),
        }
    }

    pub fn load(&self, offset: Option<i64>, size: u64) -> Result<Value, Reason> {
        let mut result = Value::default();
        for (&stored_size, value) in &self.anywhere {
            include_stored(&mut result, value, stored_size == size)?;
        }
        if let Some(offset) = offset {
            for (&cell, value) in self.overlapping(offset, size) {
                include_stored(&mut result, value, cell == (offset, size))?;
            }
        } else {
            for (&(start, stored_size), value) in &self.cells {
                let whole = self.align >= size && stored_size == size && start % size as i64 == 0;
                include_stored(&mut result, value, whole)?;
            }
        }
        result.unary(Unary::Truncate(size))
    }

    fn overlapping(&self, offset: i64, size: u64) -> impl Iterator<Item = (&(i64, u64), &Value)> {
        let near = (offset.saturating_sub(WIDEST), 0)..(offset.saturating_add(size as i64), 0);
        self.cells.range(near).filter(move |&(&(start, size), _)| start.saturating_add(size as i64) > offset)
    }
}

/// Adds what a load sees of a stored value: all of it, or else a number made of some of its bytes.
fn include_stored(result: &mut Value, stored: &Value, whole: bool) -> Result<(), Reason> {
    if whole {
        result.include(stored);
        return Ok(());
    }
    let inherited = stored.unary(Unary::Opaque);
    result.include(&inherited.or(Err("it may read part of an address from a struct or local array"))?);
    for term in stored.terms() {
        result.include(&if term == Term::Null { term } else { Term::Integer }.into());
    }
    Ok(())
}
