//! Writing, and what comes back.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};

use graphlaunch_arrays::{Layout, check_writable, read, write};
use graphlaunch_ir::ScalarType::{self, *};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{floats, layout};

#[test]
fn every_bit_survives_both_formats() {
    let dir = tempfile::tempdir().unwrap();
    for &ty in ScalarType::ALL {
        // The 16-bit floats get every value that they have.
        let exhaustive = matches!(ty, F16 | Bf16);
        let shape = [if exhaustive { 512 } else { 64 }, 16, 8];
        let mut bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        if !exhaustive {
            bytes.truncate(shape.iter().product::<usize>() * ty.size());
            ChaCha8Rng::seed_from_u64(7).fill_bytes(&mut bytes);
        }
        let layout = Layout { file_axes: Some(vec![1, 2, 0]), ..layout(ty, &shape) };
        for path in ["a b.txt", "a b.npy"].map(|name| dir.path().join(name)) {
            write(&path, &layout, &bytes).unwrap();
            assert!(read(&path, &layout).unwrap().bytes == bytes, "{ty} in {}", path.display());
        }
    }
}

#[test]
fn the_formats_are_as_others_expect() {
    let dir = tempfile::tempdir().unwrap();
    let written = |name: &str, layout: Layout, bytes: &[u8]| {
        write(dir.path().join(name), &layout, bytes).unwrap();
        fs::read(dir.path().join(name)).unwrap()
    };
    let values = floats(&[0.1, -0.0, 1e-7, f32::NEG_INFINITY, f32::NAN, f32::from_bits(0xff80_0012)]);
    assert_eq!(written("a", layout(F32, &[2, 3]), &values), b"0.1\n-0.0\n1e-7\n-inf\nnan\n-snan(0x12)\n");
    assert_eq!(written("a", layout(F16, &[1]), &[0x66, 0x2e]), b"0.1\n");
    let header = format!("{:<117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }");
    let expected = [b"\x93NUMPY\x01\x00v\x00", header.as_bytes(), &floats(&[1.0])].concat();
    assert_eq!(written("a.npy", layout(Bf16, &[1]), &[0x80, 0x3f]), expected);
}

#[test]
fn links_and_permissions_stay() {
    let dir = tempfile::tempdir().unwrap();
    let (link, target) = (dir.path().join("link"), dir.path().join("target"));
    symlink("target", &link).unwrap();
    write(&link, &layout(U8, &[1]), &[1]).unwrap();
    fs::set_permissions(&target, Permissions::from_mode(0o660)).unwrap();
    write(&link, &layout(U8, &[1]), &[2]).unwrap();
    assert!(write(&link, &layout(U8, &[2]), &[3]).is_err());
    check_writable(&link).unwrap();
    check_writable(dir.path().join("new")).unwrap();

    assert!(link.is_symlink());
    assert_eq!(fs::read(&target).unwrap(), b"2\n");
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o660);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}

#[test]
fn a_pipe_is_written_directly() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let path = format!("/dev/fd/{}", writer.as_raw_fd());
    check_writable(&path).unwrap();
    write(&path, &layout(I8, &[2]), &[1, 255]).unwrap();
    drop(writer);
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert_eq!(text, "1\n-1\n");
}

#[test]
fn unusable_paths_say_why() {
    let dir = tempfile::tempdir().unwrap();
    symlink("loop", dir.path().join("loop")).unwrap();
    for (name, expected) in
        [("absent/a", "does not exist"), (".", "folder"), ("new/", "folder"), ("loop", "form a loop")]
    {
        let message = check_writable(dir.path().join(name)).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!(read("/dev/zero", &layout(U8, &[1])).unwrap_err().cause.contains("far too much"));
    assert!(read(dir.path().join("absent"), &layout(U8, &[1])).unwrap_err().cause.contains("No such file"));
}
