//! Checks, before each replay, that a call's arguments and what it reached in Python are as they were.

use std::ptr::null_mut;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, ffi};

type Object = Py<PyAny>;

/// A dictionary, the position that a key had in it, the key, and its value or the marker of absence.
type Entry = (Py<PyDict>, ffi::Py_ssize_t, Object, Object);

/// What `_tracing/reach.py` has found, in a form that is quick to check.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Guards {
    /// A function, its arguments, and what it gave. Tuples that it gives are compared item by item.
    probes: Vec<(Object, Py<PyTuple>, Object)>,
    entries: Vec<Entry>,
    /// A container and its length.
    sizes: Vec<(Object, usize)>,
    /// A list and its items.
    sequences: Vec<(Py<PyList>, Vec<Object>)>,
    absent: Option<Object>,
}

#[pymethods]
impl Guards {
    #[new]
    #[pyo3(signature = (probes, entries = Vec::new(), sizes = Vec::new(), sequences = Vec::new(), absent = None))]
    fn new(
        probes: Vec<(Object, Py<PyTuple>, Object)>,
        entries: Vec<Entry>,
        sizes: Vec<(Object, usize)>,
        sequences: Vec<(Py<PyList>, Vec<Object>)>,
        absent: Option<Object>,
    ) -> Self {
        Self { probes, entries, sizes, sequences, absent }
    }

    /// Whether every guard holds. One that cannot be evaluated does not.
    fn hold(&self, py: Python<'_>) -> bool {
        self.entries.iter().all(|entry| self.has_entry(py, entry))
            && self
                .sizes
                .iter()
                .all(|(container, size)| container.bind(py).len().is_ok_and(|now| now == *size))
            && self.sequences.iter().all(|(list, items)| {
                let list = list.bind(py);
                list.len() == items.len()
                    && list.iter().zip(items).all(|(now, was)| is_same(&now, was.bind(py)))
            })
            && self.probes.iter().all(|(function, arguments, was)| {
                function.bind(py).call1(arguments).is_ok_and(|now| is_same_answer(&now, was.bind(py)))
            })
    }

    /// Nothing here changes, so a cycle through it also has a part that the collector can clear.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let probes = self.probes.iter().flat_map(|(function, given, was)| [function, given.as_any(), was]);
        let entries = self.entries.iter().flat_map(|(holder, _, key, value)| [holder.as_any(), key, value]);
        let sizes = self.sizes.iter().map(|(container, _)| container);
        let sequences = self.sequences.iter().flat_map(|(list, items)| items.iter().chain([list.as_any()]));
        probes
            .chain(entries)
            .chain(sizes)
            .chain(sequences)
            .chain(&self.absent)
            .try_for_each(|one| visit.call(one))
    }
}

impl Guards {
    fn has_entry(&self, py: Python<'_>, (dictionary, position, key, value): &Entry) -> bool {
        // Looking where the key was is several times quicker than hashing it.
        let (mut position, mut found_key, mut found_value) = (*position, null_mut(), null_mut());
        // SAFETY: this is a dictionary, the function checks the position, and the pointers that it gives are only compared.
        unsafe { ffi::PyDict_Next(dictionary.as_ptr(), &mut position, &mut found_key, &mut found_value) };
        (found_key, found_value) == (key.as_ptr(), value.as_ptr())
            || dictionary.bind(py).get_item(key).is_ok_and(|now| match now {
                Some(now) => is_same(&now, value.bind(py)),
                None => self.absent.as_ref().is_some_and(|absent| absent.is(value)),
            })
    }
}

/// The leaves of `tree`, unless it differs from `pattern`.
///
/// A pattern is `None` for any leaf, `(leaf,)` for that one, and `(type, keys, parts)` for a tuple, a list or a
/// dictionary.
#[pyfunction]
pub(crate) fn leaves_matching<'py>(
    pattern: &Bound<'py, PyAny>,
    tree: &Bound<'py, PyAny>,
) -> PyResult<Option<Bound<'py, PyList>>> {
    let leaves = PyList::empty(tree.py());
    Ok(gather(pattern, tree, &leaves)?.then_some(leaves))
}

fn gather(pattern: &Bound<'_, PyAny>, tree: &Bound<'_, PyAny>, leaves: &Bound<'_, PyList>) -> PyResult<bool> {
    if pattern.is_none() || pattern.len()? == 1 {
        leaves.append(tree)?;
        return Ok(pattern.is_none() || is_same(tree, &pattern.get_item(0)?));
    }
    let (kind, keys, parts): (Bound<'_, PyAny>, Bound<'_, PyTuple>, Bound<'_, PyTuple>) =
        pattern.extract()?;
    if !tree.get_type().is(&kind) || tree.len()? != parts.len() {
        return Ok(false);
    }
    if let Ok(dictionary) = tree.cast_exact::<PyDict>() {
        for ((key, value), (expected, part)) in dictionary.iter().zip(keys.iter().zip(&parts)) {
            if !is_same(&key, &expected) || !gather(&part, &value, leaves)? {
                return Ok(false);
            }
        }
    } else {
        for (place, part) in parts.iter().enumerate() {
            if !gather(&part, &tree.get_item(place)?, leaves)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// The very same object, or a number or a text with the same bits.
fn is_same(now: &Bound<'_, PyAny>, was: &Bound<'_, PyAny>) -> bool {
    if now.is(was) {
        return true;
    }
    if let (Ok(now), Ok(was)) = (now.cast_exact::<PyFloat>(), was.cast_exact::<PyFloat>()) {
        return now.value().to_bits() == was.value().to_bits();
    }
    let is_plain = was.is_exact_instance_of::<PyInt>()
        || was.is_exact_instance_of::<PyString>()
        || was.is_exact_instance_of::<PyBytes>();
    is_plain && now.get_type_ptr() == was.get_type_ptr() && now.eq(was).unwrap_or(false)
}

fn is_same_answer(now: &Bound<'_, PyAny>, was: &Bound<'_, PyAny>) -> bool {
    if is_same(now, was) {
        return true;
    }
    let (Ok(now), Ok(was)) = (now.cast::<PyTuple>(), was.cast::<PyTuple>()) else { return false };
    now.len() == was.len()
        && now.iter_borrowed().zip(was.iter_borrowed()).all(|(now, was)| is_same_answer(&now, &was))
}
