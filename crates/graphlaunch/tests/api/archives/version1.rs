//! An archive of format version 1 with every kind of recorded step, which every release must run.

use graphlaunch::{Archive, Device, Options, Result};
use serde_json::json;

use super::editing::edited;
use super::{bytes_of, values};
use crate::support::{all_forms, assert_mentions};

pub const VERSION_1: &[u8] = include_bytes!("version1.glaunch");

fn assert_runs(mut archive: Archive, device: &Device, options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    archive.save_into(&folder);
    // SAFETY: the kernels of version1.cu stay inside their arguments.
    let loaded = unsafe { archive.load(device)? };
    assert!(
        loaded.inputs().eq(["x"]) && loaded.outputs().eq(["middle"]) && loaded.parameters().eq(["passes"])
    );
    loaded.graph().compile_with(options)?.run()?;
    assert_eq!(values::<i32>(&loaded, "x")?, [7, 10, 39, 102]);
    assert_eq!(values::<i32>(&loaded, "middle")?, [10, 39]);
    assert_eq!(values::<i32>(&loaded, "log")?, [0, 7, 7, 3, 40, 51, 60, 70]);
    assert_eq!(values::<f32>(&loaded, "totals")?, [31.0, 0.5, 10.0]);
    assert_eq!(std::fs::read_to_string(folder.path().join("grid_2.txt"))?, "0.5\n0.5\n5.0\n8.0\n7.0\n10.0\n");
    Ok(())
}

on_both_devices! {
    fn it_runs_in_every_form(device) {
        for options in all_forms() {
            assert_runs(Archive::from_bytes(VERSION_1)?, device, &options)?;
        }
    }

    fn it_can_be_saved_again(device) {
        let mut archive = Archive::from_bytes(VERSION_1)?;
        archive.save_into(std::env::temp_dir());
        // SAFETY: nothing runs.
        let loaded = unsafe { archive.load(device)? };
        assert_runs(Archive::from_bytes(bytes_of(|path| loaded.save(path))?)?, device, &Options::new())?;
    }

    fn its_formulas_also_run_as_the_launches_that_were_saved(device) {
        let plain = edited(VERSION_1, |manifest| {
            let (main, plain) = (manifest["main"].clone(), manifest["generated"]["main"].clone());
            (manifest["main"], manifest["generated"]["main"]) = (plain, main);
            manifest["generated"]["modules"] = json!([]);
        });
        assert_runs(Archive::from_bytes(plain)?, device, &Options::new())?;
    }
}

#[test]
fn it_says_what_it_holds() -> Result<()> {
    let parts =
        ["version 1", "inputs      x: i32[4]", "passes = 3", "PTX for sm_75", "writes      grid_{}.txt"];
    assert_mentions(Archive::from_bytes(VERSION_1)?, &parts);
    Ok(())
}
