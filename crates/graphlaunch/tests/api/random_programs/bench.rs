//! Records a program as a graph, and runs it on a device.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use graphlaunch::{
    Access, Argument, Buffer, Device, Graph, HostScope, Module, Options, Result, Source, Uses, Value,
    Variable, View,
};

use super::{
    BUFFERS, Draw, FLAGS, LEN, PINNED, Program, SMALL_BLOCK, Salt, Step, TEMPORARIES, Window, initial,
    through,
};

fn salted(salt: Salt, passes: &[Variable]) -> Value {
    passes.iter().filter(|_| salt.varies).fold(Value::from(salt.base), |sum, pass| sum + *pass)
}

fn start(window: Window, passes: &[Variable]) -> Value {
    passes.last().filter(|_| window.moves).map_or(Value::from(0), |pass| *pass % 3) + window.start
}

/// The kernels and buffers that programs run on.
pub struct Bench {
    device: Device,
    module: Module,
    buffers: Vec<Buffer<u32>>,
    pointers: Buffer<u64>,
    kept: Buffer<u64>,
    total: Buffer<u32>,
    table: Buffer<u32>,
    flags: Buffer<u32>,
    read_back: Arc<Mutex<Vec<u32>>>,
}

impl Bench {
    pub fn new(device: &Device) -> Result<Self> {
        let module = device.load(Source::cuda("random_programs.cu", include_str!("kernels.cu")))?;
        let buffer = |number| match number {
            PINNED => device.pinned(LEN),
            BUFFERS.. => device.temporary(LEN),
            _ => device.zeros(LEN),
        };
        let buffers = (0..BUFFERS + TEMPORARIES)
            .map(|number| Ok(buffer(number)?.named(&format!("b{number}"))))
            .collect::<Result<Vec<Buffer<u32>>>>()?;
        let pointers = device
            .upload(&buffers[..BUFFERS].iter().map(|buffer| buffer.address()).collect::<Result<Vec<_>>>()?)?;
        let (total, table, flags) =
            (module.variable("total")?, module.variable("table")?, device.zeros(FLAGS)?);
        Ok(Self {
            device: device.clone(),
            module,
            buffers,
            pointers,
            kept: device.zeros(1)?,
            total,
            table,
            flags,
            read_back: Arc::default(),
        })
    }

    /// Resets the state, and gives the program's graph and the buffers that [`Program::meaning`] starts with.
    pub fn prepare(&self, program: &Program) -> Result<(Graph, Vec<&Buffer<u32>>)> {
        self.flags.write(&[1; FLAGS])?;
        self.read_back.lock().unwrap().clear();
        self.buffers[..BUFFERS]
            .iter()
            .enumerate()
            .try_for_each(|(number, buffer)| buffer.write(&initial(number)))?;
        self.total.write(&[0; 4])?;
        self.table.write(&[0; 4])?;
        let mut graph = Graph::new(&self.device);
        self.record(&mut graph, &program.steps, &[])?;
        Ok((graph, self.buffers[..BUFFERS].iter().chain([&self.total]).collect()))
    }

    /// The same as [`Program::meaning`], from the device.
    pub fn run(&self, program: &Program, options: &Options, runs: usize) -> Result<Vec<Vec<u32>>> {
        let (graph, results) = self.prepare(program)?;
        let mut executable = graph.compile_with(options)?;
        (0..runs).try_for_each(|_| executable.run().map(drop))?;
        let read_back = Ok(self.read_back.lock().unwrap().clone());
        results.iter().map(|buffer| buffer.to_vec()).chain([read_back]).collect()
    }

    fn view(&self, window: Window, passes: &[Variable]) -> Result<View<u32>> {
        let start = start(window, passes);
        self.buffers[window.buffer].slice(start.clone()..start + window.len)
    }

    fn draw(&self, graph: &mut Graph, draw: Draw, invert: u32, passes: &[Variable]) -> Result<()> {
        let arguments =
            (self.view(draw.from, passes)?, self.flags.at(draw.flag)?, invert, salted(draw.salt, passes));
        // SAFETY: the kernel touches one cell of each view.
        unsafe { graph.launch(self.module.kernel("decide")?.grid(1).block(1), arguments) }
    }

    fn record(&self, graph: &mut Graph, steps: &[Step], passes: &[Variable]) -> Result<()> {
        let (view, salted) = (|window| self.view(window, passes), |salt| salted(salt, passes));
        for step in steps {
            let mut launch = |name: &str, threads: usize, arguments: Vec<Argument>| {
                // SAFETY: each kernel stays inside its buffers, and the stored pointers are to live buffers.
                unsafe {
                    graph.launch(self.module.kernel(name)?.threads(threads).block(threads.min(32)), arguments)
                }
            };
            match *step {
                Step::Mix(a, b, out, salt) => launch(
                    "mix",
                    out.len,
                    vec![
                        view(a)?.into(),
                        view(b)?.into(),
                        view(out)?.into(),
                        out.len.into(),
                        salted(salt).into(),
                    ],
                ),
                Step::Bump(x, salt) => {
                    launch("bump", x.len, vec![view(x)?.into(), x.len.into(), salted(salt).into()])
                }
                Step::BumpSome(x, salt) => {
                    let blocks = passes.last().map_or(Value::from(0), |pass| *pass % 3) + 1;
                    let shape = self.module.kernel("bump")?.varying_grid([blocks]).block(SMALL_BLOCK);
                    // SAFETY: the kernel stays inside its window.
                    unsafe { graph.launch(shape, (view(x)?, x.len, salted(salt))) }
                }
                Step::InStruct(from, to, salt) => launch(
                    "in_struct",
                    to.len,
                    vec![Argument::fields((7, view(from)?, to.len, view(to)?)), salted(salt).into()],
                ),
                Step::ByStoredPointer(which, salt) => launch(
                    "by_stored_pointer",
                    LEN,
                    vec![(&self.pointers).into(), which.into(), LEN.into(), salted(salt).into()],
                ),
                Step::WithGhosts(a, out, salt) => {
                    let interior = view(Window { start: a.start + 1, len: out.len, ..a })?;
                    let arguments =
                        vec![interior.into(), view(out)?.into(), out.len.into(), salted(salt).into()];
                    launch("with_ghosts", out.len, arguments)
                }
                Step::Scatter(x, salt) => launch(
                    "scatter",
                    1,
                    vec![view(x)?.into(), start(x, passes).into(), LEN.into(), salted(salt).into()],
                ),
                Step::ByKeptAddress(buffer, salt) => {
                    let (keep, follow) =
                        (self.module.kernel("keep_address")?, self.module.kernel("by_stored_pointer")?);
                    // SAFETY: the effects are as stated, and the kept address is of a live buffer.
                    unsafe {
                        let keep = keep.with_effects(&[Access::Read, Access::Write]);
                        graph.launch(keep.grid(1).block(1), (&self.buffers[buffer], &self.kept))?;
                        graph.launch(follow.threads(LEN).block(32), (&self.kept, 0, LEN, salted(salt)))
                    }
                }
                Step::ByDistance(a, b, x, salt) => {
                    let (a, b) = (&self.buffers[a], &self.buffers[b]);
                    let distance = b.address()? as i64 - a.address()? as i64;
                    let arguments =
                        vec![a.into(), b.into(), distance.into(), view(x)?.into(), salted(salt).into()];
                    launch("by_distance", 1, arguments)
                }
                Step::Absorb(x, salt) => launch("absorb", 1, vec![view(x)?.into(), salted(salt).into()]),
                Step::Emit(x, salt) => launch("emit", 1, vec![view(x)?.into(), salted(salt).into()]),
                Step::SetTable(from) => graph.copy(&view(from)?, &self.table),
                Step::Copy(from, to) => graph.copy(&view(from)?, &view(to)?),
                Step::Fill(to, salt) => graph.fill(salted(salt), &view(to)?),
                Step::Swap(one, other) => graph.swap(&self.buffers[one], &self.buffers[other]),
                Step::Flagged { most, while_set, every, draw, ref steps } => {
                    let body = |graph: &mut Graph, pass| {
                        let passes = [passes, &[pass]].concat();
                        self.record(graph, steps, &passes)?;
                        self.draw(graph, draw, while_set.into(), &passes)
                    };
                    let flag = self.flags.at(draw.flag)?;
                    if while_set {
                        graph.repeat_while(most, &flag, every.into(), body)
                    } else {
                        graph.repeat_until(most, &flag, every.into(), body)
                    }
                }
                Step::Choose(draw, ref cases) => {
                    self.draw(graph, draw, 2, passes)?;
                    let (flag, case) = (self.flags.at(draw.flag)?, |graph: &mut Graph, case: usize| {
                        self.record(graph, &cases[case], passes)
                    });
                    match cases.len() {
                        1 => graph.when(&flag, |graph| case(graph, 0)),
                        2 => graph.when_else(&flag, |graph| case(graph, 0), |graph| case(graph, 1)),
                        count => graph.switch(&flag, count, case),
                    }
                }
                Step::Through { from, temporary, ref steps, to } => {
                    self.record(graph, &through(from, temporary, steps, to), passes)
                }
                Step::ReadBack(window) => {
                    let log = self.read_back.clone();
                    graph.read_back(&view(window)?, move |cells| {
                        log.lock().unwrap().extend(cells);
                        ControlFlow::Continue(())
                    })
                }
                Step::Host(window) => {
                    let cells = view(window)?;
                    let uses = Uses::new().writes(&cells);
                    let add = move |scope: &HostScope<'_>| {
                        scope.write(
                            &cells,
                            &scope.read(&cells)?.iter().map(|cell| cell.wrapping_add(1)).collect::<Vec<_>>(),
                        )
                    };
                    if window.buffer == PINNED && !window.moves {
                        graph.callback(uses, add)
                    } else {
                        graph.host(uses, add)
                    }
                }
                Step::Nested(ref steps) => {
                    let mut nested = Graph::new(&self.device);
                    self.record(&mut nested, steps, passes)?;
                    graph.call(&nested)
                }
                Step::Repeat(count, ref steps) => {
                    graph.repeat(count, |graph, pass| self.record(graph, steps, &[passes, &[pass]].concat()))
                }
            }?;
        }
        Ok(())
    }
}
