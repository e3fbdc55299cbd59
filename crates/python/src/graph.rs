//! Recording. Python has no `unsafe`: the package's documentation says what its user vouches for.

use std::sync::Mutex;

use graphlaunch::fronts_only::{self, GraphExt, OpenBody, Site, ViewExt};
use graphlaunch::{Edge, Error, Extent, Formula, Reduction, Result, Variable};
use pyo3::prelude::*;

use crate::call::{Held, Shared, call, lock};
use crate::code::Kernel;
use crate::device::{Device, Event, Stream};
use crate::executable::{Executable, Options};
use crate::host_code::{Code, Uses};
use crate::interrupt::watching;
use crate::memory::View;
use crate::value::{Argument, Value};

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Graph(pub Shared<graphlaunch::Graph>);

/// The body of a `with` block: open, then closed, then part of a step.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Body {
    site: Site,
    index: Variable,
    open: Mutex<Option<OpenBody>>,
    closed: Mutex<fronts_only::Body>,
}

#[pymethods]
impl Body {
    fn index(&self) -> Value {
        Value(self.index.into())
    }
}

impl Body {
    fn steps(&self) -> fronts_only::Body {
        std::mem::take(&mut lock(&self.closed))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct LaunchShape {
    size: Vec<Py<Value>>,
    size_is_threads: bool,
    block: Option<Vec<i64>>,
    shared: usize,
    cooperative: bool,
    cluster: Option<Vec<i64>>,
}

fn extent(axes: &[i64]) -> Result<Extent> {
    match *axes {
        [x] => Ok([x].into()),
        [x, y] => Ok([x, y].into()),
        [x, y, z] => Ok([x, y, z].into()),
        _ => Err(Error::other("a launch has one to three axes")),
    }
}

fn formula(text: &str, names: &[(String, Py<Argument>)]) -> Formula {
    names
        .iter()
        .fold(Formula::new(text), |formula, (name, operand)| formula.with(name, operand.get().0.clone()))
}

#[derive(IntoPyObject)]
struct Check {
    verdict: String,
    text: String,
    warnings: Vec<String>,
    difference: Option<(String, String, Vec<usize>)>,
}

#[pymethods]
impl Graph {
    #[new]
    fn new(device: &Device) -> Self {
        Self(graphlaunch::Graph::new(&device.0).into())
    }

    fn launch(
        &self,
        py: Python<'_>,
        kernel: &Kernel,
        shape: LaunchShape,
        arguments: Vec<Py<Argument>>,
    ) -> PyResult<()> {
        self.0.call(py, |graph| {
            let size = shape.size.iter().map(|axis| axis.get().0.clone());
            let mut launch = if shape.size_is_threads {
                kernel.0.varying_threads(size)
            } else {
                kernel.0.varying_grid(size)
            };
            if let Some(block) = &shape.block {
                launch = launch.block(extent(block)?);
            }
            if let Some(cluster) = &shape.cluster {
                launch = launch.cluster(extent(cluster)?);
            }
            if shape.cooperative {
                launch = launch.cooperative();
            }
            // SAFETY: the user vouches for the kernel.
            unsafe { graph.launch(launch.shared(shape.shared), Argument::list(&arguments)) }
        })
    }

    fn copy(&self, py: Python<'_>, source: &View, to: &View) -> PyResult<()> {
        self.0.call(py, |graph| graph.copy(&source.0, &to.0))
    }

    fn fill(&self, py: Python<'_>, value: &Value, to: &View) -> PyResult<()> {
        self.0.call(py, |graph| graph.fill(value.0.clone(), &to.0))
    }

    fn swap(&self, py: Python<'_>, one: &View, other: &View) -> PyResult<()> {
        let (one, other) = (one.whole(py, "a swap")?, other.whole(py, "a swap")?);
        self.0.call(py, |graph| graph.swap(&one, &other))
    }

    fn map(&self, py: Python<'_>, text: &str, names: Vec<(String, Py<Argument>)>, to: &View) -> PyResult<()> {
        // SAFETY: the user vouches for the text.
        self.0.call(py, |graph| unsafe { graph.map(formula(text, &names), &to.0) })
    }

    /// Beyond the bounds lies `fixed` if it is given, and else the opposite side if `wraps`.
    fn stencil(
        &self,
        py: Python<'_>,
        text: &str,
        names: Vec<(String, Py<Argument>)>,
        to: &View,
        wraps: bool,
        fixed: Option<&Value>,
    ) -> PyResult<()> {
        let edge =
            fixed.map_or(if wraps { Edge::Wrap } else { Edge::Clamp }, |fixed| Edge::Value(fixed.0.clone()));
        // SAFETY: the user vouches for the text.
        self.0.call(py, |graph| unsafe { graph.stencil(formula(text, &names), edge, &to.0) })
    }

    fn reduce(
        &self,
        py: Python<'_>,
        text: &str,
        names: Vec<(String, Py<Argument>)>,
        to: &View,
        op: &str,
    ) -> PyResult<()> {
        let reduction = match op {
            "sum" => Reduction::Sum,
            "min" => Reduction::Min,
            "max" => Reduction::Max,
            _ => {
                return Err(crate::error::input(
                    py,
                    format!("there is no reduction `{op}`; choose from `sum`, `min` and `max`"),
                ));
            }
        };
        // SAFETY: the user vouches for the text.
        self.0.call(py, |graph| unsafe { graph.reduce(formula(text, &names), reduction, &to.0) })
    }

    fn call(&self, py: Python<'_>, other: &Self) -> PyResult<()> {
        let other = other.0.call(py, |other| Ok(other.clone()))?;
        self.0.call(py, move |graph| graph.call(&other))
    }

    fn parameter(&self, py: Python<'_>, name: &str, initial: &Value) -> PyResult<Value> {
        self.0
            .call(py, |graph| graph.parameter(name, initial.0.clone()))
            .map(|variable| Value(variable.into()))
    }

    fn keep_alive(&self, py: Python<'_>, view: &View) -> PyResult<()> {
        self.0.call(py, |graph| graph.keep_alive(&view.0))
    }

    fn lockstep(&self, py: Python<'_>, batch: u64) -> PyResult<()> {
        self.0.call(py, |graph| {
            graph.lockstep(batch);
            Ok(())
        })
    }

    fn open_body(&self, py: Python<'_>) -> PyResult<Body> {
        self.0.call(py, |graph| {
            let site = Site::caller();
            let open = Some(graph.open_body(site.clone())?).into();
            Ok(Body { site, index: fronts_only::new_index(), open, closed: Mutex::default() })
        })
    }

    /// Gives the number of its steps.
    fn close_body(&self, py: Python<'_>, body: &Body) -> PyResult<usize> {
        self.0.call(py, |graph| {
            let open = lock(&body.open).take().ok_or_else(|| Error::other("the body is closed already"))?;
            let (steps, mut closed) = (graph.close_body(open)?, lock(&body.closed));
            *closed = steps;
            Ok(closed.steps())
        })
    }

    fn push_loop(
        &self,
        py: Python<'_>,
        body: &Body,
        count: &Value,
        test: Option<(Py<View>, bool, u64)>,
    ) -> PyResult<()> {
        let test = test.as_ref().map(|(flag, while_set, every)| (&*flag.get().0, *while_set, *every));
        self.0.call(py, |graph| {
            graph.push_loop(body.site.clone(), count.0.clone(), test, body.index, body.steps())
        })
    }

    fn push_when(&self, py: Python<'_>, body: &Body, flag: &View) -> PyResult<()> {
        self.0.call(py, |graph| graph.push_choice(body.site.clone(), &flag.0, false, vec![body.steps()]))
    }

    fn push_otherwise(&self, py: Python<'_>, body: &Body) -> PyResult<()> {
        self.0.call(py, |graph| graph.push_otherwise(body.site.clone(), body.steps()))
    }

    fn push_switch(
        &self,
        py: Python<'_>,
        body: &Body,
        selector: &View,
        cases: Vec<Option<Py<Body>>>,
    ) -> PyResult<()> {
        let steps =
            |case: &Option<Py<Body>>| case.as_ref().map(|case| case.get().steps()).unwrap_or_default();
        self.0.call(py, |graph| {
            graph.push_choice(body.site.clone(), &selector.0, true, cases.iter().map(steps).collect())
        })
    }

    fn capture(&self, py: Python<'_>, code: &Code, uses: &Uses, stream: &Stream) -> PyResult<()> {
        let function = code.0.clone();
        // SAFETY: the user vouches for what the function queues.
        self.0.call(py, |graph| unsafe {
            graph.capture(&stream.0, uses.0.clone(), move |scope| function.call_in_capture(scope))
        })
    }

    fn adopt(&self, py: Python<'_>, handle: usize, uses: &Uses) -> PyResult<()> {
        // SAFETY: the user vouches for the handle, and for what its nodes touch.
        self.0.call(py, |graph| unsafe { graph.adopt(handle as _, uses.0.clone()) })
    }

    fn callback(&self, py: Python<'_>, code: &Code, uses: &Uses) -> PyResult<()> {
        let function = code.0.clone();
        self.0.call(py, |graph| graph.callback(uses.0.clone(), move |scope| function.call_on_host(scope)))
    }

    fn host(&self, py: Python<'_>, code: &Code, uses: &Uses) -> PyResult<()> {
        let function = code.0.clone();
        self.0.call(py, |graph| graph.host(uses.0.clone(), move |scope| function.call_on_host(scope)))
    }

    fn read_back(&self, py: Python<'_>, code: &Code, view: &View) -> PyResult<()> {
        let function = code.0.clone();
        self.0.call(py, |graph| {
            graph.try_read_back(&view.0.cast(), move |bytes| function.call_as_reader(bytes))
        })
    }

    fn record(&self, py: Python<'_>, event: &Event) -> PyResult<()> {
        self.0.call(py, |graph| graph.record(&event.0))
    }

    fn wait(&self, py: Python<'_>, event: &Event) -> PyResult<()> {
        self.0.call(py, |graph| graph.wait(&event.0))
    }

    fn compile(&self, py: Python<'_>, options: &Options) -> PyResult<Executable> {
        self.0.call(py, |graph| Ok(Executable::own(graph.compile_with(&options.0)?, graph.device())))
    }

    fn check(&self, py: Python<'_>, options: &Options) -> PyResult<Check> {
        let check = self.0.call(py, |graph| watching(graph.device(), || graph.check(&options.0)))?;
        Ok(Check {
            verdict: format!("{:?}", check.verdict()),
            text: check.to_string(),
            warnings: check.warnings().into(),
            difference: check
                .difference()
                .map(|first| (first.step().into(), first.buffer().into(), first.element().into())),
        })
    }

    fn snapshot(&self, py: Python<'_>) -> PyResult<Snapshot> {
        self.0.call(py, |graph| graph.snapshot()).map(|snapshot| Snapshot(snapshot.into()))
    }

    fn draw(&self, py: Python<'_>) -> PyResult<Drawing> {
        self.0.call(py, |graph| graph.draw()).map(Drawing)
    }
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Snapshot(Held<graphlaunch::Snapshot>);

#[pymethods]
impl Snapshot {
    fn restore(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.restore())
    }

    fn equals(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Drawing(pub graphlaunch::Drawing);

#[pymethods]
impl Drawing {
    fn render(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        call(py, || Ok(self.0.render(format.parse()?)))
    }
}
