//! Grids that depend on loop indices and parameters.

use graphlaunch::{Graph, Value};

use crate::support::{all_forms, assert_mentions, load};

const MARK: &str = "__global__ void mark(int* x) { x[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] += 1; }";

on_both_devices! {
    fn a_grid_follows_the_index_and_a_parameter(device) {
        let mark = load(device, MARK).kernel("mark")?;
        for options in all_forms() {
            let (x, mut graph) = (device.zeros::<i32>(16)?, Graph::new(device));
            let rows = graph.parameter("rows", 1)?;
            graph.repeat(8, |g, pass| launch!(g, mark.varying_threads([pass + 1, rows.into()]).block(2), (&x,)))?;
            let mut executable = graph.compile_with(&options)?;
            executable.run()?;
            assert_eq!(x.to_vec()?[..9], [8, 8, 6, 6, 4, 4, 2, 2, 0]);
            x.write(&[0; 16])?;
            executable.set("rows", 2)?;
            executable.run()?;
            assert_eq!(x.to_vec()?, [8, 6, 4, 2].map(|passes| [passes; 4]).concat());
        }
    }

    fn a_varying_grid_is_refused_where_it_cannot_work(device) {
        let (mark, x) = (load(device, MARK).kernel("mark")?, device.zeros::<i32>(16)?);
        let mut graph = Graph::new(device);
        graph.repeat(4, |g, pass| launch!(g, mark.varying_grid([Value::from(3) - pass]).block(1), (&x,)))?;
        let error = graph.compile().and_then(|mut executable| executable.run()).unwrap_err();
        assert_mentions(error, &["launch mark", "the grid has 0 blocks along x"]);
        assert_eq!(x.to_vec()?, [0; 16]);

        let mut graph = Graph::new(device);
        let blocks = graph.parameter("blocks", 2)?;
        assert_mentions(launch!(graph, mark.varying_grid([blocks; 4]), (&x,)).unwrap_err(), &["one to three extents"]);
        assert_mentions(launch!(graph, mark.varying_grid([1.5]), (&x,)).unwrap_err(), &["whole numbers, not 1.5"]);
        assert_mentions(launch!(graph, mark.varying_grid([blocks]).cluster(2), (&x,)).unwrap_err(), &["does not vary"]);
        launch!(graph, mark.varying_grid([blocks]).block(1), (&x,))?;
        let folder = tempfile::tempdir().unwrap();
        assert_mentions(graph.save(folder.path().join("a.glaunch")).unwrap_err(), &["launch mark", "its grid changes"]);
    }
}
