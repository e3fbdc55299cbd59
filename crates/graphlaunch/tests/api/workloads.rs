//! The example plans against references from outside the project, and against exact solutions.

use std::f64::consts::PI;
use std::path::PathBuf;

use graphlaunch::{Device, LoadedPlan, Options, Plan, Result};

use crate::support::{all_forms, gpu, is_simulated};

fn load(
    device: &Device,
    path: &str,
    constants: &[(&str, &str)],
    inputs: &[(&str, PathBuf)],
) -> Result<LoadedPlan> {
    let mut plan = Plan::open(format!("../../examples/{path}"))?;
    constants.iter().try_for_each(|(name, value)| plan.set(name, value))?;
    inputs.iter().try_for_each(|(name, path)| plan.input(name, path))?;
    // SAFETY: the examples' kernels stay inside their arguments, which the simulator checks.
    unsafe { plan.load(device) }
}

/// Runs the plan under each of `forms` from the same state, and fails unless all give the same bits.
fn run_all(plan: &LoadedPlan, forms: &[Options]) -> Result<()> {
    let start = plan.graph().snapshot()?;
    let run = |options| {
        start
            .restore()
            .and_then(|()| plan.graph().compile_with(options)?.run())
            .and_then(|_| plan.graph().snapshot())
    };
    let ends = forms.iter().map(run).collect::<Result<Vec<_>>>()?;
    assert!(ends.iter().all(|end| *end == ends[0]), "the forms differ");
    Ok(())
}

fn rodinia(device: &Device, form: &str, forms: &[Options]) -> Result<()> {
    let data =
        PathBuf::from(std::env::var_os("RODINIA_DIR").expect("RODINIA_DIR names Rodinia's data folder"));
    for (example, folder, size, steps, reference, tolerance) in [
        ("hotspot", "hotspot", "512", "2", "reference_512_2steps.out", 0.001),
        ("hotspot3d", "hotspot3D", "64x8", "99", "reference_64x8_99steps.out", 0.005),
    ] {
        let file = |name: &str| data.join(folder).join(name);
        let inputs = [("temp", file(&format!("temp_{size}"))), ("power", file(&format!("power_{size}")))];
        let plan = load(device, &format!("{example}/{form}"), &[("steps", steps)], &inputs)?;
        run_all(&plan, forms)?;

        let folder = tempfile::tempdir()?;
        plan.write("temp", folder.path().join("out"))?;
        let last_column = |path| -> Result<Vec<f64>> {
            Ok(std::fs::read_to_string(path)?
                .lines()
                .map(|line| line.split_whitespace().last().unwrap().parse().unwrap())
                .collect())
        };
        let (found, expected) = (last_column(folder.path().join("out"))?, last_column(file(reference))?);
        let error = found
            .iter()
            .zip(&expected)
            .map(|(found, expected)| (found - expected).abs())
            .max_by(f64::total_cmp)
            .unwrap();
        println!("{example}/{form} on {device}: the largest error is {error:.5}");
        assert!(found.len() == expected.len() && error < tolerance);
    }
    Ok(())
}

#[test]
#[ignore = "needs Rodinia's data in RODINIA_DIR"]
fn the_hotspots_match_rodinia_cpu() -> Result<()> {
    ["plan.toml", "stencil.toml"].iter().try_for_each(|form| rodinia(&Device::cpu()?, form, &all_forms()))
}

#[test]
#[ignore = "needs a GPU, and Rodinia's data in RODINIA_DIR"]
fn the_hotspots_match_rodinia_gpu() -> Result<()> {
    let device = gpu();
    let forms =
        if is_simulated(&device) { vec![Options::new().mode(graphlaunch::Mode::Graph)] } else { all_forms() };
    ["plan.toml", "stencil.toml"].iter().try_for_each(|form| rodinia(&device, form, &forms))
}

/// Mode (1, 1, 1) of a box of 2 mm cells, which the discrete scheme carries exactly.
fn cavity(device: &Device, form: &str, cells: [usize; 3], forms: &[Options]) -> Result<()> {
    const STEPS: f64 = 8000.0;
    const CELL: f64 = 0.002;
    let sizes = cells.map(|count| count.to_string());
    let plan = load(
        device,
        &format!("fdtd/{form}"),
        &[("n", &sizes[0]), ("ny", &sizes[1]), ("nz", &sizes[2]), ("dz", "0.002"), ("steps", "8000")],
        &[],
    )?;

    let phase = cells.map(|count| PI / count as f64);
    let wave = phase.map(|phase| 2.0 / CELL * (phase / 2.0).sin());
    let amplitude = [1.0, 1.0, -(wave[0] + wave[1]) / wave[2]];
    let (speed, step) = (1.0 / (8.854_187_8e-12 * 4e-7 * PI).sqrt(), CELL / (299_792_458.0 * 3f64.sqrt()));
    let half_angle = (speed * step * wave.iter().map(|k| k * k).sum::<f64>().sqrt() / 2.0).asin();
    // With H starting at zero, E is a cosine that is half a step ahead.
    let factor = (2.0 * half_angle * (STEPS + 0.5)).cos() / half_angle.cos();

    let mut fields = Vec::new();
    for (component, name) in ["ex", "ey", "ez"].into_iter().enumerate() {
        let buffer = plan.buffer(name)?.typed::<f64>()?;
        let [_, rows, columns] = *buffer.shape() else { panic!("{name} is not three-dimensional") };
        let at = |cell: usize| {
            let place =
                [cell % columns, cell / columns % rows, cell / columns / rows].map(|index| index as f64);
            let along = |axis: usize| {
                if axis == component {
                    (phase[axis] * (place[axis] + 0.5)).cos()
                } else {
                    (phase[axis] * place[axis]).sin()
                }
            };
            amplitude[component] * (0..3).map(along).product::<f64>()
        };
        let start: Vec<f64> = (0..buffer.len()).map(at).collect();
        buffer.write(&start)?;
        fields.push((buffer, start));
    }
    run_all(&plan, forms)?;
    for (buffer, start) in fields {
        let error = buffer
            .to_vec()?
            .iter()
            .zip(start)
            .map(|(found, start)| (found - start * factor).abs())
            .max_by(f64::total_cmp)
            .unwrap();
        println!("fdtd/{form} on {device}: the largest error of {buffer:?} is {error:.1e}");
        assert!(error < 1e-10);
    }
    Ok(())
}

#[test]
fn fdtd_carries_a_cavity_mode_cpu() -> Result<()> {
    let device = crate::support::simulator();
    cavity(&device, "plan.toml", [7, 6, 5], &[Options::new()])?;
    cavity(&device, "stencil.toml", [7, 6, 5], &[Options::new().wait(true)])
}

#[test]
#[ignore = "needs a GPU"]
fn fdtd_carries_a_cavity_mode_gpu() -> Result<()> {
    let device = gpu();
    let (cells, forms) = match is_simulated(&device) {
        true => ([7, 6, 5], vec![Options::new()]),
        false => ([25, 20, 15], all_forms()),
    };
    ["plan.toml", "stencil.toml"].iter().try_for_each(|form| cavity(&device, form, cells, &forms))
}

fn conjugate_gradients(device: &Device, form: &str) -> Result<()> {
    const N: usize = 24;
    let plan = load(device, &format!("cg/{form}"), &[("n", "24")], &[])?;
    run_all(&plan, &all_forms())?;
    let [x, b] = ["x", "b"].map(|name| plan.buffer(name).unwrap().typed::<f64>().unwrap().to_vec().unwrap());
    let at = |row: usize, column: usize| if row < N && column < N { x[row * N + column] } else { 0.0 };
    for (cell, b) in b.iter().enumerate() {
        let (row, column) = (cell / N, cell % N);
        let around = at(row.wrapping_sub(1), column)
            + at(row + 1, column)
            + at(row, column.wrapping_sub(1))
            + at(row, column + 1);
        assert!((4.0 * x[cell] - around - b).abs() < 1e-8);
    }
    Ok(())
}

on_both_devices! {
    fn conjugate_gradients_solve_poissons_equation(device) {
        conjugate_gradients(device, "plan.toml")?;
        conjugate_gradients(device, "formulas.toml")?;
    }
}
