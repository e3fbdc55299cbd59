//! Compiled sources on disk. Any failure here only costs a compilation.
//!
//! An entry is a file named by its key, holding a checksum and then JSON.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use graphlaunch_ir::ScalarType;
use serde::{Deserialize, Serialize};

use crate::sources::Sources;
use crate::{Compiled, Installation, KernelSignature, Request, Type, headers};

/// Raise this when the same request should give another result than it did.
const FORMAT: u32 = 3;

/// Past this, the entries used longest ago go.
const MAX_BYTES: u64 = 256 << 20;

/// What a small file takes on disk, which also bounds the number of entries.
const MIN_ENTRY_BYTES: u64 = 32 << 10;

/// Everything that the result depends on, or `None` if that is not known.
pub(crate) fn key(
    request: &Request,
    sources: &Sources,
    nvrtc: &Installation,
    nvcc: Option<&Path>,
) -> Option<String> {
    let mut hasher = blake3::Hasher::new();
    let mut add = |text: &str| {
        hasher.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
    };
    let Request { instances, architecture, driver_version, .. } = request;
    let release = env!("CARGO_PKG_VERSION");
    add(&format!(
        "{FORMAT} {release} {instances:?} {architecture} {driver_version:?} {:?} {nvrtc:?}",
        sources.options
    ));
    add(include_str!("probe.cuh"));
    headers::STAND_INS.iter().flat_map(|&(text, names)| [text, names]).for_each(&mut add);

    // An update in place shows in these files' sizes and times.
    let tools = [Some(nvrtc.path.clone()), nvcc.map(Path::to_owned)];
    for path in tools.into_iter().chain(["cuda_fp16.h", "cub/version.cuh"].map(|name| nvrtc.header(name))) {
        let stamp =
            path.as_ref().and_then(|path| fs::metadata(path).ok()).map(|m| (m.len(), m.modified().ok()));
        add(&format!("{path:?} {stamp:?}"));
    }
    for name in ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"] {
        add(&format!("{:?}", nvcc.and(std::env::var_os(name))));
    }
    for file in &sources.files {
        add(&file.label);
        add(&file.text);
    }
    sources.complete.then(|| hasher.finalize().to_hex().to_string())
}

pub(crate) struct Cache {
    dir: PathBuf,
    max_bytes: u64,
}

impl Cache {
    pub fn open() -> Option<Self> {
        Some(Self { dir: crate::cache_dir()?.join("ptx"), max_bytes: MAX_BYTES })
    }

    pub fn load(&self, key: &str) -> Option<Compiled> {
        let path = self.dir.join(key);
        let bytes = fs::read(&path).ok()?;
        let (checksum, json) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        let entry: Entry = serde_json::from_slice(json).ok().filter(|_| blake3::hash(json) == *checksum)?;
        // The time of last use orders eviction; a read-only cache does without.
        let _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        entry.restore()
    }

    pub fn store(&self, key: &str, compiled: &Compiled) -> std::io::Result<()> {
        let json = serde_json::to_vec(&Entry::of(compiled))?;
        fs::create_dir_all(&self.dir)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
        file.write_all(blake3::hash(&json).as_bytes())?;
        file.write_all(&json)?;
        file.persist(self.dir.join(key))?;
        self.evict()
    }

    fn evict(&self) -> std::io::Result<()> {
        let ours = |name: &str| name.len() == 2 * blake3::OUT_LEN || name.starts_with(".tmp");
        let entries =
            fs::read_dir(&self.dir)?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(ours));
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len().max(MIN_ENTRY_BYTES), entry.path()))
            })
            .collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.into_iter().rev() {
            total += size;
            if total > self.max_bytes {
                // Another process may have removed it first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    ptx: String,
    kernels: Vec<StoredKernel>,
    notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredKernel(String, Vec<String>, Option<Vec<StoredType>>);

#[derive(Serialize, Deserialize)]
enum StoredType {
    Scalar(String),
    Bool,
    Pointer(Option<String>, String),
    Struct(String, usize, Option<Vec<(usize, StoredType)>>),
}

impl Entry {
    fn of(compiled: &Compiled) -> Self {
        let kernels = compiled.kernels.iter().map(|KernelSignature { symbol, names, params }| {
            StoredKernel(
                symbol.clone(),
                names.clone(),
                params.as_ref().map(|p| p.iter().map(StoredType::of).collect()),
            )
        });
        Self { ptx: compiled.ptx.clone(), kernels: kernels.collect(), notes: compiled.notes.clone() }
    }

    fn restore(self) -> Option<Compiled> {
        let kernels = self.kernels.into_iter().map(|StoredKernel(symbol, names, params)| {
            let params = map_present(params, |params| params.into_iter().map(StoredType::restore).collect())?;
            Some(KernelSignature { symbol, names, params })
        });
        Some(Compiled { ptx: self.ptx, kernels: kernels.collect::<Option<_>>()?, notes: self.notes })
    }
}

impl StoredType {
    fn of(ty: &Type) -> Self {
        match ty {
            Type::Scalar(scalar) => Self::Scalar(scalar.name().into()),
            Type::Bool => Self::Bool,
            Type::Pointer { pointee, spelling } => {
                Self::Pointer(pointee.map(|ty| ty.name().into()), spelling.clone())
            }
            Type::Struct { spelling, size, fields } => {
                let fields =
                    fields.as_ref().map(|fields| fields.iter().map(|(at, ty)| (*at, Self::of(ty))).collect());
                Self::Struct(spelling.clone(), *size, fields)
            }
        }
    }

    fn restore(self) -> Option<Type> {
        Some(match self {
            Self::Scalar(name) => Type::Scalar(ScalarType::from_name(&name)?),
            Self::Bool => Type::Bool,
            Self::Pointer(name, spelling) => {
                Type::Pointer { pointee: map_present(name, |name| ScalarType::from_name(&name))?, spelling }
            }
            Self::Struct(spelling, size, fields) => {
                let restore = |(at, ty): (usize, Self)| Some((at, ty.restore()?));
                Type::Struct {
                    spelling,
                    size,
                    fields: map_present(fields, |f| f.into_iter().map(restore).collect())?,
                }
            }
        })
    }
}

/// Converts a value that may be absent. The outer `None` is a failed conversion.
fn map_present<A, B>(value: Option<A>, convert: impl FnOnce(A) -> Option<B>) -> Option<Option<B>> {
    value.map_or(Some(None), |value| convert(value).map(Some))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn sample() -> Compiled {
        let pointer = Type::Pointer { pointee: Some(ScalarType::Bf16), spelling: "__nv_bfloat16 *".into() };
        let fields = Some(vec![(0, Type::Bool), (8, pointer)]);
        let params =
            Some(vec![Type::Scalar(ScalarType::I8), Type::Struct { spelling: "S".into(), size: 16, fields }]);
        let kernels = vec![KernelSignature { symbol: "k".into(), names: vec!["k".into()], params }];
        Compiled { ptx: ".version 9.0".into(), kernels, notes: vec!["a note".into()] }
    }

    #[test]
    fn an_entry_comes_back_unless_it_is_damaged() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache { dir: dir.path().into(), max_bytes: MAX_BYTES };
        cache.store("key", &sample()).unwrap();
        assert_eq!(cache.load("key"), Some(sample()));

        let good = fs::read(dir.path().join("key")).unwrap();
        let mut flipped = good.clone();
        flipped[good.windows(3).position(|bytes| bytes == b"9.0").unwrap()] = b'8';
        for damaged in [&flipped[..], &good[..good.len() / 2], &[]] {
            fs::write(dir.path().join("key"), damaged).unwrap();
            assert_eq!(cache.load("key"), None);
        }
    }

    #[test]
    fn the_entry_used_longest_ago_is_evicted() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache { dir: dir.path().into(), max_bytes: 2 * MIN_ENTRY_BYTES };
        let keys = ["a", "b", "c"].map(|letter| letter.repeat(64));
        for (age, key) in [(200, &keys[0]), (100, &keys[1])] {
            cache.store(key, &sample()).unwrap();
            let then = SystemTime::now() - Duration::from_secs(age);
            fs::File::open(dir.path().join(key)).unwrap().set_modified(then).unwrap();
        }
        cache.load(&keys[0]).unwrap();
        cache.store(&keys[2], &sample()).unwrap();
        assert_eq!(keys.map(|key| cache.load(&key).is_some()), [true, false, true]);
    }
}
