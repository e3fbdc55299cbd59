//! Text as people save it.

use graphlaunch_arrays::{Layout, parse};
use graphlaunch_ir::ScalarType::*;

use crate::{assert_refused, floats, layout, loaded};

#[test]
fn every_spelling_of_a_grid_gives_the_same_values() {
    let spellings = [
        "1.5\n-2\n30\n4\n5\n0.25",
        "0\t1.5\n1\t-2\n2\t30\n3\t4\n4\t5\n5\t0.25\n",
        "i,value\n1,1.5\n2,-2\n3,30\n4,4\n5,5\n6,.25\n",
        "\u{feff}1.5, -2, 30\r\n4, 5, 0.25\r\n",
        "  1.5 \t −2  3e1\r\r+4. 5 2.5E-1\u{1a}",
        "Run 7, 2 rows,,\n,,\na,b,c\n\"1.5\",\"-2\",\"30\",\n,,\n4,5,0.25,\n",
        "# made by hand\n% twice\n1.5 -2 30 # first\n\n// then\n4 5 0.25 ! last",
        "sep=;\n1,5;-2;30\n4;5;0,25",
        "1,5\t-2\t30\n4\t5\t0,25",
        "\"1,5\",-2,30\n4,5,\"0,25\"",
        "0.15D+01 -0.2d1 0.3+002 4\n5 0.25",
        ",0,1,2\n0,1.5,-2,30\n1,4,5,0.25",
        "0,1,2\n1.5,-2,30\n4,5,0.25",
        "2 3\n1.5 -2 30\n4 5 0.25",
        "[[ 1.5 -2. 30. ]\n [ 4. 5. 0.25]]",
        "1.5;-2;30;4;5;0.25",
    ];
    let expected = floats(&[1.5, -2.0, 30.0, 4.0, 5.0, 0.25]);
    for text in spellings {
        assert_eq!(loaded(text, &layout(F32, &[2, 3])), expected, "{text}");
    }
    let utf16: Vec<u8> = spellings[3].encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(loaded(utf16, &layout(F32, &[6])), expected);
    assert_eq!(loaded(b"T in \xb0C\n1.5 -2 30 4 5 .25", &layout(F32, &[6])), expected);
}

#[test]
fn what_is_skipped_gets_a_note() {
    let notes = parse(b"Heat\n1,5;2", "in", &layout(F32, &[2])).unwrap().notes;
    assert_eq!(
        notes,
        ["in: skipped line 1 (`Heat`) as a heading", "in: its commas were read as decimal points"]
    );
    let notes = parse(b"id,a\n0,1.5\n1,2.5\n2,3.5", "in", &layout(F32, &[3, 2])).unwrap().notes;
    assert_eq!(notes[1], "in: read the first column as values, though it may number the rows");
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_line() {
    let cases: &[(&str, &[usize], &str)] = &[
        ("", &[2], "in: it has no values"),
        ("1\n2\n3", &[4], "in:3: it has 3 values, which does not match the buffer's 4"),
        ("0\n2\n3", &[2], "in:3: it has 3 values"),
        ("0 2 3", &[2], "in:1: it has 3 values"),
        ("7 2\n3 4\n5 6", &[2, 3], "transposed"),
        ("1 2 3\n4 5\n6 7 8", &[3, 3], "in:2: this line has 2 values, but line 1 has 3"),
        ("1,,3\n4,5,6", &[2, 3], "in:1: column 2 is empty"),
        ("1.O\n2\n3", &[2], "in:1: `1.O` is not a number"),
        ("1\n2\nTotal 3", &[2], "in:3: `Total` is not a number"),
        ("1\n#N/A\n2", &[2], "in:2: `#N/A`"),
        ("1\n50 %", &[2], "in:2: `%`"),
        ("NA\n2", &[2], "in:1: `NA` is not a number"),
        ("0 n/a\n1 2", &[2], "in:1: `n/a` is not a number"),
        ("x\nNA\n2", &[2], "with `nan` for a missing value"),
        ("rate,x\n5%,1\n3%,2", &[2], "in:2: `5%` is not a number"),
        ("0,1,2\n1.5,2.5,3.5", &[2, 3], "in:1: this line looks like a header"),
        ("m\nTrue\nFalse", &[2], "as 1 and 0"),
        ("y,a,b\n10,1.5,2.5\n20,4.5,5.5", &[2, 2], "index=False"),
        ("about 1\n2", &[2], "line 1 (`about 1`) was skipped"),
        ("0 7.5\n1 8.5", &[4], "2 index-and-value lines"),
        ("0 7.5\n2 8.5\n1 9.5", &[3], "counts up by one"),
        ("0,5\n1,5", &[2], "in:1: `0,5` may be one number"),
        ("1,234;5", &[2], "could also separate thousands"),
        ("1,25;5.5", &[2], "has a decimal point"),
        ("1.234,5;6", &[2], "thousands separators"),
        ("1 234,5;6", &[2], "thousands separators"),
        ("1\n1e39", &[2], "in:2: `1e39` is out of range"),
        ("\u{1}\u{2}\0\0\0", &[2], "binary"),
    ];
    for (text, shape, expected) in cases {
        assert_refused(text, &layout(F32, shape), expected);
    }
    assert_eq!(loaded("0 7.5\n1 8.5", &layout(F32, &[2, 2])), floats(&[0.0, 7.5, 1.0, 8.5]));
}

#[test]
fn headers_and_row_labels_are_skipped() {
    let frames = [
        ",a,b\np,1.5,2.5\nq,3.5,4.5\n",
        "name,a,b\np,1.5,2.5\nq,3.5,4.5\n",
        "name,0,1\np,1.5,2.5\nq,3.5,4.5\n",
        ",0,1\n7,1.5,2.5\n3,3.5,4.5\n",
        ",10,20\n2024-01-01,1.5,2.5\n2024-01-02,3.5,4.5\n",
        "\ta\tb\np\t1.5\t2.5\nq\t3.5\t4.5\n",
        "Run 7,,\n,,\n,a,b\np,1.5,2.5\n5,3.5,4.5\n",
        "\"\";\"V1\";\"V2\"\n\"1\";1,5;2,5\n\"2\";3,5;4,5\n",
        "\"V1\" \"V2\"\n\"p\" 1.5 2.5\n\"q\" 3.5 4.5\n",
        ",a,b\nsite 1,1.5,2.5\nsite 2,3.5,4.5\n",
        ",0,1\n2024-01-01 00:00:00,1.5,2.5\n2024-01-01 01:00:00,3.5,4.5\n",
        "t,a,b\n2024-01-01 00:00:00,1.5,2.5\n2024-01-01 01:00:00,3.5,4.5\n",
        "\"V1\" \"V2\"\n\"4\" 1.5 2.5\n\"9\" 3.5 4.5\n",
        "\"V1\" \"V2\"\n\"p\" 1,5 2,5\n\"q\" 3,5 4,5\n",
        ",0\n0,1.5\n1,2.5\n2,3.5\n3,4.5\n",
    ];
    for text in frames {
        let read = parse(text.as_bytes(), "in", &layout(F32, &[4]))
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(read.bytes, floats(&[1.5, 2.5, 3.5, 4.5]), "{text}");
        assert!(read.notes.iter().any(|note| note.contains("labels the rows")), "{text}");
    }
    let series = parse(b"0\n1.5\n2.5\n", "in", &layout(F32, &[2])).unwrap();
    assert_eq!((series.bytes, &*series.notes[0]), (floats(&[1.5, 2.5]), "in: skipped line 1 as a heading"));
    assert_refused(
        ",a,b\n0,1.5,2.5\n1,3.5,4.5",
        &layout(F32, &[2, 3]),
        "the first column as the rows' labels",
    );
}

#[test]
fn a_header_or_an_index_never_takes_the_place_of_missing_values() {
    let cases: &[(&str, &[usize], &str)] = &[
        ("0\n1.5\n\"\"\n3.5\n4.5\n", &[4], "in:3: this row is empty"),
        ("0\n1\n3\n4\n\"\"\n", &[4], "in:5: this row is empty"),
        ("0\n1.5\n\n3.5\n4.5\n", &[4], "in:3: this row is empty"),
        ("0,1\n1.5,2.5\n,\n5.5,6.5\n", &[3, 2], "in:3: this row is empty"),
        ("0\t1\n1.5\t2.5\n\t\n5.5\t6.5\n", &[6], "in:3: this row is empty"),
        ("0,1\n1.5,\n,4.5\n", &[4], "in:2: column 2 is empty"),
        (",0,1\n0,1.5,\n1,3.5,\n", &[2, 2], "in:2: column 3 is empty"),
        ("\ta\tb\n0\t\t1.5\n1\t\t3.5\n", &[2, 2], "in:2: column 2 is empty"),
        ("i,a,b\n1,1.5,\n2,3.5,\n", &[2, 2], "in:2: column 3 is empty"),
        ("0\t\t1.5\n1\t\t3.5\n", &[2, 2], "in:1: column 2 is empty"),
        ("0,1.5,\n1,3.5,\n", &[2, 2], "in:1: column 3 is empty"),
        ("0,1.5,2.5,3.5\n1,4.5,,\n", &[2, 3], "in:2: column 3 is empty"),
        ("\"V1\" \"V2\"\n\"1\" 1.5 \n\"2\" 3.5 \n", &[2, 2], "in:2: column 3 is empty"),
        ("0\t\n1\t\n2\t\n", &[3], "in:1: column 2 is empty"),
        ("\"V1\"\n\"1\" \n\"2\" \n", &[2, 1], "in:2: column 2 is empty"),
        (",2.5\n3.5,\n", &[2], "is empty"),
        ("a,b\n1.5,2.5\n,\n5.5,6.5\n", &[3, 2], "line 3 is empty"),
        ("1.5,2.5\n3.5,\n", &[2, 2], "column 2 of line 2 is empty"),
    ];
    for (text, shape, expected) in cases {
        assert_refused(text, &layout(F32, shape), expected);
    }
}

#[test]
fn empty_cells_that_only_pad_are_skipped() {
    let padded = [
        ",,\n,0,1\n,2,3\n,,\n,,\n",
        ",Heat,,\n0,1,2,3\n",
        "0,1,2\n3,,\n",
        "4,\n0,1\n2,3\n",
        "a,b,remarks\n0,1,\n2,3,\n",
        "0\n1\n\n2\n3\n",
        "0 \n1 \n2 \n3 \n",
        "0\t\t1\n2\t\t3\n",
        "\t0\t1\n\t2\t3\t\n",
        "| 0 | 1 |\n| 2 | 3 |\n",
    ];
    for text in padded {
        assert_eq!(loaded(text, &layout(U8, &[4])), [0, 1, 2, 3], "{text}");
    }
    let notes = parse(b"5,6\n,\n7,8", "in", &layout(U8, &[4])).unwrap().notes;
    assert_eq!(notes, ["in: skipped line 2, whose cells are all empty"]);
}

#[test]
fn integers_are_exact() {
    assert_refused("7;12.000", &layout(I32, &[2]), "separate thousands");
    assert_eq!(loaded("0.000 12.000", &layout(U8, &[2])), [0, 12]);
    assert_eq!(loaded("1.8446744073709551615e19", &layout(U64, &[])), u64::MAX.to_le_bytes());
    assert_eq!(loaded("-128 1.0 1D2 -0.0", &layout(I8, &[4])), [128, 1, 100, 0]);
    for (text, expected) in
        [("1.0000000000000000001", "whole"), ("nan", "whole"), ("-1", "range"), ("1e99999999999", "range")]
    {
        assert_refused(text, &layout(U8, &[]), expected);
    }
}

#[test]
fn numbers_are_rounded_once() {
    // Each is a hair off a midpoint, on which rounding to f64 first would land.
    assert_eq!(loaded("1.00000005960464477539062500001", &layout(F32, &[])), 0x3f80_0001u32.to_le_bytes());
    let cases = [
        ("1.00048828125", F16, 0x3c00u16),
        ("1.00048828125000000000001", F16, 0x3c01),
        ("1.00146484374999999999999", F16, 0x3c01),
        ("65519.99999999999999999", F16, 0x7bff),
        ("-2.9802322387695312500001e-8", F16, 0x8001),
        ("1.00390625000000000000001", Bf16, 0x3f81),
    ];
    for (text, ty, bits) in cases {
        assert_eq!(loaded(text, &layout(ty, &[])), bits.to_le_bytes(), "{text}");
    }
    assert_refused("65520", &layout(F16, &[]), "out of range");
}

#[test]
fn file_axes_reorder_the_values() {
    let layers_fastest = Layout { file_axes: Some(vec![1, 2, 0]), ..layout(U8, &[2, 2, 3]) };
    let expected: Vec<u8> = (10..22).collect();
    assert_eq!(loaded("10 16 11 17 12 18 13 19 14 20 15 21", &layers_fastest), expected);
    assert_eq!(loaded("10 16\n11 17\n12 18\n13 19\n14 20\n15 21", &layers_fastest), expected);
    assert_refused(
        "1",
        &Layout { file_axes: Some(vec![0, 0]), ..layout(U8, &[1, 1]) },
        "each of the 2 axes once",
    );
    assert_refused("1", &layout(U8, &[usize::MAX, 2]), "too large");
}
