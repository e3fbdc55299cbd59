//! Files as they really arrive.

use std::io::Read;

use graphlaunch_explain::{Report, Trace};

use crate::{assert_says, causes, explain, fixture};

fn plain(name: &str) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(&fixture(&format!("{name}.json.gz"))[..]).read_to_string(&mut text).unwrap();
    text
}

fn render_if_read(bytes: &[u8]) -> bool {
    let rendered = Trace::read(bytes).map(|trace| {
        let report = Report::new(&trace);
        report.text() + &report.html()
    });
    rendered.is_ok()
}

#[test]
fn encodings_and_layouts_change_nothing() {
    let text = plain("gpu-full");
    let expected = explain(text.as_bytes());
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let sorted = format!("{:#}", serde_json::from_str::<serde_json::Value>(&text).unwrap());
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    // Far longer than the reader's buffer, both between values and inside one.
    let padded =
        text.replacen('{', &format!("{{{}\"x\":\"{}\",", " ".repeat(1 << 20), "y".repeat(3 << 20)), 1);
    for bytes in [&utf16[..], sorted.as_bytes(), windows.as_bytes(), padded.as_bytes()] {
        assert_eq!(explain(bytes), expected);
    }
}

#[test]
fn a_truncated_trace_is_read_as_far_as_it_goes() {
    for whole in [plain("launch-bound").into_bytes(), fixture("launch-bound.json.gz")] {
        let report = explain(&whole[..whole.len() / 2]);
        assert_eq!(causes(&report), ["launch-bound"]);
        assert_eq!(report["findings"][0]["certainty"], "likely");
        assert_says(&report["notes"], "truncated");
    }
    let text = plain("lazy-loading");
    for end in (text.find("\"traceEvents\":[").unwrap() + 15..text.trim_end().len()).step_by(7) {
        assert_says(&explain(&text.as_bytes()[..end])["notes"], "truncated");
    }
}

#[test]
fn what_is_missing_is_said() {
    for (text, note) in [
        (r#"{"graphlaunch": {"format": 1}, "traceEvents": []}"#, "never used CUDA"),
        (r#"{"graphlaunch": {"processes": 1}, "traceEvents": []}"#, "ran no kernel"),
        (r#"{"graphlaunch": {"dropped": 12}, "traceEvents": []}"#, "dropped 12 records"),
        (r#"{"graphlaunch": {"cut_short": 1}, "traceEvents": []}"#, "may be truncated"),
        (r#"[{"ph": "X", "cat": "cpu_op", "ts": 1, "dur": 1}]"#, "ProfilerActivity.CUDA"),
        (r#"[{"ph": "X", "cat": "kernel", "ts": "soon", "dur": 1}]"#, "no usable time"),
        (r#"[{"ph": "X", "cat": "kernel", "ts": 0, "dur": 0}]"#, "no usable time"),
    ] {
        assert_says(&explain(text.as_bytes())["notes"], note);
    }
}

#[test]
fn an_old_trace_with_little_in_it_says_what_it_cannot_answer() {
    let report = explain(
        b"[{\"ph\": \"X\", \"cat\": \"Kernel\", \"name\": \"_Z1fIiEvi\", \"pid\": \"0\", \"tid\": \"stream 7\", \
           \"ts\": \"1600000000000000\", \"dur\": 900, \"args\": null}, {\"name\": \"\xff\t\", \"id\": {}}]",
    );
    assert_eq!(report["kernels"][0]["name"], "f<int>");
    assert_says(&report["unanswered"], "no CUDA calls");
    assert_says(&report["unanswered"], "fills the GPU");
}

#[test]
fn other_files_are_refused_with_the_reason() {
    for (text, reason) in [
        ("", "it is empty"),
        ("\x7fELF", "put `--` before a program"),
        (r#"{"name": "package"}"#, "no `traceEvents`"),
        ("{\"traceEvents\": [\n{},\n{\"ts\": ?}]}", "line 3"),
        ("[1, 2]", "expected a trace event"),
        ("[] []", "more follows"),
        (r#"{"graphlaunch": {"format": 2}, "traceEvents": []}"#, "trace format 2"),
    ] {
        let error = Trace::read(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(reason), "{text}: {error}");
    }
}

#[test]
fn no_wrong_number_makes_it_panic() {
    const NUMBERS: [&str; 8] = ["0", "1", "13", "-1", "1e16", "1e300", "4294967295", "null"];
    let mut read = 0;
    for name in ["gpu-full", "copy-engine", "lazy-loading", "default-stream", "host-sync", "gpu-bound-fixed"]
    {
        let text = plain(name);
        let pieces: Vec<&str> = text.split_inclusive([':', ',', '}', '[']).collect();
        for round in 0..60 {
            // Every so many pieces, a number gives way to another.
            let damaged = pieces.iter().enumerate().map(|(at, piece)| {
                let is_number =
                    piece.strip_suffix([',', '}']).is_some_and(|text| text.parse::<f64>().is_ok());
                let chosen = is_number && (at + round) % (3 + round) == 0;
                if chosen {
                    NUMBERS[(at / 3 + round) % 8].to_owned() + &piece[piece.len() - 1..]
                } else {
                    (*piece).into()
                }
            });
            read += usize::from(render_if_read(damaged.collect::<String>().as_bytes()));
        }
    }
    assert!(read > 150, "only {read} damaged traces reached the analysis");
}
