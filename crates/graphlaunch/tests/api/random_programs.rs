//! Random programs with aliasing views, kernels that leave their views or keep addresses, changing grids, swaps,
//! temporaries, nested loops and flags, and what they mean: a model on the host that runs each step in order and always
//! moves data.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use graphlaunch::{
    Access, Argument, Buffer, Device, Graph, HostScope, Module, Optimization, Options, Result, Source, Uses,
    Value, Variable, View,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const BUFFERS: usize = 6;
const TEMPORARIES: usize = 3;
const FLAGS: usize = 3;
const LEN: usize = 48;
const SMALL_BLOCK: usize = 4;
/// The last buffer is pinned, so that it cannot be renamed.
const PINNED: usize = BUFFERS - 1;

/// `len` elements of a buffer from `start`, plus the innermost pass modulo 3 if it `moves`.
#[derive(Clone, Copy, Debug)]
struct Window {
    buffer: usize,
    start: usize,
    len: usize,
    moves: bool,
}

/// A number, plus the indices of all enclosing loops if it `varies`.
#[derive(Clone, Copy, Debug)]
struct Salt {
    base: u32,
    varies: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Mix(Window, Window, Window, Salt),
    Bump(Window, Salt),
    /// The same with one to three blocks, by the innermost pass. Cells beyond them keep their values.
    BumpSome(Window, Salt),
    InStruct(Window, Window, Salt),
    ByStoredPointer(usize, Salt),
    /// The kernel is given the first window without its two ends, and reads all of it.
    WithGhosts(Window, Window, Salt),
    /// The kernel is given one cell, and writes anywhere in its buffer.
    Scatter(Window, Salt),
    /// A kernel with stated effects stores the buffer's address, and another follows that.
    ByKeptAddress(usize, Salt),
    /// The kernel changes the window's first cell only if two buffers are at their own addresses.
    ByDistance(usize, usize, Window, Salt),
    Absorb(Window, Salt),
    Emit(Window, Salt),
    SetTable(Window),
    Copy(Window, Window),
    Fill(Window, Salt),
    Swap(usize, usize),
    Nested(Vec<Step>),
    Repeat(u32, Vec<Step>),
    /// At most this many passes, each ending with a new draw of the flag.
    Flagged {
        most: u32,
        while_set: bool,
        every: u32,
        draw: Draw,
        steps: Vec<Step>,
    },
    /// A draw, then an `if` of one or two cases, or a `switch` of three.
    Choose(Draw, Vec<Vec<Step>>),
    /// Copies a buffer into a temporary, runs steps, then stirs the temporary and copies it to a buffer.
    Through {
        from: usize,
        temporary: usize,
        steps: Vec<Step>,
        to: usize,
    },
    ReadBack(Window),
    /// Host code that adds 1, in a callback if the buffer is pinned.
    Host(Window),
}

/// Sets one of the flags from a cell.
#[derive(Clone, Copy, Debug)]
struct Draw {
    flag: usize,
    from: Window,
    salt: Salt,
}

#[derive(Debug)]
pub struct Program {
    steps: Vec<Step>,
    pub options: Options,
}

struct Generator {
    random: ChaCha8Rng,
    /// Steps of unknown effect order everything, so most programs have none.
    allows_unknown: bool,
    /// The same for steps that need the host.
    allows_host: bool,
    /// The same for steps that depend on where buffers lie, and so make swaps move data.
    allows_distances: bool,
    /// An archive cannot hold these.
    allows_changing_grids: bool,
}

impl Generator {
    fn window(&mut self, len: usize) -> Window {
        let moves = len + 2 <= LEN && self.random.random_bool(0.2);
        let start = self.random.random_range(0..=LEN - len - 2 * usize::from(moves));
        Window { buffer: self.random.random_range(0..BUFFERS), start, len, moves }
    }

    /// A window that never overlaps `others`.
    fn apart_from(&mut self, others: &[Window]) -> Window {
        let end = |window: &Window| window.start + window.len + 2 * usize::from(window.moves);
        loop {
            let window = self.window(others[0].len);
            if others.iter().all(|other| {
                other.buffer != window.buffer || end(other) <= window.start || end(&window) <= other.start
            }) {
                return window;
            }
        }
    }

    fn steps(&mut self, depth: usize) -> Vec<Step> {
        (0..self.random.random_range(1..7)).map(|_| self.step(depth)).collect()
    }

    fn step(&mut self, depth: usize) -> Step {
        let len = [1, 4, 8, 17, LEN][self.random.random_range(0..5)];
        let (window, other) = (self.window(len), self.window(len));
        let salt = Salt { base: self.random.random_range(0..1000), varies: self.random.random_bool(0.3) };
        let draw = Draw { flag: self.random.random_range(0..FLAGS), from: Window { len: 1, ..window }, salt };
        let swaps_first = window.buffer != other.buffer && self.random.random();
        let after_swap = |step| {
            if swaps_first { Step::Nested(vec![Step::Swap(window.buffer, other.buffer), step]) } else { step }
        };
        match self.random.random_range(0..34) {
            20 | 21 if depth < 3 => Step::Flagged {
                most: [0, 1, 4, 9, 30][self.random.random_range(0..5 - depth)],
                while_set: self.random.random(),
                every: [1, 1, 2, 3][self.random.random_range(0..4)],
                draw,
                steps: self.steps(depth + 1),
            },
            22 if depth < 3 => Step::Choose(
                draw,
                (0..self.random.random_range(1..4)).map(|_| self.steps(depth + 2)).collect(),
            ),
            23 | 24 if depth < 4 => {
                let temporary = BUFFERS + self.random.random_range(0..TEMPORARIES);
                Step::Through {
                    from: window.buffer,
                    temporary,
                    steps: self.steps(depth + 2),
                    to: other.buffer,
                }
            }
            25 if self.allows_host => Step::ReadBack(window),
            26 if self.allows_host => Step::Host(window),
            27 | 28 if (3..LEN).contains(&len) => {
                Step::WithGhosts(window, Window { len: len - 2, ..self.apart_from(&[window]) }, salt)
            }
            29 => Step::Scatter(Window { len: 1, ..window }, salt),
            30 if self.allows_unknown => after_swap(Step::ByKeptAddress(window.buffer, salt)),
            31 if self.allows_distances => {
                after_swap(Step::ByDistance(window.buffer, other.buffer, self.window(2), salt))
            }
            32 | 33 if self.allows_changing_grids => Step::BumpSome(window, salt),
            0..4 => Step::Mix(window, other, self.apart_from(&[window, other]), salt),
            4 => Step::InStruct(window, self.apart_from(&[window]), salt),
            5 if self.allows_unknown => Step::ByStoredPointer(window.buffer, salt),
            6 => Step::Absorb(window, salt),
            7 => Step::Emit(window, salt),
            8 => Step::SetTable(self.window(4)),
            9 => Step::Copy(window, self.apart_from(&[window])),
            10 => Step::Fill(window, salt),
            11..14 if window.buffer != other.buffer => Step::Swap(window.buffer, other.buffer),
            14 if depth < 3 => Step::Nested(self.steps(depth + 1)),
            15..18 if depth < 2 => Step::Repeat(
                [0, 1, 2, 3, 5, 12, 13, 70][self.random.random_range(0..8 - depth)],
                self.steps(depth + 1),
            ),
            _ => Step::Bump(window, salt),
        }
    }
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let mut generator = Generator {
            random: ChaCha8Rng::seed_from_u64(seed),
            allows_unknown: seed.is_multiple_of(3),
            allows_host: seed.is_multiple_of(4),
            allows_distances: seed % 5 == 1,
            allows_changing_grids: seed % 5 < 2,
        };
        let main_loop = Step::Repeat(generator.random.random_range(0..16), generator.steps(1));
        let steps = [generator.steps(0), vec![main_loop], generator.steps(1)].concat();
        let random = &mut generator.random;
        let mut options = match random.random_range(0..12) {
            0 => Options::new(),
            1 | 2 => Options::new().wait(true),
            3 => Options::new().mode(graphlaunch::Mode::Graph),
            size => Options::new().batch(size - 3),
        };
        for optimization in [Optimization::Flatten, Optimization::Branch, Optimization::Overlap] {
            if random.random_bool(0.2) {
                options = options.disable(optimization);
            }
        }
        Self { steps, options }
    }

    /// The buffers, the module's `total`, and all that was read back, after this many runs.
    pub fn meaning(&self, runs: usize) -> Vec<Vec<u32>> {
        let buffers = (0..BUFFERS + TEMPORARIES).map(initial).collect();
        let mut model = Model {
            buffers,
            total: [0; 4],
            table: [0; 4],
            flags: [1; FLAGS],
            passes: Vec::new(),
            read_back: Vec::new(),
        };
        (0..runs).for_each(|_| model.run(&self.steps));
        model.buffers.truncate(BUFFERS);
        model.buffers.extend([model.total.into(), model.read_back]);
        model.buffers
    }
}

fn whole(buffer: usize) -> Window {
    Window { buffer, start: 0, len: LEN, moves: false }
}

/// The plain steps that [`Step::Through`] stands for.
fn through(from: usize, temporary: usize, steps: &[Step], to: usize) -> Vec<Step> {
    let after = [
        Step::Bump(whole(temporary), Salt { base: 1, varies: false }),
        Step::Copy(whole(temporary), whole(to)),
    ];
    [&[Step::Copy(whole(from), whole(temporary))], steps, &after].concat()
}

fn initial(buffer: usize) -> Vec<u32> {
    (0..LEN).map(|cell| (buffer * 1000 + cell) as u32).collect()
}

fn stir(value: u32, salt: u32) -> u32 {
    (0..=salt % 7 * 20)
        .fold(value, |value, _| (value ^ value >> 15).wrapping_mul(2_654_435_761).wrapping_add(salt))
}

struct Model {
    buffers: Vec<Vec<u32>>,
    total: [u32; 4],
    table: [u32; 4],
    flags: [u32; FLAGS],
    passes: Vec<u32>,
    read_back: Vec<u32>,
}

impl Model {
    fn cells(&mut self, window: Window) -> &mut [u32] {
        let shift = self.passes.last().filter(|_| window.moves).map_or(0, |pass| pass % 3);
        &mut self.buffers[window.buffer][window.start + shift as usize..][..window.len]
    }

    fn salt(&self, salt: Salt) -> u32 {
        salt.base + if salt.varies { self.passes.iter().sum() } else { 0 }
    }

    fn update(&mut self, window: Window, salt: Salt, rule: impl Fn(usize, u32, u32) -> u32) {
        let salt = self.salt(salt);
        self.cells(window).iter_mut().enumerate().for_each(|(i, cell)| *cell = rule(i, *cell, salt));
    }

    fn draw(&mut self, draw: Draw, invert: u32) {
        let drawn = stir(self.cells(draw.from)[0], self.salt(draw.salt)) >> 8;
        self.flags[draw.flag] =
            if invert == 2 { drawn % 4 } else { u32::from(u32::from(drawn.is_multiple_of(6)) != invert) };
    }

    fn run(&mut self, steps: &[Step]) {
        for step in steps {
            let (table, total) = (self.table, self.total);
            match *step {
                Step::Mix(a, b, out, salt) => {
                    let (a, b, n) = (self.cells(a).to_vec(), self.cells(b).to_vec(), out.len);
                    self.update(out, salt, |i, _, salt| {
                        stir(a[(i + 1) % n].wrapping_add(b[n - 1 - i].wrapping_mul(3)), salt)
                    });
                }
                Step::Bump(x, salt) => {
                    self.update(x, salt, |i, x, salt| stir(x.wrapping_add(table[i % 4]), salt))
                }
                Step::BumpSome(x, salt) => {
                    let blocks = 1 + self.passes.last().map_or(0, |pass| *pass as usize % 3);
                    self.run(&[Step::Bump(Window { len: x.len.min(blocks * SMALL_BLOCK), ..x }, salt)]);
                }
                Step::InStruct(from, to, salt) => {
                    let from = self.cells(from).to_vec();
                    self.update(to, salt, |i, to, salt| to.wrapping_add(stir(from[i].wrapping_add(7), salt)));
                }
                Step::WithGhosts(a, out, salt) => {
                    let a = self.cells(a).to_vec();
                    self.update(out, salt, |i, _, salt| {
                        stir(a[i].wrapping_add(a[i + 2].wrapping_mul(3)), salt)
                    });
                }
                Step::Scatter(x, salt) => {
                    let value = stir(self.cells(x)[0], self.salt(salt));
                    let cell = &mut self.buffers[x.buffer][value as usize % LEN];
                    *cell = cell.wrapping_add(value);
                }
                Step::ByDistance(_, _, x, salt) => {
                    self.update(Window { len: 1, ..x }, salt, |_, x, salt| x.wrapping_add(salt + 1))
                }
                Step::ByStoredPointer(buffer, salt) | Step::ByKeptAddress(buffer, salt) => {
                    self.update(whole(buffer), salt, |_, x, salt| stir(x, salt))
                }
                Step::Absorb(x, salt) => {
                    let salt = self.salt(salt);
                    self.total[salt as usize % 4] =
                        stir(total[salt as usize % 4].wrapping_add(self.cells(x)[0]), salt);
                }
                Step::Emit(x, salt) => self.update(Window { len: 1, ..x }, salt, |_, x, salt| {
                    x.wrapping_add(stir(total[salt as usize % 4], salt))
                }),
                Step::SetTable(from) => self.table = self.cells(from).try_into().unwrap(),
                Step::Copy(from, to) => {
                    let from = self.cells(from).to_vec();
                    self.cells(to).copy_from_slice(&from);
                }
                Step::Fill(to, salt) => self.update(to, salt, |_, _, salt| salt),
                Step::Swap(one, other) => self.buffers.swap(one, other),
                Step::Flagged { most, while_set, every, draw, ref steps } => {
                    for pass in 0..most {
                        if while_set && pass % every == 0 && self.flags[draw.flag] == 0 {
                            break;
                        }
                        self.passes.push(pass);
                        self.run(steps);
                        self.draw(draw, while_set.into());
                        self.passes.pop();
                        if !while_set && (pass + 1) % every == 0 && self.flags[draw.flag] != 0 {
                            break;
                        }
                    }
                }
                Step::Choose(draw, ref cases) => {
                    self.draw(draw, 2);
                    let flag = self.flags[draw.flag] as usize;
                    cases
                        .get(if cases.len() == 3 { flag } else { usize::from(flag == 0) })
                        .into_iter()
                        .for_each(|case| self.run(case));
                }
                Step::Through { from, temporary, ref steps, to } => {
                    self.run(&through(from, temporary, steps, to))
                }
                Step::ReadBack(window) => {
                    let cells = self.cells(window).to_vec();
                    self.read_back.extend(cells);
                }
                Step::Host(window) => {
                    self.cells(window).iter_mut().for_each(|cell| *cell = cell.wrapping_add(1))
                }
                Step::Nested(ref steps) => self.run(steps),
                Step::Repeat(count, ref steps) => {
                    for pass in 0..count {
                        self.passes.push(pass);
                        self.run(steps);
                        self.passes.pop();
                    }
                }
            }
        }
    }
}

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
        let module = device.load(Source::cuda("random_programs.cu", include_str!("random_programs.cu")))?;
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
