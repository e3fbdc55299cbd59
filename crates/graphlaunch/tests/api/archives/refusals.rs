//! What an archive cannot carry is refused by name, and no file is touched.

use std::ops::ControlFlow;

use graphlaunch::{Argument, ErrorKind, Graph, Result, SaveOptions, Uses};

use super::{bytes_of, reloaded, values};
use crate::support::{assert_mentions, load, simulator};

const POINTERS: &str = "struct Span { long long n; int* values; };
    __global__ void by_pointer(int* x) { if (x) *x += 1; }
    __global__ void by_number(unsigned long long x) { *(int*)x += 1; }
    __global__ void by_struct(Span span) { *span.values += 1; }
    __global__ void by_table(int* const* table) { *table[1] += 1; }
    __global__ void store(int** table, int* x) { table[1] = x; }";

#[track_caller]
fn assert_refused(graph: &Graph, parts: &[&str]) {
    let error = bytes_of(|path| graph.save(path)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input, "{error}");
    assert_mentions(error, &[&["cannot save", "test.glaunch"], parts].concat());
}

on_both_devices! {
    fn host_code_and_events(device) {
        let (x, event) = (device.zeros::<i32>(1)?, device.event()?);
        let refused = |record: &dyn Fn(&mut Graph) -> Result<()>, name| {
            let mut graph = Graph::new(device);
            graph.repeat(2, |g, _| record(g)).map(|()| assert_refused(&graph, &["refusals.rs:", name]))
        };
        refused(&|g| g.host(Uses::new(), |_| Ok(())), "`host` step")?;
        refused(&|g| g.callback(Uses::new(), |_| Ok(())), "host callback")?;
        refused(&|g| g.read_back(&x, |_| ControlFlow::Continue(())), "read-back")?;
        refused(&|g| g.record(&event), "an event")?;
        refused(&|g| g.wait(&event), "an event")?;
        let mut graph = Graph::new(device);
        graph.lockstep(4);
        assert_refused(&graph, &["lockstep"]);
    }

    fn raw_addresses(device) {
        let (module, x) = (load(device, POINTERS), device.zeros::<i32>(4)?.named("x"));
        let address = x.at(1)?.address()?;
        for (kernel, argument) in [
            ("by_pointer", Argument::address(address)),
            ("by_number", address.into()),
            ("by_struct", Argument::plain(&[1, address])),
            ("by_struct", Argument::fields((1i64, Argument::address(address)))),
        ] {
            let mut graph = Graph::new(device);
            launch!(graph, module.kernel(kernel)?.grid(1).block(1), (argument,))?;
            assert_refused(&graph, &[kernel, "argument 1 of 1", &format!("{address:#x}"), "raw pointer"]);
            graph.keep_alive(&x)?;
            assert_refused(&graph, &["an address in `x`"]);
        }
        let mut graph = Graph::new(device);
        launch!(graph, module.kernel("by_pointer")?.grid(1).block(1), (Argument::address(0),))?;
        bytes_of(|path| graph.save(path))?;
    }

    fn stored_pointers(device) {
        let (module, x) = (load(device, POINTERS), device.zeros::<i32>(1)?.named("x"));
        let (table, follow) = (device.upload(&[7, x.address()?])?.named("table"), module.kernel("by_table")?);
        let mut graph = Graph::new(device);
        launch!(graph, follow.grid(1).block(1), (&table,))?;
        assert_refused(&graph, &["at byte 8, `table` holds the device address", "by_table", "refusals.rs:"]);

        table.write(&[0, 0])?;
        let mut filled = Graph::new(device);
        filled.fill(x.address()?, &table).and_then(|()| filled.call(&graph))?;
        assert_refused(&filled, &["fill", "a number is the device address"]);

        // A pointer that the graph itself stores is right in any process.
        let mut stored = Graph::new(device);
        launch!(stored, module.kernel("store")?.grid(1).block(1), (&table, &x))?;
        stored.call(&graph)?;
        let loaded = reloaded(&stored, &SaveOptions::new())?;
        loaded.graph().compile()?.run()?;
        assert_eq!((values::<i32>(&loaded, "x")?, x.to_vec()?), (vec![1], vec![0]));
    }
}

#[test]
fn inputs_and_outputs_that_make_no_sense() -> Result<()> {
    let device = simulator();
    let (x, mut graph) = (device.zeros::<i32>(4)?, Graph::new(&device));
    let (temporary, far) = (device.temporary::<i32>(1)?, simulator().zeros::<i32>(1)?);
    let moving = x.at(graph.parameter("i", 0)?)?;
    for (options, cause) in [
        (SaveOptions::new().input("a", &x).output("a", &x.at(1)?), "two different views are called `a`"),
        (SaveOptions::new().output("t", &temporary), "`t`: a temporary"),
        (SaveOptions::new().output("m", &moving), "depends on a loop's index or a parameter"),
        (SaveOptions::new().input("far", &far), "another device"),
    ] {
        assert_mentions(bytes_of(|path| graph.save_with(path, &options)).unwrap_err(), &[cause]);
    }
    Ok(())
}

#[test]
fn a_refusal_leaves_the_old_file() -> Result<()> {
    let (mut graph, folder) = (Graph::new(&simulator()), tempfile::tempdir()?);
    let path = folder.path().join("old.glaunch");
    std::fs::write(&path, "old")?;
    graph.host(Uses::new(), |_| Ok(()))?;
    assert!(graph.save(&path).is_err());
    assert_eq!(std::fs::read_to_string(&path)?, "old");
    assert_mentions(graph.save(folder.path().join("no/such.glaunch")).unwrap_err(), &["does not exist"]);
    assert_mentions(graph.save(&folder).unwrap_err(), &["it is a folder"]);
    Ok(())
}
