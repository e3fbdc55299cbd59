//! What a closure declares.

use std::any::Any;
use std::sync::Arc;

use graphlaunch_ir::{Access, Expr};

use crate::buffer::Part;
use crate::{Value, View};

/// The buffers and values that a step's own code uses. The graph keeps them alive.
#[derive(Clone, Default)]
#[must_use]
pub struct Uses {
    pub(crate) operands: Vec<(Part, Access)>,
    pub(crate) values: Vec<Expr>,
    pub(crate) is_unknown: bool,
    kept: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Uses {
    /// Declares nothing yet. The step uses only what is added, and may run beside steps that do not conflict
    /// with that.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares that the step may touch any memory, so it is ordered against every other step.
    pub fn unknown() -> Self {
        Self { is_unknown: true, ..Self::default() }
    }

    fn with<T>(mut self, view: &View<T>, access: Access) -> Self {
        self.operands.push((view.part.clone(), access));
        self
    }

    /// Adds memory that it only reads.
    pub fn reads<T>(self, view: &View<T>) -> Self {
        self.with(view, Access::READ)
    }

    /// Adds memory that it writes, and may read too.
    pub fn writes<T>(self, view: &View<T>) -> Self {
        self.with(view, Access::READ_WRITE)
    }

    /// Adds a number that it asks its scope for: a loop's index, a parameter, or arithmetic on them.
    ///
    /// Captured code is captured again whenever the number changes. One that only alternates, such as
    /// `step % 2`, costs nothing; for one that counts, pass it to the device in a buffer instead.
    pub fn value(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into().0);
        self
    }

    /// Adds anything else that must live as long as the graph, such as a library's workspace.
    pub fn keeps(mut self, owner: impl Any + Send + Sync) -> Self {
        self.kept.push(Arc::new(owner));
        self
    }
}

impl std::fmt::Debug for Uses {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Uses")
            .field(&self.operands.iter().map(|(part, _)| part.allocation.name()).collect::<Vec<_>>())
            .finish()
    }
}
