//! What a program means: a model on the host that runs each step in order and always moves data.

use super::{
    BUFFERS, Draw, FLAGS, LEN, Program, SMALL_BLOCK, Salt, Step, TEMPORARIES, Window, initial, through, whole,
};

impl Program {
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
