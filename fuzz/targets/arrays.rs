//! Reads a file in any format of arrays, for buffers of every type and several shapes.

#![no_main]

use graphlaunch_arrays::{Layout, parse};
use graphlaunch_ir::ScalarType;

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    let shapes: [(&[usize], Option<&[usize]>); 5] =
        [(&[], None), (&[0], None), (&[6], None), (&[2, 3], None), (&[3, 1, 2], Some(&[1, 2, 0]))];
    for &ty in ScalarType::ALL {
        for (shape, file_axes) in shapes {
            let layout = Layout { ty, shape: shape.into(), file_axes: file_axes.map(Into::into) };
            if let Ok(loaded) = parse(content, "fuzz", &layout) {
                assert_eq!(loaded.bytes.len(), shape.iter().product::<usize>() * ty.size());
            }
        }
    }
});
