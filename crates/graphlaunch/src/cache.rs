//! A bounded cache of executables.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use graphlaunch_runtime::Pool;

use crate::{Buffer, Device, Error, Executable, Graph, Options, Result};

/// A key gets graphs once it has been used this many times. A single use never repays building them.
const USES_FOR_GRAPHS: u64 = 2;
/// The same while the cache is thrashing, when most keys are evicted before their graphs repay their cost.
const USES_WHILE_THRASHING: u64 = 16;
const LENGTH: &str = "length";

/// A least-recently-used cache of executables, keyed by something such as a shape.
///
/// They share one arena of temporaries. A new key runs as plain launches, and gets CUDA graphs when it is used
/// again. If an evicted key's graphs have the same structure, they are updated and reused. While most keys are
/// new, the cache builds no graphs.
pub struct Cache<K> {
    device: Device,
    capacity: usize,
    options: Options,
    entries: HashMap<K, Entry>,
    pool: Arc<Pool>,
    /// One bit for each of the last 64 calls, set if it evicted a key.
    recent_evictions: u64,
    stats: CacheStats,
    length: Option<Buffer<u32>>,
}

struct Entry {
    executable: Box<Executable>,
    uses: u64,
    last_use: u64,
    has_graphs: bool,
}

/// What a [`Cache`] has done, and why.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CacheStats {
    /// The calls whose key was there.
    pub hits: u64,
    /// The calls that had to record.
    pub misses: u64,
    /// The keys that made way for others.
    pub evictions: u64,
    /// The calls that were launched plainly, because their key was new or the cache was thrashing.
    pub plain: u64,
    /// The graphs that were instantiated.
    pub built: u64,
    /// The graphs that were made by updating an evicted one.
    pub updated: u64,
    /// Why an evicted graph last could not be updated.
    pub last_refusal: Option<String>,
    /// Whether most of the recent calls evicted a key.
    pub thrashing: bool,
    /// The keys that it holds.
    pub entries: usize,
    /// The device memory of the temporaries, which all entries share.
    pub temporary_bytes: usize,
}

fn inconsistent_key() -> Error {
    Error::input("the key's hash or equality is not consistent")
}

impl<K: Clone + Eq + Hash> Cache<K> {
    /// A cache of at most `capacity` executables, and at least one, compiled with `options`.
    pub fn new(device: &Device, capacity: usize, options: Options) -> Self {
        let (entries, pool, stats) = Default::default();
        Self {
            device: device.clone(),
            capacity: capacity.max(1),
            options,
            entries,
            pool,
            recent_evictions: 0,
            stats,
            length: None,
        }
    }

    /// The executable for `key`. If there is none, `record` is called to record its graph.
    pub fn get(&mut self, key: K, record: impl FnOnce(&mut Graph) -> Result<()>) -> Result<&mut Executable> {
        let is_new = !self.entries.contains_key(&key);
        let evicts = is_new && self.entries.len() == self.capacity;
        let new = if is_new { Some(self.make(record, evicts)?) } else { None };
        self.recent_evictions = self.recent_evictions << 1 | u64::from(evicts);
        let stats = &mut self.stats;
        stats.thrashing = self.recent_evictions.count_ones() >= 24;
        *if is_new { &mut stats.misses } else { &mut stats.hits } += 1;

        let entry = match (self.entries.entry(key), new) {
            (slot, Some(executable)) => {
                slot.or_insert(Entry { executable, uses: 0, last_use: 0, has_graphs: false })
            }
            (std::collections::hash_map::Entry::Occupied(slot), None) => slot.into_mut(),
            (_, None) => return Err(inconsistent_key()),
        };
        (entry.uses, entry.last_use) = (entry.uses + 1, stats.hits + stats.misses);
        if !entry.has_graphs
            && entry.uses >= if stats.thrashing { USES_WHILE_THRASHING } else { USES_FOR_GRAPHS }
        {
            graphlaunch_log::debug!("cache: a key gets graphs on its use number {}", entry.uses);
            entry.executable.use_graphs(true)?;
            entry.has_graphs = true;
        }
        stats.plain += u64::from(!entry.has_graphs);
        Ok(&mut entry.executable)
    }

    /// The executable for `key`, if it is there. This does not count as a use.
    pub(crate) fn peek(&mut self, key: &K) -> Option<&mut Executable> {
        self.entries.get_mut(key).map(|entry| &mut *entry.executable)
    }

    /// Makes the executable of a new key. If the cache is full, it evicts the least recently used, but only
    /// once nothing can fail.
    fn make(
        &mut self,
        record: impl FnOnce(&mut Graph) -> Result<()>,
        evicts: bool,
    ) -> Result<Box<Executable>> {
        let mut graph = Graph::new(&self.device);
        record(&mut graph)?;
        if graph.lockstep.is_some() {
            return Err(Error::input(
                "a lockstep graph cannot be cached, since ranks would evict and build at different times",
            ));
        }
        let recorded = graph.finished()?;
        let mut oldest = self.entries.iter_mut().filter(|_| evicts).min_by_key(|(_, entry)| entry.last_use);
        let is_reused = oldest
            .as_mut()
            .is_some_and(|(_, entry)| entry.executable.take_code_of(&recorded, &mut graph.resources));
        let oldest = oldest.map(|(key, _)| key.clone());
        let compile =
            || Executable::plain(&graph.device, recorded, graph.resources, &self.options, self.pool.clone());
        let compiled = if is_reused { None } else { Some(Box::new(compile()?)) };

        let evicted = oldest.and_then(|key| self.entries.remove(&key)).map(|mut entry| {
            entry.executable.executor.donate_graphs();
            graphlaunch_log::debug!("cache: the least recently used key makes way");
            self.stats.evictions += 1;
            entry.executable
        });
        compiled.or(evicted).ok_or_else(inconsistent_key)
    }

    /// The counts so far.
    pub fn stats(&self) -> CacheStats {
        let counts = self.pool.counts();
        CacheStats {
            built: counts.built,
            updated: counts.updated,
            last_refusal: counts.last_refusal,
            entries: self.entries.len(),
            temporary_bytes: self.pool.bytes(),
            ..self.stats.clone()
        }
    }
}

impl Cache<usize> {
    /// The executable for the next power of two from `length`, so that few graphs serve all lengths.
    ///
    /// `record` gets that bucket, to size launches by, and a one-element buffer in which kernels find the
    /// true length on each run. Its graph has a parameter `length` already.
    pub fn get_bucket(
        &mut self,
        length: u32,
        record: impl FnOnce(&mut Graph, usize, &Buffer<u32>) -> Result<()>,
    ) -> Result<&mut Executable> {
        let scalar = self
            .length
            .clone()
            .map_or_else(|| self.device.zeros(1).map(|scalar| scalar.named(LENGTH)), Ok)?;
        let (scalar, bucket) = (self.length.insert(scalar).clone(), (length as usize).next_power_of_two());
        let executable = self.get(bucket, |graph| {
            let length = graph.parameter(LENGTH, length)?;
            graph.fill(length, &scalar)?;
            record(graph, bucket, &scalar)
        })?;
        executable.set(LENGTH, length)?;
        Ok(executable)
    }
}

impl<K> std::fmt::Debug for Cache<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cache({} of {})", self.entries.len(), self.capacity)
    }
}
