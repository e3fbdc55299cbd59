//! The memory behind buffers and views, and the ways to make it.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use graphlaunch_captured::LoadedCaptures;
use graphlaunch_ir::{ScalarType, Site, Storage};
use graphlaunch_runtime::backend::{Memory, Space};
use graphlaunch_runtime::lock;

use super::{Buffer, Shape};
use crate::closure::check_may_wait;
use crate::{Device, Element, ElementType, Error, ErrorKind, Result, Untyped};

/// What keeps an allocation's memory valid.
pub(crate) enum Owner {
    Memory(Box<dyn Memory>),
    /// A module, for its variables, or whatever lent the memory.
    Other {
        _kept: Box<dyn Any + Send + Sync>,
    },
    /// A loaded archive, whose captured kernels alone reach the memory.
    Captures {
        _kept: Arc<LoadedCaptures>,
    },
    /// A temporary has memory only inside an executable.
    Nobody,
}

pub(crate) struct Allocation {
    pub device: Device,
    pub ty: ScalarType,
    pub shape: Vec<usize>,
    pub storage: Storage,
    pub address: u64,
    pub name: Mutex<Arc<str>>,
    pub owner: Owner,
    /// The larger storage that it is a view of, if it is one. A kernel may reach all of that.
    pub enclosing: Option<Arc<Self>>,
}

impl Allocation {
    /// Whether only loaded captures reach it. It is then saved with them, and not as a buffer.
    pub fn is_private(&self) -> bool {
        matches!(self.owner, Owner::Captures { .. })
    }

    pub fn name(&self) -> Arc<str> {
        lock(&self.name).clone()
    }

    pub fn rename(&self, name: &str) {
        *lock(&self.name) = name.into();
        if let Owner::Memory(memory) = &self.owner {
            memory.describe(name, self.ty);
        }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Another allocation over some of this one's memory, which must hold it from byte `offset` on.
    pub fn alias(self: &Arc<Self>, name: &str, offset: u64, ty: ScalarType, shape: Vec<usize>) -> Self {
        let bytes = shape.iter().product::<usize>() * ty.size();
        assert!(
            offset as usize + bytes <= self.elements() * self.ty.size(),
            "an alias stays inside its memory"
        );
        Self {
            device: self.device.clone(),
            ty,
            shape,
            storage: self.storage,
            address: self.address + offset,
            name: Mutex::new(name.into()),
            owner: Owner::Other { _kept: Box::new(self.clone()) },
            enclosing: (bytes < self.elements() * self.ty.size()).then(|| self.clone()),
        }
    }

    /// All the same memory, as bytes.
    pub fn as_bytes(self: &Arc<Self>) -> Self {
        self.alias(&self.name(), 0, ScalarType::U8, vec![self.elements() * self.ty.size()])
    }

    /// The entry of a program's table.
    pub fn describe(&self) -> graphlaunch_ir::Buffer {
        graphlaunch_ir::Buffer {
            name: self.name(),
            ty: self.ty,
            shape: self.shape.clone(),
            storage: self.storage,
            address: self.address,
        }
    }

    /// Calls `access` with the addresses of some elements, once the queued runs that conflict with it have
    /// finished.
    pub fn access<T>(
        &self,
        start: usize,
        bytes: usize,
        writes: bool,
        access: impl FnOnce(Range<u64>) -> Result<T>,
    ) -> Result<T> {
        check_may_wait("read or write a buffer from the host")?;
        if self.storage == Storage::Temporary {
            return Err(Error::input(format!(
                "`{}` is temporary, so it has no value outside a run",
                self.name()
            )));
        }
        let start = start * self.ty.size();
        assert!(start + bytes <= self.elements() * self.ty.size(), "views stay inside their buffers");
        let range = self.address + start as u64..self.address + (start + bytes) as u64;
        self.device.context.with_memory(&range, writes, || access(range.clone())).map_err(Error::backend)?
    }

    pub fn read(&self, start: usize, into: &mut [u8]) -> Result<()> {
        self.access(start, into.len(), false, |range| {
            // SAFETY: `access` checked that the range is inside this allocation.
            unsafe { self.device.backend().read(range.start, into) }.map_err(Error::backend)
        })
    }

    pub fn write(&self, start: usize, from: &[u8]) -> Result<()> {
        self.access(start, from.len(), true, |range| {
            // SAFETY: `access` checked that the range is inside this allocation.
            unsafe { self.device.backend().write(range.start, from) }.map_err(Error::backend)
        })
    }
}

fn default_name(site: &Site) -> String {
    format!("buffer@{}:{}", site.file.rsplit('/').next().unwrap_or_default(), site.line)
}

impl Device {
    /// A buffer of zeros. `shape` is a length, or extents with the slowest axis first.
    #[track_caller]
    pub fn zeros<T: Element>(&self, shape: impl Into<Shape>) -> Result<Buffer<T>> {
        self.allocate_here(T::TYPE, shape.into(), Storage::Device)
    }

    /// A buffer of zeros whose type is known only at run time.
    #[track_caller]
    pub fn zeros_of(&self, ty: ElementType, shape: impl Into<Shape>) -> Result<Buffer<Untyped>> {
        self.allocate_here(ty, shape.into(), Storage::Device)
    }

    /// A one-dimensional buffer with a copy of `data`, made now.
    #[track_caller]
    pub fn upload<T: Element>(&self, data: &[T]) -> Result<Buffer<T>> {
        let buffer = self.zeros(data.len())?;
        buffer.write(data)?;
        Ok(buffer)
    }

    /// A buffer of zeros in locked host memory. Steps read and write it on every run.
    #[track_caller]
    pub fn pinned<T: Element>(&self, shape: impl Into<Shape>) -> Result<Buffer<T>> {
        self.allocate_here(T::TYPE, shape.into(), Storage::Pinned)
    }

    /// A buffer with no value before or after a run. It takes memory only inside an executable, where
    /// it may share that memory with other temporaries.
    #[track_caller]
    pub fn temporary<T: Element>(&self, shape: impl Into<Shape>) -> Result<Buffer<T>> {
        self.allocate_here(T::TYPE, shape.into(), Storage::Temporary)
    }

    /// A buffer over device memory that something else allocated. `owner` is kept as long as the buffer.
    ///
    /// # Safety
    /// The memory must be this GPU's, hold `shape` elements, and live as long as `owner`. Work that others
    /// queue on it must be ordered against this crate's runs.
    #[track_caller]
    pub unsafe fn borrow<T: Element>(
        &self,
        address: u64,
        shape: impl Into<Shape>,
        owner: impl Any + Send + Sync,
    ) -> Result<Buffer<T>> {
        let site = Site::caller();
        if !address.is_multiple_of(size_of::<T>() as u64) {
            return Err(Error::input(format!(
                "{site}: the address {address:#x} is not aligned for {}",
                T::TYPE
            )));
        }
        let (name, owner) = (Mutex::new(default_name(&site).into()), Owner::Other { _kept: Box::new(owner) });
        Ok(Buffer::over(Allocation {
            device: self.clone(),
            ty: T::TYPE.scalar(),
            shape: shape.into().0,
            storage: Storage::Device,
            address,
            name,
            owner,
            enclosing: None,
        }))
    }

    #[track_caller]
    fn allocate_here<T>(&self, ty: ElementType, shape: Shape, storage: Storage) -> Result<Buffer<T>> {
        let site = Site::caller();
        self.allocate(&default_name(&site), ty.scalar(), shape.0, storage).map_err(|error| error.at(&site))
    }

    pub(crate) fn allocate<T>(
        &self,
        name: &str,
        ty: ScalarType,
        shape: Vec<usize>,
        storage: Storage,
    ) -> Result<Buffer<T>> {
        check_may_wait("allocate a buffer")?;
        // Empty axes are left out, so that no part of the shape can overflow either.
        let span = shape.iter().try_fold(ty.size(), |bytes, extent| bytes.checked_mul((*extent).max(1)));
        if span.is_none_or(|bytes| bytes as u64 > self.profile().memory) {
            let message = format!(
                "{ty}{shape:?} is larger than the device's memory of {} bytes",
                self.profile().memory
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let bytes = shape.iter().product::<usize>() * ty.size();
        let (address, owner) = if storage == Storage::Temporary {
            (0, Owner::Nobody)
        } else {
            let space = if storage == Storage::Pinned { Space::Pinned } else { Space::Device };
            let memory = self.backend().allocate(bytes, space).map_err(Error::backend)?;
            memory.describe(name, ty);
            (memory.address(), Owner::Memory(memory))
        };
        Ok(Buffer::over(Allocation {
            device: self.clone(),
            ty,
            shape,
            storage,
            address,
            name: Mutex::new(name.into()),
            owner,
            enclosing: None,
        }))
    }
}
