//! A simulator with helpers to compile, launch and read back.

use std::sync::Arc;

use graphlaunch_runtime::backend::{
    Backend, Claim, Edge, EntityRef, Function, Image, Launch, Memory, Module, Node, NodeId, Result,
    ScalarType, Space, Task, Work,
};
use graphlaunch_sim::{Options, Simulator};

pub fn compile(name: &str, text: &str) -> String {
    let request = graphlaunch_nvrtc::Request {
        name: name.into(),
        text: text.into(),
        options: vec!["--fmad=false".into()],
        architecture: 90,
        ..Default::default()
    };
    graphlaunch_nvrtc::compile(&request).unwrap_or_else(|error| panic!("{error}")).ptx
}

#[derive(Default)]
pub struct Rig {
    pub simulator: Simulator,
}

/// Words of device memory.
pub struct Buffer {
    pub memory: Box<dyn Memory>,
    length: usize,
}

impl Buffer {
    pub fn at(&self, word: u64) -> u64 {
        self.memory.address() + 4 * word
    }

    pub fn claim(&self, words: std::ops::Range<u64>, writes: bool) -> Claim {
        Claim { range: self.at(words.start)..self.at(words.end), writes }
    }
}

impl Rig {
    pub fn with(options: Options) -> Self {
        Self { simulator: Simulator::new(options) }
    }

    pub fn load(&self, ptx: &str) -> Arc<dyn Module> {
        self.simulator.load("test.cu", Image::Ptx(ptx)).unwrap()
    }

    pub fn kernel(&self, ptx: &str, name: &str) -> Arc<dyn Function> {
        self.load(ptx).function(name).unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn upload(&self, name: &str, words: &[u32]) -> Buffer {
        let memory = self.simulator.allocate(4 * words.len(), Space::Device).unwrap();
        memory.describe(name, ScalarType::U32);
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        // SAFETY: the allocation has just this size.
        unsafe { self.simulator.write(memory.address(), &bytes) }.unwrap();
        Buffer { memory, length: words.len() }
    }

    pub fn download(&self, buffer: &Buffer) -> Vec<u32> {
        let mut bytes = vec![0; 4 * buffer.length];
        // SAFETY: the allocation has just this size.
        unsafe { self.simulator.read(buffer.at(0), &mut bytes) }.unwrap();
        bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }

    pub fn submit(&self, task: &Task) -> Result<()> {
        // SAFETY: the simulator checks every access.
        unsafe { self.simulator.stream()?.submit(task) }
    }

    pub fn replay(&self, nodes: &[Node]) -> Result<()> {
        // SAFETY: the simulator checks every access.
        unsafe { self.simulator.instantiate(nodes)?.replay(&*self.simulator.stream()?) }
    }
}

pub fn task(label: &str, work: Work) -> Task {
    Task { work, label: label.into(), claims: None }
}

/// A launch along x, with 4096 bytes of dynamic shared memory. Each argument is cut to its parameter's size.
pub fn launch(function: &Arc<dyn Function>, blocks: u32, threads: u32, values: &[u64]) -> Task {
    let mut arguments = Vec::new();
    for (range, value) in function.info().params.iter().zip(values) {
        arguments.resize(range.start, 0);
        arguments.extend(&value.to_le_bytes()[..range.len()]);
    }
    let (grid, block) = ([blocks, 1, 1], [threads, 1, 1]);
    task(
        "a launch",
        Work::Launch(Launch {
            attributes: Default::default(),
            moves: None,
            function: function.clone(),
            grid,
            block,
            shared: 4096,
            arguments,
        }),
    )
}

pub fn node(task: Task, after: &[usize]) -> Node {
    Node { parent: None, task, after: after.iter().map(|&from| Edge::plain(NodeId::new(from))).collect() }
}

#[track_caller]
pub fn assert_fails_with<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("it should have failed").message;
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
