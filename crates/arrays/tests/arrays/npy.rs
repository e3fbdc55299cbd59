//! Reading `.npy`.

use graphlaunch_arrays::parse;
use graphlaunch_ir::ScalarType::*;

use crate::{assert_refused, floats, layout, loaded};

pub fn file(descr: &str, fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn byte_order_and_fortran_order_are_undone() {
    let content = file(">i2", true, "2, 3", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 255, 250]);
    assert_eq!(loaded(&content, &layout(F32, &[2, 3])), floats(&[1.0, 2.0, 3.0, 4.0, 5.0, -6.0]));
    assert_eq!(loaded(&content, &layout(I8, &[6])), [1, 2, 3, 4, 5, 250]);
    assert_refused(&content, &layout(F32, &[3, 2]), "transposed");
    assert_refused(&content, &layout(U8, &[6]), "element 5 is -6");
}

#[test]
fn only_f64_into_f32_may_round() {
    let real = |value: f64| file("<f8", false, "", &value.to_le_bytes());
    let rounded = parse(&real(0.1), "in", &layout(F32, &[1])).unwrap();
    assert_eq!((rounded.bytes, rounded.notes.len()), (floats(&[0.1]), 1));
    assert_eq!(loaded(real(1e-45), &layout(F32, &[1])), floats(&[1e-45]));
    assert_eq!(loaded(real(-0.5), &layout(F16, &[1])), [0, 0xb8]);
    for (value, ty) in [(1e39, F32), (0.1, F16), (0.5, I32), (f64::NAN, I32)] {
        assert_refused(real(value), &layout(ty, &[1]), "cannot hold");
    }
    assert_refused(file("<u8", false, "1,", &[255; 8]), &layout(F64, &[1]), "cannot hold");
}

#[test]
fn unusable_files_say_why() {
    let two = layout(F32, &[2]);
    assert_refused(file("<f4", false, "2,", &[0; 7]), &two, "cut short");
    assert_refused(file("<f4", false, "2,", &[0; 9]), &two, "follows");
    assert_refused(file("<f4", false, "3,", &[0; 12]), &two, "3 values");
    assert_refused(file("<c8", false, "2,", &[0; 16]), &two, "\"<c8\"");
    assert_refused(file("<f4", false, "4294967296, 4294967296", &[]), &two, "impossible");
    assert_refused(b"\x93NUMPY\x01\x00\xff\xff{", &two, "damaged");
    assert_refused(b"PK\x03\x04", &two, ".npz");
}
