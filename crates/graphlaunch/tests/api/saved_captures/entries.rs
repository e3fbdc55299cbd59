//! Entries whose steps are captured.

use cudarc::driver::DevicePtr;
use graphlaunch::fronts_only::{EntryGraph, save_entries};
use graphlaunch::{Archive, Call, Entries, KernelCollector, Result, SaveOptions, Uses};

use super::{Module, alone, scratch_file};
use crate::archives::editing::{manifest, pack, unpack};
use crate::capture::Existing;
use crate::support::{assert_mentions, gpu};

/// `add` counts its calls in a variable, and both keep a sum in memory that is no buffer.
const SOURCES: [(&str, &str); 2] = [
    (
        "add",
        "__device__ int calls = 100; extern \"C\" __global__ void add(int* x, int* sum, int* y) { *y = (*sum += *x) + ++calls; }",
    ),
    ("twice", "extern \"C\" __global__ void twice(int* x, int* sum, int* y) { *y = *sum *= 2; }"),
];

fn saved() -> Result<Vec<u8>> {
    let (_collector, (_folder, path), this) = (KernelCollector::start()?, scratch_file(), Existing::new());
    let sum = this.own.clone_htod(&[5])?;
    let shared = sum.device_ptr(&this.own).0;
    let entry = |(name, source): (&'static str, &str)| {
        let (module, x, y) =
            (Module::load(&this, source)?, this.device.zeros::<i32>(1)?, this.device.zeros::<i32>(1)?);
        let arguments = [x.address()?, shared, y.address()?].map(u64::to_le_bytes);
        let graph = this.graph(1, Uses::new().reads(&x).writes(&y), move |this, _| {
            module.launch(&this.own, name, &[&arguments[0], &arguments[1], &arguments[2]])
        });
        Ok(EntryGraph { entry: name.into(), graph, ports: SaveOptions::new().input("x", &x).output("y", &y) })
    };
    save_entries(&SOURCES.into_iter().map(entry).collect::<Result<Vec<_>>>()?, &SaveOptions::new(), &path)?;
    Ok(std::fs::read(path)?)
}

fn load(bytes: Vec<u8>) -> Result<Entries> {
    // SAFETY: the test saved it.
    unsafe { Archive::from_bytes(bytes)?.load_entries(&gpu()) }
}

fn y(model: &mut Entries, call: Call<'_>) -> Result<Vec<i32>> {
    model.call(&call.input("x", 1, &[1]))?.buffer("y")?.typed::<i32>()?.to_vec()
}

#[test]
#[ignore = "needs a GPU"]
fn entries_share_private_memory_and_load_their_code_on_first_use_gpu() -> Result<()> {
    let (_alone, bytes) = (alone(), saved()?);
    let mut model = load(bytes.clone())?;
    for _ in 0..2 {
        assert_eq!(y(&mut model, Call::new("add"))?, [107]);
        assert_eq!(y(&mut model, Call::new("twice").steps(50).until("y", 48).collect("y"))?, [12, 24, 48]);
        assert_eq!(y(&mut model, Call::new("add").steps(2).feed("y", "x").collect("y"))?, [151, 303]);
        model.reset()?;
    }

    let second = format!("code/{}.cubin.lz4", manifest(&bytes)["captures"]["cubins"][1].as_str().unwrap());
    let mut members = unpack(&bytes);
    members.iter_mut().filter(|(name, _)| *name == second).for_each(|(_, cubin)| cubin[0] ^= 1);
    let mut damaged = load(pack(&members))?;
    assert_eq!(y(&mut damaged, Call::new("add"))?, [107]);
    assert_mentions(y(&mut damaged, Call::new("twice")).unwrap_err(), &["fails its checksum"]);
    Ok(())
}
