//! A launch, a copy or a fill as the program gave it.

use std::ffi::c_void;
use std::ops::Range;

use graphlaunch_sys::driver::*;

use crate::driver::{Memory, memory_at};

/// The largest grid of every GPU that CUDA 12 supports.
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
/// The most bytes of arguments that a kernel can take.
const MAX_ARGUMENT_BYTES: usize = 32_764;

/// The attributes that a node can carry, each with the bytes of its value. A launch with any other is never held.
const HELD_ATTRIBUTES: [(CUlaunchAttributeID, usize); 7] = [
    (CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 4),
    (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 12),
    (CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION, 12),
    (CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE, 4),
    (CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP, 2),
    (CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, 4),
    (CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 4),
];

/// The value of each of those that was given, padded with zeros.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Attributes([Option<[u8; 12]>; HELD_ATTRIBUTES.len()]);

impl Attributes {
    fn of(given: &[CUlaunchAttribute]) -> Option<Self> {
        let mut attributes = Self::default();
        for attribute in given.iter().filter(|attribute| attribute.id != CU_LAUNCH_ATTRIBUTE_IGNORE) {
            // SAFETY: the caller of the launch set the member for this id, and no more than that member is read.
            let value = |bytes| unsafe {
                std::slice::from_raw_parts((&raw const attribute.value).cast::<u8>(), bytes)
            };
            let is_off_if_zero =
                [CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_PRIORITY].contains(&attribute.id);
            if is_off_if_zero && value(4) == [0; 4] {
                continue;
            }
            let position = HELD_ATTRIBUTES.iter().position(|(id, _)| *id == attribute.id)?;
            let bytes = HELD_ATTRIBUTES[position].1;
            if attributes.0[position].is_some() {
                return None;
            }
            attributes.0[position].insert([0; 12])[..bytes].copy_from_slice(value(bytes));
        }
        Some(attributes)
    }

    /// Whether the launch may begin before the kernel in front of it has ended.
    pub fn starts_early(&self) -> bool {
        self.0[0].is_some_and(|value| value != [0; 12])
    }

    pub fn has_clusters(&self) -> bool {
        self.0[1].is_some() || self.0[2].is_some()
    }

    /// As the driver takes them.
    pub fn list(&self) -> impl Iterator<Item = CUlaunchAttribute> {
        HELD_ATTRIBUTES.iter().zip(self.0).filter_map(|((id, _), value)| {
            let mut attribute = CUlaunchAttribute { id: *id, ..Default::default() };
            // SAFETY: the union has 64 bytes, and any bits are valid for it.
            unsafe { (&raw mut attribute.value).cast::<[u8; 12]>().write(value?) };
            Some(attribute)
        })
    }
}

/// What a patch cannot change about a launch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    /// A `CUfunction` or a `CUkernel`.
    pub function: usize,
    pub block: [u32; 3],
    pub shared: u32,
    /// The size of the arguments, if they came as one buffer.
    pub packed_bytes: Option<usize>,
    pub attributes: Option<Attributes>,
}

/// A launch whose pointers are valid for `'a`.
pub struct Launch<'a> {
    pub function: usize,
    pub grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    attributes: &'a [CUlaunchAttribute],
    arguments: *mut *mut c_void,
    extra: *mut *mut c_void,
}

impl<'a> Launch<'a> {
    /// # Safety
    /// `arguments` and `extra` must be as `cuLaunchKernel` demands, for `'a`.
    pub unsafe fn new(
        function: usize,
        grid: [u32; 3],
        block: [u32; 3],
        shared: u32,
        attributes: &'a [CUlaunchAttribute],
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Self {
        Self { function, grid, block, shared, attributes, arguments, extra }
    }

    /// # Safety
    /// The same, and `config` must have as many attributes as it says.
    pub unsafe fn from_config(
        config: &'a CUlaunchConfig,
        function: usize,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Self {
        let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
        let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
        let attributes = match config.numAttrs {
            0 => &[],
            // SAFETY: the caller vouches for the list.
            count => unsafe { std::slice::from_raw_parts(config.attrs, count as usize) },
        };
        Self { function, grid, block, shared: config.sharedMemBytes, attributes, arguments, extra }
    }

    /// None for a launch that is never held, or that the driver will refuse for its grid.
    pub fn shape(&self) -> Option<Shape> {
        self.grid.iter().zip(MAX_GRID).all(|(blocks, most)| (1..=most).contains(blocks)).then_some(())?;
        let packed_bytes = if self.extra.is_null() { None } else { Some(self.packed()?.len()) };
        let attributes =
            if self.attributes.is_empty() { None } else { Some(Attributes::of(self.attributes)?) };
        let attributes = attributes.filter(|attributes| *attributes != Attributes::default());
        Some(Shape {
            function: self.function,
            block: self.block,
            shared: self.shared,
            packed_bytes,
            attributes,
        })
    }

    /// The size of the arguments, if they came as one buffer.
    pub fn packed_bytes(&self) -> Option<usize> {
        self.packed().map(<[u8]>::len)
    }

    /// The buffer of arguments in `extra`, if that is all it holds.
    fn packed(&self) -> Option<&'a [u8]> {
        let (mut list, mut start, mut size) = (self.extra.cast::<usize>(), 0, 0);
        (self.arguments.is_null() && !list.is_null()).then_some(())?;
        // SAFETY: it is a list of marks and values up to an end mark, and the values are valid or null.
        unsafe {
            while *list != CU_LAUNCH_PARAM_END_AS_INT as usize {
                match u32::try_from(*list).ok()? {
                    CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT => start = *list.add(1),
                    CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT => size = *(*list.add(1) as *const usize).as_ref()?,
                    _ => return None,
                }
                list = list.add(2);
            }
            (start != 0 && size <= MAX_ARGUMENT_BYTES)
                .then(|| std::slice::from_raw_parts(start as *const u8, size))
        }
    }

    /// Whether there is an argument for each of the kernel's `parameters`.
    pub fn has_arguments(&self, parameters: &[Range<usize>]) -> bool {
        // SAFETY: the list has an entry for each parameter.
        let is_given = |index| unsafe { !self.arguments.add(index).read().is_null() };
        !self.extra.is_null()
            || parameters.is_empty()
            || !self.arguments.is_null() && (0..parameters.len()).all(is_given)
    }

    /// Lays the arguments out in `words`.
    ///
    /// # Safety
    /// `parameters` must be the kernel's, and [`Self::has_arguments`] true.
    pub unsafe fn copy_arguments(&self, parameters: &[Range<usize>], words: &mut [u64]) {
        // SAFETY: any bytes are valid words.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast::<u8>(), size_of_val(words)) };
        if !self.extra.is_null() {
            return self
                .packed()
                .into_iter()
                .for_each(|packed| bytes[..packed.len()].copy_from_slice(packed));
        }
        for (index, parameter) in parameters.iter().enumerate() {
            let to = &mut bytes[parameter.clone()];
            // SAFETY: the caller vouches for an argument of this size.
            unsafe {
                to.as_mut_ptr().copy_from_nonoverlapping(self.arguments.add(index).read().cast(), to.len())
            };
        }
    }
}

/// What a patch cannot change about a copy or a fill.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Extent {
    Copy { bytes: usize },
    Fill { width: usize, count: usize },
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub extent: Extent,
    pub to: u64,
    /// An address for a copy, and a value for a fill.
    pub from: u64,
}

impl Transfer {
    pub fn copy(to: u64, from: u64, bytes: usize) -> Self {
        Self { extent: Extent::Copy { bytes }, to, from }
    }

    pub fn fill<T: Into<u64>>(to: u64, value: T, count: usize) -> Self {
        Self { extent: Extent::Fill { width: size_of::<T>(), count }, to, from: value.into() }
    }

    /// What it writes and what it reads, which for a fill is the same. None if it is empty, misaligned or overlapping.
    pub fn ranges(&self) -> Option<[Range<u64>; 2]> {
        let range = |start: u64, bytes: usize| (bytes > 0).then_some(start..start.checked_add(bytes as u64)?);
        match self.extent {
            Extent::Copy { bytes } => (self.to.abs_diff(self.from) >= bytes as u64)
                .then_some([range(self.to, bytes)?, range(self.from, bytes)?]),
            Extent::Fill { width, count } => {
                let range = range(self.to, width.checked_mul(count)?)?;
                self.to.is_multiple_of(width as u64).then_some([range.clone(), range])
            }
        }
    }

    pub fn is_on_device(&self) -> bool {
        let is_on_device = |range: &Range<u64>| matches!(memory_at(range.start), Memory::Device(_));
        self.ranges().is_some_and(|ranges| ranges.iter().all(is_on_device))
    }
}

pub enum Request<'a> {
    Launch(Launch<'a>),
    Transfer(Transfer),
}
