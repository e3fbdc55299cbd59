//! Shapes, and the order of elements in a buffer and in its files.

use std::borrow::Cow;

use graphlaunch_ir::ScalarType;

use crate::Problem;

/// What a buffer holds, and how its files order that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The element type.
    pub ty: ScalarType,
    /// The buffer's extents, slowest axis first.
    pub shape: Vec<usize>,
    /// Axis `k` of a file is axis `file_axes[k]` of the buffer. `None` means the same order.
    pub file_axes: Option<Vec<usize>>,
}

impl Layout {
    /// The number of elements, if the layout makes sense. Every other method relies on this check.
    pub(crate) fn checked_count(&self) -> Result<usize, Problem> {
        if let Some(axes) = &self.file_axes
            && !(axes.len() == self.shape.len() && (0..axes.len()).all(|axis| axes.contains(&axis)))
        {
            let rank = self.shape.len();
            return Err(Problem::new(format!(
                "file_axes {axes:?} must name each of the {rank} axes once, from 0"
            )));
        }
        element_count(&self.shape)
            .ok_or_else(|| Problem::new(format!("the shape {:?} is too large", self.shape)))
    }

    /// The layout of `count` such arrays, along a new first axis.
    #[must_use]
    pub fn stacked(&self, count: usize) -> Self {
        let shifted = |axes: &Vec<usize>| [0].into_iter().chain(axes.iter().map(|axis| axis + 1)).collect();
        Self {
            ty: self.ty,
            shape: [&[count], &self.shape[..]].concat(),
            file_axes: self.file_axes.as_ref().map(shifted),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The extents in the order of a file's axes.
    pub fn file_shape(&self) -> Vec<usize> {
        match &self.file_axes {
            Some(axes) => axes.iter().map(|&axis| self.shape[axis]).collect(),
            None => self.shape.clone(),
        }
    }

    /// What a file must hold, for messages.
    pub(crate) fn wanted(&self) -> String {
        let (count, shape) = (self.count(), self.file_shape());
        match &self.file_axes {
            _ if shape.len() < 2 => format!("the buffer's {count}"),
            Some(axes) => format!("the buffer's {count} (shape {shape:?}, by its file_axes {axes:?})"),
            None => format!("the buffer's {count} (shape {shape:?})"),
        }
    }

    /// Whether a file of this shape can only mean the buffer's: one shape is the other with neighbouring axes merged.
    pub(crate) fn accepts(&self, shape: &[usize]) -> bool {
        let boundaries = |shape: &[usize]| -> Vec<usize> {
            let long_axes = shape.iter().filter(|&&extent| extent > 1);
            long_axes
                .scan(1, |product, extent| Some(*product * extent).inspect(|&next| *product = next))
                .collect()
        };
        element_count(shape) == Some(self.count()) && {
            let (ours, theirs) = (boundaries(&self.file_shape()), boundaries(shape));
            ours.iter().all(|size| theirs.contains(size)) || theirs.iter().all(|size| ours.contains(size))
        }
    }

    /// The refusal of a file whose shape is not accepted. `found` describes that shape.
    pub(crate) fn mismatch(&self, found: &str, shape: &[usize]) -> String {
        let remedy = if element_count(shape) != Some(self.count()) {
            ""
        } else if self.file_shape().iter().rev().eq(shape) {
            "; it looks transposed: transpose it, or give its axis order as the buffer's file_axes"
        } else {
            "; reshape it, or give its axis order as the buffer's file_axes"
        };
        format!("it has {found}, which does not match {}{remedy}", self.wanted())
    }

    pub(crate) fn to_file_order<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        match &self.file_axes {
            Some(axes) => transpose(bytes, self.ty.size(), &self.shape, axes).into(),
            None => bytes.into(),
        }
    }

    pub(crate) fn to_buffer_order(&self, bytes: Vec<u8>) -> Vec<u8> {
        let Some(axes) = &self.file_axes else { return bytes };
        let mut inverse: Vec<usize> = (0..axes.len()).collect();
        inverse.sort_by_key(|&file_axis| axes[file_axis]);
        transpose(&bytes, self.ty.size(), &self.file_shape(), &inverse)
    }
}

/// The product of `shape`, unless that of its extents other than zero would overflow a size in bytes.
pub(crate) fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(size_of::<u64>(), |product, &extent| product.checked_mul(extent.max(1)))?;
    Some(shape.iter().product())
}

/// Reorders elements of `size` bytes, so that axis `k` of the result is axis `axes[k]` of `shape`.
pub(crate) fn transpose(bytes: &[u8], size: usize, shape: &[usize], axes: &[usize]) -> Vec<u8> {
    let stride = |axis: usize| size * shape[axis + 1..].iter().product::<usize>();
    let fastest_first = axes.iter().rev().filter(|&&axis| shape[axis] > 1);
    let mut counters: Vec<_> = fastest_first.map(|&axis| (0, shape[axis], stride(axis))).collect();
    let mut result = Vec::with_capacity(bytes.len());
    let mut offset = 0;
    while result.len() < bytes.len() {
        result.extend_from_slice(&bytes[offset..offset + size]);
        for (index, extent, stride) in &mut counters {
            *index += 1;
            if index < extent {
                offset += *stride;
                break;
            }
            offset -= (*extent - 1) * *stride;
            *index = 0;
        }
    }
    result
}
