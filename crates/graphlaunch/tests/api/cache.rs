use graphlaunch::{Cache, Graph, Options};
use rand::{Rng, SeedableRng};

use crate::support::{common, load};

on_both_devices! {
    fn a_new_shape_on_nearly_every_call(device) {
        let (add, x) = (common(device, "add"), device.zeros::<f32>(4096)?);
        let (mut cache, mut random) = (Cache::new(device, 16, Options::new()), rand_chacha::ChaCha8Rng::seed_from_u64(0));
        let mut expected = vec![0.0; 4096];
        for _ in 0..2000 {
            let len: usize = random.random_range(1..=4096);
            cache.get(len, |g| launch!(g, add.threads(len), (&x, len, 1.0)))?.run()?;
            expected[..len].iter_mut().for_each(|cell| *cell += 1.0);
            assert!(cache.stats().entries <= 16);
        }
        let stats = cache.stats();
        assert!(stats.thrashing && stats.plain > 1990 && stats.built < 5 && stats.evictions == stats.misses - 16, "{stats:?}");
        assert_eq!(x.to_vec()?, expected);
    }

    fn keys_that_return_update_evicted_graphs_and_share_temporaries(device) {
        let (add, x) = (common(device, "add"), device.zeros::<f32>(64)?);
        let mut cache = Cache::new(device, 2, Options::new());
        for len in 1..=40 {
            let record = |g: &mut Graph| {
                let (scratch, own) = (device.temporary::<f32>(len)?, x.slice(..len)?);
                g.copy(&own, &scratch)?;
                (0..3).try_for_each(|_| launch!(g, add.threads(len), (&scratch, len, 1.0)))?;
                g.copy(&scratch, &own)
            };
            assert_eq!((0..5).map(|_| Ok(cache.get(len, record)?.run()?.launches())).collect::<graphlaunch::Result<Vec<_>>>()?, [3, 1, 1, 1, 1]);
        }
        let stats = cache.stats();
        assert_eq!((stats.built, stats.updated, stats.thrashing), (2, 38, false), "{stats:?}");
        assert!(stats.temporary_bytes <= 256);
        assert_eq!(x.to_vec()?[..40], (1..=40).rev().map(|keys| 15.0 * keys as f32).collect::<Vec<_>>());
    }

    fn buckets_serve_every_length_with_few_graphs(device) {
        let text = "__global__ void count_below(int* x, const unsigned* len) { unsigned i = blockIdx.x * blockDim.x + threadIdx.x; if (i < *len) x[i]++; }";
        let (kernel, x) = (load(device, text).kernel("count_below")?, device.zeros::<i32>(512)?);
        let mut cache = Cache::new(device, 16, Options::new());
        for len in 1..=500 {
            cache.get_bucket(len, |g, bucket, len| launch!(g, kernel.threads(bucket), (&x, len)))?.run()?;
        }
        assert_eq!(cache.stats().misses, 10);
        assert!(x.to_vec()?.into_iter().eq((0..512).map(|cell| (500 - cell).max(0))));
    }
}
