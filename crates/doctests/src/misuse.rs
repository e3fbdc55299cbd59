//! Misuse that the types stop.
//!
//! Only a nightly rustdoc checks the error code. So each case has a twin that must compile, and
//! cannot come to fail for some other reason unnoticed.

macro_rules! cases {
    (@program $fence:expr, $code:literal) => {
        concat!(
            "```", $fence, "\n",
            "use graphlaunch::*;\n",
            "fn case(device: &Device, graph: &mut Graph, kernel: &Kernel, stream: &Stream) -> Result<()> {\n",
            "let (x, y) = (device.zeros::<f32>(4)?, device.zeros::<f32>(4)?);\n",
            $code,
            "\nOk(())\n}\n```",
        )
    };
    ($($name:ident: $error:ident $wrong:literal => $right:literal)*) => {$(
        mod $name {
            #[doc = cases!(@program concat!("compile_fail,", stringify!($error)), $wrong)]
            mod is_refused {}
            #[doc = cases!(@program "", $right)]
            mod compiles_when_mended {}
        }
    )*};
}

cases! {
    a_launch_without_unsafe: E0133
        "graph.launch(kernel.threads(4), (&x,))?;"
        => "unsafe { graph.launch(kernel.threads(4), (&x,))? };"

    a_capture_without_unsafe: E0133
        "graph.capture(stream, Uses::new(), |_| Ok(()))?;"
        => "unsafe { graph.capture(stream, Uses::new(), |_| Ok(()))? };"

    a_rebind_without_unsafe: E0133
        "graph.compile()?.rebind(&x, &y)?;"
        => "unsafe { graph.compile()?.rebind(&x, &y)? };"

    a_swap_of_views: E0308
        "let (x, y) = (x.slice(..2)?, y.slice(..2)?); graph.swap(&x, &y)?;"
        => "graph.swap(&x, &y)?;"

    a_copy_between_element_types: E0308
        "let to = device.zeros::<f64>(4)?; graph.copy(&x, &to)?;"
        => "let to = device.zeros::<f32>(4)?; graph.copy(&x, &to)?;"

    a_host_vector_as_an_argument: E0277
        "let data = vec![0f32; 4]; unsafe { graph.launch(kernel.threads(4), (&data,))? };"
        => "let data = device.upload(&[0f32; 4])?; unsafe { graph.launch(kernel.threads(4), (&data,))? };"

    a_float_flag: E0277
        "let flag = device.zeros::<f32>(1)?; graph.repeat_until(9, &flag, 1, |_, _| Ok(()))?;"
        => "let flag = device.zeros::<u32>(1)?; graph.repeat_until(9, &flag, 1, |_, _| Ok(()))?;"

    a_loop_index_as_a_host_number: E0605
        "graph.repeat(9, |g, step| g.fill(0.5 * step as f32, &x))?;"
        => "graph.repeat(9, |g, step| g.fill(step * 0.5, &x))?;"

    captured_code_that_borrows_a_local: E0373
        "unsafe { graph.capture(stream, Uses::new().reads(&x), |scope| scope.address(&x).map(drop))? };"
        => "unsafe { graph.capture(stream, Uses::new().reads(&x), move |scope| scope.address(&x).map(drop))? };"

    a_callback_that_cannot_go_to_another_thread: E0277
        "let shared = std::rc::Rc::new(0); graph.callback(Uses::new(), move |_| Ok(drop(shared.clone())))?;"
        => "let shared = std::sync::Arc::new(0); graph.callback(Uses::new(), move |_| Ok(drop(shared.clone())))?;"

    a_scope_that_escapes_its_closure: E0521
        "let mut kept = None; graph.host(Uses::new(), move |scope| Ok(drop(kept.replace(scope))))?;"
        => "let mut kept = None; graph.host(Uses::new(), move |scope| Ok(drop(kept.replace(scope.real(1)?))))?;"

    a_lent_slice_that_escapes_its_capture: E0521
        "let mut kept = Vec::new();
         unsafe { graph.capture(stream, Uses::new(), move |scope| Ok(kept.push(scope.cudarc(&x)?)))? };"
        => "let mut kept = Vec::new();
         unsafe { graph.capture(stream, Uses::new(), move |scope| Ok(kept.push(scope.address(&x)?)))? };"

    one_executable_run_by_two_threads_at_once: E0499
        "let mut one = graph.compile()?;
         std::thread::scope(|threads| { threads.spawn(|| one.run()); threads.spawn(|| one.run()); });"
        => "let (mut one, mut other) = (graph.compile()?, graph.compile()?);
         std::thread::scope(|threads| { threads.spawn(|| one.run()); threads.spawn(|| other.run()); });"

    an_executable_kept_while_its_cache_may_evict_it: E0499
        "let mut cache = Cache::new(device, 1, Options::new());
         let first = cache.get(1, |_| Ok(()))?; cache.get(2, |_| Ok(()))?; first.run()?;"
        => "let mut cache = Cache::new(device, 1, Options::new());
         let first = cache.get(1, |_| Ok(()))?; first.run()?; cache.get(2, |_| Ok(()))?;"
}
