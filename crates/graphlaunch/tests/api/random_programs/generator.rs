//! Makes a program and its options from a seed.

use graphlaunch::{Optimization, Options};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{BUFFERS, Draw, FLAGS, LEN, Program, Salt, Step, TEMPORARIES, Window};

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
}
