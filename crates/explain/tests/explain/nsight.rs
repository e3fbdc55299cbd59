//! SQLite files in the form of Nsight Systems' exports.

use std::io::Write;

use graphlaunch_explain::{ReadError, Report, Trace};
use serde_json::{Value, json};

use crate::{assert_says, causes, explain};

/// A loop of 200 short kernels inside a range, launched by thread 9 of process 5.
const EXPORT: &str = "
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
    INSERT INTO StringIds VALUES (1, 'void relax<(int)4>(float *)'), (2, 'relax'), (3, 'cudaLaunchKernel_v7000'), (4, 'solve');
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS
        WITH RECURSIVE passes(pass) AS (SELECT 0 UNION ALL SELECT pass + 1 FROM passes WHERE pass < 199)
        SELECT 10000 * pass AS start, 10000 * pass + 4000 AS end, (5 << 24) + 9 AS globalTid, pass AS correlationId, 3 AS nameId
        FROM passes;
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS
        SELECT start + 7000 AS start, start + 8000 AS end, 5 << 24 AS globalPid, 0 AS deviceId, 7 AS streamId, correlationId,
            1 AS demangledName, 2 AS shortName, 4 AS gridX, 2 AS gridY, 1 AS gridZ, 256 AS blockX, 1 AS blockY, 1 AS blockZ,
            32 AS registersPerThread, NULL AS graphNodeId
        FROM CUPTI_ACTIVITY_KIND_RUNTIME;
    CREATE TABLE NVTX_EVENTS (start, end, globalTid, text, textId);
    INSERT INTO NVTX_EVENTS VALUES (0, 2000000, (5 << 24) + 9, NULL, 4), (5, NULL, (5 << 24) + 9, 'a mark', NULL);
    CREATE TABLE TARGET_INFO_GPU (id, name, smCount, computeMajor, computeMinor);
    INSERT INTO TARGET_INFO_GPU VALUES (0, 'hidden', 10, 8, 6), (3, 'Tesla V100', 80, 7, 0);
    CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId);
    INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (3, 0);";

/// The file after `changes`, which are SQL.
fn export(changes: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.sqlite");
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch(&format!("PRAGMA synchronous = OFF; {EXPORT}{changes}"))
        .unwrap();
    std::fs::read(path).unwrap()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(bytes).unwrap();
    zipped.finish().unwrap()
}

#[test]
fn an_export_is_read_plain_or_gzipped_or_by_its_path() {
    let report = explain(&export(""));
    assert_eq!((causes(&report), &report["device"]), (vec!["launch-bound"], &json!("Tesla V100")));
    assert_says(&report["findings"][0]["evidence"], "inside `solve`");
    assert_eq!(
        [&report["kernels"][0]["name"], &report["kernels"][0]["blocks"]],
        [&json!("relax<4>"), &json!(8)]
    );
    assert_eq!(explain(&gzipped(&export(""))), report);
    assert_eq!(explain(&export("PRAGMA journal_mode = WAL")), report);
    assert_eq!(explain(&export("PRAGMA page_size = 65536; VACUUM")), report);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("100% a?b#c.sqlite");
    std::fs::write(&path, export("")).unwrap();
    assert_eq!(serde_json::to_value(Report::new(&Trace::open(&path).unwrap())).unwrap(), report);
}

#[test]
fn tables_and_columns_may_be_missing() {
    let old = "DROP TABLE NVTX_EVENTS; DROP TABLE TARGET_INFO_GPU; DROP TABLE TARGET_INFO_CUDA_DEVICE;
               ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN graphNodeId;
               ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN globalPid;
               ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN demangledName;";
    let report = explain(&export(old));
    assert_eq!((causes(&report), &report["device"]), (vec!["launch-bound"], &Value::Null));
    assert_eq!(report["kernel_totals"][0]["name"], "relax");
    assert_says(&explain(&export("DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL"))["notes"], "200 CUDA calls");
    let without_cuda = "DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL; DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME";
    assert_says(&explain(&export(without_cuda))["notes"], "--trace=cuda");
    let timeless = "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = 'soon' WHERE correlationId < 3";
    assert_says(&explain(&export(timeless))["notes"], "3 events had no usable time");
}

#[test]
fn a_graph_that_was_timed_as_a_whole_keeps_the_gpu_busy() {
    let graphs = "UPDATE StringIds SET value = 'cudaGraphLaunch_v10000' WHERE id = 3;
        CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS
            SELECT start, start + 9900 AS end, globalPid, deviceId, streamId, correlationId, 2 AS graphId
            FROM CUPTI_ACTIVITY_KIND_KERNEL;
        DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL";
    let report = explain(&export(graphs));
    assert_eq!((causes(&report), &report["kernel_totals"][0]["name"]), (vec![], &json!("CUDA graph 2")));
    assert_says(&report["notes"], "--cuda-graph-trace=node");
}

#[test]
fn a_damaged_export_is_refused_and_never_panics() {
    let whole = export("");
    let zipped = gzipped(&whole);
    for cut in
        [&whole[..whole.len() / 2], &whole[..40], &whole[..whole.len() - 10], &zipped[..zipped.len() / 2]]
    {
        let error = Trace::read(cut).unwrap_err().to_string();
        assert!(error.contains("damaged or cut short"), "{error}");
    }
    assert!(matches!(Trace::read(&export("DROP TABLE StringIds")[..]), Err(ReadError::NotATrace(_))));
    let packed_report = Trace::read(&gzipped(b"NVIDIA Tegra Profiler Report")[..]).unwrap_err().to_string();
    assert!(packed_report.contains("gunzip"), "{packed_report}");
    let mut refused = 0;
    for at in (16..whole.len()).step_by(331) {
        let mut damaged = whole.clone();
        damaged[at..].iter_mut().take(9).for_each(|byte| *byte ^= 0xa5);
        refused += usize::from(Trace::read(&damaged[..]).map(|trace| Report::new(&trace).html()).is_err());
    }
    assert!(refused > 0);
}
