//! Checks, before each replay, that what a traced call reached in Python is as it was.
//!
//! The guards are flat tuples that `_tracing/reach.py` makes, so the cycle collector sees all that they hold.

use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// Whether every guard holds. One that cannot be evaluated does not.
///
/// - `entries`: a dictionary, the position that a key had in it, the key, and its value or `absent`; and so on.
/// - `sizes`: a container and its length.
/// - `sequences`: a list, and a tuple of its items.
/// - `probes`: a function, its arguments, and what it gave. Tuples that it gives are compared item by item.
#[pyfunction]
pub(crate) fn guards_hold(
    entries: &Bound<'_, PyTuple>,
    sizes: &Bound<'_, PyTuple>,
    sequences: &Bound<'_, PyTuple>,
    probes: &Bound<'_, PyTuple>,
    absent: &Bound<'_, PyAny>,
) -> bool {
    let check = || -> PyResult<bool> {
        Ok(all(entries, |[dictionary, position, key, value]| {
            has_entry(&*dictionary.cast::<PyDict>()?, position.extract()?, &key, &value, absent)
        })? && all(sizes, |[container, size]| Ok(container.len()? == size.extract::<usize>()?))?
            && all(sequences, |[list, items]| {
                let (list, items) = (list.cast::<PyList>()?, items.cast::<PyTuple>()?);
                let mut pairs = list.iter().zip(items.iter_borrowed());
                Ok(list.len() == items.len() && pairs.all(|(now, was)| is_same(&now, &was)))
            })?
            && all(probes, |[function, arguments, was]| {
                Ok(is_same_answer(&function.call1(&*arguments.cast::<PyTuple>()?)?, &was))
            })?)
    };
    check().unwrap_or(false)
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

/// Whether `holds` is true of each `N` items in turn.
fn all<'a, 'py, const N: usize>(
    flat: &'a Bound<'py, PyTuple>,
    mut holds: impl FnMut([Borrowed<'a, 'py, PyAny>; N]) -> PyResult<bool>,
) -> PyResult<bool> {
    let mut items = flat.iter_borrowed();
    for _ in 0..flat.len() / N {
        if !holds(std::array::from_fn(|_| items.next().expect("the tuple has that many items")))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn has_entry(
    dictionary: &Bound<'_, PyDict>,
    mut position: ffi::Py_ssize_t,
    key: &Bound<'_, PyAny>,
    value: &Bound<'_, PyAny>,
    absent: &Bound<'_, PyAny>,
) -> PyResult<bool> {
    // Looking where the key was is several times quicker than hashing it.
    let (mut found_key, mut found_value) = (null_mut(), null_mut());
    // SAFETY: this is a dictionary, the function checks the position, and the pointers that it gives are only compared.
    unsafe { ffi::PyDict_Next(dictionary.as_ptr(), &mut position, &mut found_key, &mut found_value) };
    if (found_key, found_value) == (key.as_ptr(), value.as_ptr()) {
        return Ok(true);
    }
    Ok(is_same(dictionary.get_item(key)?.as_ref().unwrap_or(absent), value))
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
