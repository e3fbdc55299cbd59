//! Decodes 4,096 tokens with a small random transformer that is written against cudarc and cuBLAS:
//! first by plain launches, then with the same code captured, in a cache of one graph for each bucket
//! of lengths. It needs a GPU: `cargo run --release --example decode`.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_T;
use cudarc::cublas::{CudaBlas, Gemv, GemvConfig};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, CudaView, LaunchConfig, PushKernelArg,
};
use graphlaunch::{Cache, Device, Error, Options, Result, Uses};
use rand::{Rng, SeedableRng};

const WIDTH: usize = 128;
const ROWS: u32 = 8;
const LAYERS: usize = 4;
const TOKENS: usize = 4096;

struct Layer {
    /// Query, key and value; attention's output; up; down.
    weights: [CudaSlice<f32>; 4],
    keys: CudaSlice<f32>,
    values: CudaSlice<f32>,
}

/// The model knows nothing of graphs.
struct Model {
    stream: Arc<CudaStream>,
    blas: CudaBlas,
    kernels: [CudaFunction; 6],
    table: CudaSlice<f32>,
    layers: Vec<Layer>,
    tokens: CudaSlice<i32>,
    scratch: [CudaSlice<f32>; 4],
}

impl Model {
    fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let module = stream
            .context()
            .load_module(cudarc::nvrtc::compile_ptx(include_str!("decode.cu")).map_err(Error::other)?)?;
        let kernels = ["embed", "normalize", "rectify", "attend", "combine", "choose"]
            .map(|name| module.load_function(name).expect("a kernel of decode.cu"));
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let mut matrix = |rows: usize| {
            stream.clone_htod(
                &(0..rows * WIDTH * WIDTH).map(|_| random.random_range(-0.15..0.15)).collect::<Vec<f32>>(),
            )
        };
        let zeros = || stream.alloc_zeros::<f32>(TOKENS * WIDTH);
        let layer = |_| {
            Ok(Layer {
                weights: [matrix(3)?, matrix(1)?, matrix(4)?, matrix(4)?],
                keys: zeros()?,
                values: zeros()?,
            })
        };
        let layers = (0..LAYERS).map(layer).collect::<Result<_>>()?;
        let (blas, tokens) =
            (CudaBlas::new(stream.clone()).map_err(Error::other)?, stream.alloc_zeros(TOKENS + 1)?);
        Ok(Self {
            stream: stream.clone(),
            blas,
            kernels,
            table: matrix(1)?,
            layers,
            tokens,
            scratch: [zeros()?, zeros()?, zeros()?, zeros()?],
        })
    }

    /// Queues the choice of the next token. The launches suit any `length` up to `bucket`.
    fn step(&mut self, bucket: usize, length: &CudaView<'_, u32>) -> Result<()> {
        let ([embed, normalize, rectify, attend, combine, choose], [x, normal, wide, parts]) =
            (&self.kernels, &mut self.scratch);
        let shape = |blocks: usize, threads: usize| LaunchConfig {
            grid_dim: (blocks as u32, 1, 1),
            block_dim: (threads as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        let in_rows = |blocks| LaunchConfig { block_dim: (WIDTH as u32, ROWS, 1), ..shape(blocks, WIDTH) };
        let (one_block, most, launch) =
            (shape(1, WIDTH), TOKENS as u32, |kernel| self.stream.launch_builder(kernel));
        let product = |matrix: &CudaSlice<f32>,
                       inputs: usize,
                       from: &CudaSlice<f32>,
                       beta: f32,
                       to: &mut CudaSlice<f32>| {
            let (m, n) = (inputs as i32, (matrix.len() / inputs) as i32);
            // SAFETY: the matrix has m x n elements, and the scratch vectors are longer than either.
            unsafe {
                self.blas.gemv(
                    GemvConfig { trans: CUBLAS_OP_T, m, n, alpha: 1.0, lda: m, incx: 1, beta, incy: 1 },
                    matrix,
                    from,
                    to,
                )
            }
            .map_err(Error::other)
        };
        // SAFETY: each kernel's arguments are as decode.cu declares them, and `length` is at most `TOKENS`.
        unsafe {
            launch(embed).arg(&self.table).arg(&self.tokens).arg(length).arg(&mut *x).launch(one_block)?;
            for Layer { weights: [qkv, output, up, down], keys, values } in &mut self.layers {
                launch(normalize).arg(&*x).arg(&mut *normal).launch(one_block)?;
                product(qkv, WIDTH, normal, 0.0, wide)?;
                launch(attend)
                    .arg(&*wide)
                    .arg(keys)
                    .arg(values)
                    .arg(length)
                    .arg(&most)
                    .arg(&mut *parts)
                    .launch(in_rows(bucket.div_ceil(WIDTH)))?;
                launch(combine).arg(&*parts).arg(length).arg(&mut *normal).launch(in_rows(1))?;
                product(output, WIDTH, normal, 1.0, x)?;
                launch(normalize).arg(&*x).arg(&mut *normal).launch(one_block)?;
                product(up, WIDTH, normal, 0.0, wide)?;
                launch(rectify).arg(&mut *wide).launch(shape(1, 4 * WIDTH))?;
                product(down, 4 * WIDTH, wide, 1.0, x)?;
            }
            product(&self.table, WIDTH, x, 0.0, wide)?;
            launch(choose).arg(&*wide).arg(length).arg(&mut self.tokens).launch(one_block)?;
        }
        Ok(())
    }
}

fn decode_plainly(mut model: Model, lengths: &CudaSlice<u32>, tokens: usize) -> Result<Vec<i32>> {
    (1..=tokens).try_for_each(|length| model.step(length, &lengths.slice(length..=length)))?;
    Ok(model.stream.clone_dtoh(&model.tokens)?)
}

fn decode_with_graphs(model: Model, device: &Device) -> Result<Vec<i32>> {
    let (stream, model) = (device.cudarc_stream(&model.stream)?, Arc::new(Mutex::new(model)));
    let mut cache = Cache::new(device, 16, Options::new());
    for length in 1..=TOKENS as u32 {
        let executable = cache.get_bucket(length, |graph, bucket, length| {
            let (model, length, uses) = (model.clone(), length.clone(), Uses::new().reads(length));
            // SAFETY: the model touches the length and its own memory, which the closure keeps alive.
            unsafe {
                graph.capture(&stream, uses, move |scope| {
                    model.lock().expect("the model").step(bucket, &scope.cudarc(&length)?.view())
                })
            }
        })?;
        executable.enqueue(&stream)?;
    }
    stream.synchronize()?;
    let model = model.lock().expect("the model");
    Ok(model.stream.clone_dtoh(&model.tokens)?)
}

fn main() -> Result<()> {
    let device = Device::cuda(0)?;
    let (tracked, untracked) = (CudaContext::new(0)?, CudaContext::new(0)?);
    // SAFETY: the plain loop uses one stream. Tracking would only slow it, and flatter the graphs.
    unsafe { untracked.disable_event_tracking() };
    let (plain_stream, graph_stream) = (untracked.new_stream()?, tracked.new_stream()?);
    let lengths = plain_stream.clone_htod(&(0..=TOKENS as u32).collect::<Vec<_>>())?;
    // Neither side is to pay for loading cuBLAS's kernels.
    decode_plainly(Model::new(&plain_stream)?, &lengths, 8)?;

    let models = (Model::new(&plain_stream)?, Model::new(&graph_stream)?);
    let start = Instant::now();
    let expected = decode_plainly(models.0, &lengths, TOKENS)?;
    let (plain, start) = (start.elapsed().as_secs_f64(), Instant::now());
    let found = decode_with_graphs(models.1, &device)?;
    let graphs = start.elapsed().as_secs_f64();

    let distinct = found.iter().collect::<std::collections::BTreeSet<_>>().len();
    println!(
        "{}: {TOKENS} tokens, {distinct} distinct; plain {plain:.3} s, captured {graphs:.3} s, {:.2}x",
        device.name(),
        plain / graphs
    );
    assert!(found == expected, "the tokens differ");
    Ok(())
}
