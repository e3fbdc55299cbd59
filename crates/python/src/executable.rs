//! Compiled graphs, and caches of them.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use graphlaunch::fronts_only::{CacheExt, ExecutableExt, OptionsExt};
use graphlaunch::{Error, Progress, Result};
use pyo3::prelude::*;
use pyo3::types::PyBool;

use crate::call::{Shared, call, call_users, lock};
use crate::device::{Device, Stream};
use crate::error::with_exception_note;
use crate::graph::{Drawing, Graph};
use crate::interrupt::{dismiss, watching};
use crate::memory::View;
use crate::value::number;

/// The time between checks for signals. Each takes the interpreter lock, which another thread may hold for
/// milliseconds.
const BETWEEN_LOOKS: Duration = Duration::from_millis(30);

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Options(pub graphlaunch::Options);

#[pymethods]
impl Options {
    #[new]
    fn new(
        py: Python<'_>,
        mode: &str,
        batch: Option<u64>,
        wait: bool,
        disable: Vec<String>,
        interruptible: bool,
    ) -> PyResult<Self> {
        call(py, || {
            let options =
                graphlaunch::Options::new().mode(mode.parse()?).wait(wait).interruptible(interruptible);
            let options = batch.into_iter().fold(options, graphlaunch::Options::batch);
            disable.iter().try_fold(options, |options, name| Ok(options.disable(name.parse()?)))
        })
        .map(Self)
    }

    /// The same, but only the model's best tiling is compiled, unless a timing is stored.
    fn untimed(&self) -> Self {
        Self(self.0.clone().untimed())
    }
}

/// What one run did.
#[pyclass(frozen, eq, get_all, module = "graphlaunch")]
#[derive(PartialEq)]
pub(crate) struct RunStats {
    /// Graph replays plus plain kernel launches.
    launches: u64,
    /// Kernel executions, apart from captured ones and those that only copy, fill or swap.
    kernels: u64,
    /// The nodes whose arguments had to be changed before a replay.
    patches: u64,
}

#[pymethods]
impl RunStats {
    #[staticmethod]
    fn _restore(launches: u64, kernels: u64, patches: u64) -> Self {
        Self { launches, kernels, patches }
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (u64, u64, u64))> {
        Ok((py.get_type::<Self>().getattr("_restore")?, (self.launches, self.kernels, self.patches)))
    }

    fn __repr__(&self) -> String {
        format!("RunStats(launches={}, kernels={}, patches={})", self.launches, self.kernels, self.patches)
    }
}

impl From<graphlaunch::RunStats> for RunStats {
    fn from(stats: graphlaunch::RunStats) -> Self {
        Self { launches: stats.launches(), kernels: stats.kernels(), patches: stats.patches() }
    }
}

enum Holder {
    Own(Box<Shared<Option<graphlaunch::Executable>>>),
    Cached(Arc<Shared<graphlaunch::Cache<u64>>>, u64),
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Executable {
    holder: Holder,
    device: graphlaunch::Device,
    /// Most runs repeat the last one's counts, and making an object would show in the time of a replay.
    last_stats: Mutex<Option<Py<RunStats>>>,
}

impl Executable {
    pub(crate) fn own(executable: graphlaunch::Executable, device: &graphlaunch::Device) -> Self {
        Self::new(Holder::Own(Box::new(Some(executable).into())), device)
    }

    fn new(holder: Holder, device: &graphlaunch::Device) -> Self {
        Self { holder, device: device.clone(), last_stats: Mutex::default() }
    }

    fn stats(&self, py: Python<'_>, stats: graphlaunch::RunStats) -> PyResult<Py<RunStats>> {
        let stats = RunStats::from(stats);
        if let Some(last) = lock(&self.last_stats).as_ref().filter(|last| *last.get() == stats) {
            return Ok(last.clone_ref(py));
        }
        let made = Py::new(py, stats)?;
        let _older = lock(&self.last_stats).replace(made.clone_ref(py));
        Ok(made)
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut graphlaunch::Executable) -> Result<T> + Send,
    ) -> PyResult<T> {
        let gone = |why: &str| Error::other(format!("the executable {why}"));
        match &self.holder {
            Holder::Own(own) => own.call(py, |own| work(own.as_mut().ok_or_else(|| gone("is closed"))?)),
            Holder::Cached(cache, key) => cache.call(py, |cache| {
                work(
                    cache
                        .peek(key)
                        .ok_or_else(|| gone("has left its cache; get it from the cache for each use"))?,
                )
            }),
        }
    }
}

/// Tells `report` of the progress, and lets Python act on signals. Gives whether to stop.
fn look(py: Python<'_>, report: Option<&Py<PyAny>>, progress: Progress) -> PyResult<bool> {
    let answer =
        report.map(|report| call_users(report.bind(py), (progress.done(), progress.total()))).transpose()?;
    py.check_signals()?;
    dismiss();
    Ok(answer.is_some_and(|answer| answer.is(&*PyBool::new(py, false))))
}

#[pymethods]
impl Executable {
    fn run(
        &self,
        py: Python<'_>,
        stream: Option<&Stream>,
        report: Option<Py<PyAny>>,
    ) -> PyResult<Py<RunStats>> {
        let (mut looked, mut raised, mut stopped_at) = (None, None, None);
        let observer = |progress| {
            if report.is_none() && looked.get_or_insert_with(Instant::now).elapsed() < BETWEEN_LOOKS {
                return ControlFlow::Continue(());
            }
            let outcome = Python::try_attach(|py| look(py, report.as_ref(), progress)).unwrap_or(Ok(true));
            looked = Some(Instant::now());
            let stops = outcome.unwrap_or_else(|exception| {
                raised = Some(exception);
                true
            });
            if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let ran = self.call(py, |executable| {
            watching(&self.device, || match stream {
                Some(stream) => executable.run_on(&stream.0, observer),
                None => executable.run_with(observer),
            })
            .inspect_err(|error| stopped_at = Some(error.to_string()))
        });
        match raised {
            Some(exception) => Err(with_exception_note(py, exception, &stopped_at.unwrap_or_default())),
            None => self.stats(py, ran?),
        }
    }

    fn enqueue(&self, py: Python<'_>, stream: &Stream) -> PyResult<Py<RunStats>> {
        self.stats(py, self.call(py, |executable| watching(&self.device, || executable.enqueue(&stream.0)))?)
    }

    fn add_to_capture(&self, py: Python<'_>, stream: &Stream) -> PyResult<()> {
        // SAFETY: the package's documentation has its user keep the executable, and order those runs.
        self.call(py, |executable| unsafe { executable.add_to_capture(&stream.0) })
    }

    fn set(&self, py: Python<'_>, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let value = number(value)?;
        self.call(py, |executable| executable.set(name, value))
    }

    fn rebind(&self, py: Python<'_>, buffer: &View, memory: &View) -> PyResult<()> {
        let buffer = buffer.whole(py, "rebinding")?;
        // SAFETY: the user vouches for the steps with this memory, as with that they were recorded with.
        self.call(py, |executable| unsafe { executable.rebind(&buffer, &memory.0) })
    }

    fn update(&self, py: Python<'_>, graph: &Graph) -> PyResult<()> {
        let graph = graph.0.call(py, |graph| Ok(graph.clone()))?;
        self.call(py, move |executable| executable.update(&graph))
    }

    fn mode(&self, py: Python<'_>) -> PyResult<String> {
        self.call(py, |executable| Ok(executable.mode().to_string()))
    }

    fn footprint(&self, py: Python<'_>) -> PyResult<usize> {
        self.call(py, |executable| Ok(executable.footprint()))
    }

    fn notes(&self, py: Python<'_>) -> PyResult<Vec<(String, String)>> {
        self.call(py, |executable| {
            Ok(executable.report().notes().map(|(topic, text)| (topic.into(), text.into())).collect())
        })
    }

    fn loops(&self, py: Python<'_>) -> PyResult<Vec<(String, u64, bool, bool)>> {
        let loops = self.call(py, |executable| executable.loops())?;
        Ok(loops
            .iter()
            .map(|one| (one.site().into(), one.passes(), one.stopped(), one.exhausted()))
            .collect())
    }

    fn predict(&self, py: Python<'_>, step_seconds: f64) -> PyResult<Option<f64>> {
        let step = Duration::try_from_secs_f64(step_seconds)
            .map_err(|error| crate::error::input(py, error.to_string()))?;
        self.call(py, |executable| Ok(executable.predict(step).map(|time| time.as_secs_f64())))
    }

    fn raw_graphs(&self, py: Python<'_>) -> PyResult<Vec<(usize, usize)>> {
        self.call(py, |executable| {
            Ok(executable.raw_graphs().into_iter().map(|(graph, exec)| (graph as _, exec as _)).collect())
        })
    }

    fn draw(&self, py: Python<'_>) -> PyResult<Drawing> {
        self.call(py, |executable| executable.draw()).map(Drawing)
    }

    /// Waits for the queued runs, and frees the graphs. An executable in a cache is freed by the cache instead.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Holder::Own(own) = &self.holder else { return Ok(()) };
        own.call(py, |own| {
            *own = None;
            Ok(())
        })
    }
}

/// The package maps its user's keys to numbers.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Cache {
    cache: Arc<Shared<graphlaunch::Cache<u64>>>,
    device: graphlaunch::Device,
}

#[derive(IntoPyObject)]
struct CacheStats {
    hits: u64,
    misses: u64,
    evictions: u64,
    plain: u64,
    built: u64,
    updated: u64,
    last_refusal: Option<String>,
    thrashing: bool,
    entries: usize,
    temporary_bytes: usize,
}

#[pymethods]
impl Cache {
    #[new]
    fn new(device: &Device, capacity: usize, options: &Options) -> Self {
        let cache = graphlaunch::Cache::new(&device.0, capacity, options.0.clone());
        Self { cache: Arc::new(cache.into()), device: device.0.clone() }
    }

    /// Counts a use of `key`, which needs `recorded` if it is new.
    fn get(&self, py: Python<'_>, key: u64, recorded: Option<&Graph>) -> PyResult<()> {
        let record = |graph: &mut graphlaunch::Graph| {
            let recorded = recorded.ok_or_else(|| Error::other("the key has left the cache"))?;
            recorded.0.turn(|recorded| Ok(recorded.clone())).map(|recorded| *graph = recorded)
        };
        self.cache.call(py, |cache| cache.get(key, record).map(drop))
    }

    fn executable(&self, key: u64) -> Executable {
        Executable::new(Holder::Cached(self.cache.clone(), key), &self.device)
    }

    fn missing(&self, py: Python<'_>, keys: Vec<u64>) -> PyResult<Vec<u64>> {
        self.cache.call(py, |cache| Ok(keys.into_iter().filter(|key| cache.peek(key).is_none()).collect()))
    }

    fn stats(&self, py: Python<'_>) -> PyResult<CacheStats> {
        let stats = self.cache.call(py, |cache| Ok(cache.stats()))?;
        Ok(CacheStats {
            hits: stats.hits,
            misses: stats.misses,
            evictions: stats.evictions,
            plain: stats.plain,
            built: stats.built,
            updated: stats.updated,
            last_refusal: stats.last_refusal,
            thrashing: stats.thrashing,
            entries: stats.entries,
            temporary_bytes: stats.temporary_bytes,
        })
    }

    /// Waits for the queued runs, and frees all entries.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.cache.call(py, |cache| {
            *cache = graphlaunch::Cache::new(&self.device, 1, graphlaunch::Options::new());
            Ok(())
        })
    }
}
