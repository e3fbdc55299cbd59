//! Reads the SQLite exports of Nsight Systems.
//!
//! An export has only the tables that it has rows for, and columns come and go between versions. So a missing table is
//! empty, and a missing column is null.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::{HashMap, HashMapExt, HashSet};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use super::ReadError;
use super::builder::Builder;
use crate::span::Span;
use crate::trace::{Device, Kind, Profiler, Route, Shape, StreamKind, Trace, Work};

type Result<T> = std::result::Result<T, ReadError>;

/// The columns that every table of the GPU's work starts with.
const WORK: &str = "start end globalPid deviceId streamId correlationId graphNodeId graphId";

impl From<rusqlite::Error> for ReadError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

pub fn read_file(path: &Path) -> Result<Trace> {
    // Without locks or a journal, its folder may be read-only.
    read(&connect(path, "immutable=1")?, path.metadata()?.len())
}

/// SQLite reads only files, so this one is unpacked into a temporary one.
pub fn read_copy(mut input: impl Read) -> Result<Trace> {
    let no_room = |error: io::Error| io::Error::other(format!("{error} (it is unpacked under TMPDIR)"));
    let copy = tempfile::NamedTempFile::new().map_err(no_room)?;
    let connection = connect(copy.path(), "nolock=1")?;
    // Without a name, the file goes with the process however that ends.
    let mut copy = copy.into_file();
    let bytes = io::copy(&mut input, &mut copy).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput => {
            ReadError::Database(format!("gzip: {error}"))
        }
        _ => no_room(error).into(),
    })?;
    // These two bytes could ask for a write-ahead log, which would need the name.
    copy.write_all_at(&[1, 1], 18)?;
    read(&connection, bytes)
}

fn connect(path: &Path, option: &str) -> Result<Connection> {
    let escaped: String =
        std::path::absolute(path)?.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags =
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(format!("file:{escaped}?{option}"), flags)?)
}

/// One row, whose columns are in the order in which they were asked for.
struct Row<'a>(&'a rusqlite::Row<'a>);

impl Row<'_> {
    fn number(&self, column: usize) -> Option<i64> {
        match self.0.get_ref(column).ok()? {
            ValueRef::Integer(number) => Some(number),
            ValueRef::Real(number) => Some(number as i64),
            _ => None,
        }
    }

    fn whole(&self, column: usize) -> u32 {
        self.number(column).unwrap_or(0) as u32
    }

    fn text(&self, column: usize) -> Option<&[u8]> {
        self.0.get_ref(column).ok()?.as_bytes().ok()
    }

    fn product(&self, first: usize) -> u64 {
        (first..first + 3).map(|column| u64::from(self.whole(column))).fold(1, u64::saturating_mul)
    }

    /// The process and the thread in a `globalTid` or a `globalPid`.
    fn thread(&self, column: usize) -> (u32, u32) {
        let id = self.number(column).unwrap_or(0);
        ((id >> 24) as u32 & 0xff_ffff, id as u32 & 0xff_ffff)
    }

    /// From the first two columns, which are nanoseconds.
    fn span(&self, builder: &mut Builder) -> Option<Span> {
        let start = self.number(0);
        let length = start.zip(self.number(1)).and_then(|(start, end)| end.checked_sub(start));
        let microseconds = |time: Option<i64>| time.map(|time| time as f64 / 1e3);
        builder.span(microseconds(start), microseconds(length))
    }
}

/// Visits each row of `table`, with `columns` separated by spaces. Gives whether the table exists.
fn each_row(
    database: &Connection,
    table: &str,
    columns: &str,
    mut visit: impl FnMut(&Row<'_>),
) -> Result<bool> {
    let mut listing = database.prepare(
        "SELECT own.name FROM sqlite_master AS tables, pragma_table_info(?1) AS own WHERE tables.name = ?1 AND tables.type = 'table'",
    )?;
    let present: HashSet<String> =
        listing.query_map([table], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    if present.is_empty() {
        return Ok(false);
    }
    let column = |name: &str| if present.contains(name) { format!("\"{name}\"") } else { "NULL".into() };
    let columns: Vec<_> = columns.split_whitespace().map(column).collect();
    let mut query = database.prepare(&format!("SELECT {} FROM {table}", columns.join(", ")))?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        visit(&Row(row));
    }
    Ok(true)
}

/// The texts that other tables refer to by number.
struct Strings(HashMap<i64, Vec<u8>>);

impl Strings {
    fn get(&self, row: &Row<'_>, column: usize) -> Option<&[u8]> {
        self.0.get(&row.number(column)?).map(Vec::as_slice)
    }
}

fn read(database: &Connection, bytes: u64) -> Result<Trace> {
    // SQLite would take the missing end of a last page for zeros.
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    if database.query_row(size, [], |row| row.get::<_, i64>(0))? as u64 > bytes {
        return Err(ReadError::Database("its last page is not whole".into()));
    }
    let mut strings = Strings(HashMap::new());
    let is_export = each_row(database, "StringIds", "id value", |row| {
        strings.0.extend(row.number(0).zip(row.text(1).map(Vec::from)));
    })?;
    if !is_export {
        return Err(ReadError::NotATrace("it is an SQLite file without the tables of Nsight Systems"));
    }
    let mut builder = Builder::default();
    read_work(database, &strings, &mut builder)?;
    read_host(database, &strings, &mut builder)?;
    let mut trace = builder.trace;
    read_machine(database, &strings, &mut trace)?;
    find_lone_process(&mut trace);
    trace.profiler = Profiler::Nsight;
    trace.link();
    Ok(trace)
}

/// Work without a `globalPid` belongs to the process that made the calls, if only one did.
fn find_lone_process(trace: &mut Trace) {
    let Some(process) = trace.calls.first().map(|call| call.process) else { return };
    if trace.calls.iter().all(|call| call.process == process) {
        trace.works.iter_mut().filter(|work| work.process == 0).for_each(|work| work.process = process);
    }
}

/// Takes a row that starts with the columns of [`WORK`].
fn add_work(builder: &mut Builder, row: &Row<'_>, name: u32, kind: Kind) {
    let Some(span) = row.span(builder) else { return };
    let graph = row.whole(7);
    builder.trace.works.push(Work {
        span,
        name,
        process: row.thread(2).0,
        device: row.whole(3),
        stream: row.whole(4),
        correlation: row.number(5).map(|id| id as u64),
        call: None,
        in_graph: graph != 0 || row.number(6).is_some_and(|node| node != 0),
        graph,
        kind,
    });
}

fn read_work(database: &Connection, strings: &Strings, builder: &mut Builder) -> Result<()> {
    let columns = format!(
        "{WORK} demangledName shortName gridX gridY gridZ blockX blockY blockZ registersPerThread staticSharedMemory \
         dynamicSharedMemory"
    );
    // Looking a long name up by its text would take longer than reading the row.
    let mut names = HashMap::new();
    each_row(database, "CUPTI_ACTIVITY_KIND_KERNEL", &columns, |row| {
        let name = *names.entry((row.number(8), row.number(9))).or_insert_with(|| {
            let name =
                String::from_utf8_lossy(strings.get(row, 8).or(strings.get(row, 9)).unwrap_or(b"unnamed"));
            builder.function(name.replace("(int)", "").as_bytes()).0
        });
        let (blocks, threads) = (row.product(10), row.product(13) as u32);
        let shape = Shape {
            blocks,
            threads,
            registers: row.whole(16),
            shared: row.whole(17).saturating_add(row.whole(18)),
        };
        add_work(builder, row, name, Kind::Kernel(shape));
    })?;

    each_row(
        database,
        "CUPTI_ACTIVITY_KIND_MEMCPY",
        &format!("{WORK} bytes copyKind srcKind dstKind"),
        |row| {
            let (route, direction) = match row.whole(9) {
                1 | 3 => (Route::Upload, "HtoD"),
                2 | 4 => (Route::Download, "DtoH"),
                9 => (Route::Other, "HtoH"),
                10 => (Route::Other, "PtoP"),
                11..=13 => (Route::Other, "of managed memory"),
                _ => (Route::Other, "DtoD"),
            };
            let pageable = [10, 11].into_iter().any(|side| row.number(side) == Some(0));
            let name = format!("Memcpy {direction}{}", if pageable { " (Pageable)" } else { "" });
            let (name, bytes) =
                (builder.function(name.as_bytes()).0, row.number(8).unwrap_or(0).max(0) as u64);
            add_work(builder, row, name, Kind::Copy { route, pageable, bytes });
        },
    )?;

    let fill = builder.function(b"Memset").0;
    each_row(database, "CUPTI_ACTIVITY_KIND_MEMSET", WORK, |row| add_work(builder, row, fill, Kind::Fill))?;

    // By default Nsight times a graph as a whole.
    each_row(database, "CUPTI_ACTIVITY_KIND_GRAPH_TRACE", WORK, |row| {
        let name = builder.function(format!("CUDA graph {}", row.whole(7)).as_bytes()).0;
        add_work(builder, row, name, Kind::Kernel(Shape::default()));
        builder.trace.has_whole_graphs = true;
    })?;
    Ok(())
}

fn read_host(database: &Connection, strings: &Strings, builder: &mut Builder) -> Result<()> {
    each_row(database, "CUPTI_ACTIVITY_KIND_RUNTIME", "start end globalTid correlationId nameId", |row| {
        let Some(span) = row.span(builder) else { return };
        // What follows an underscore is a version, as in cudaLaunchKernel_v7000.
        let name = strings.get(row, 4).and_then(|name| name.split(|byte| *byte == b'_').next());
        builder.call(name.unwrap_or(b"unnamed"), span, row.thread(2), row.number(3).map(|id| id as u64));
    })?;
    each_row(database, "CUPTI_ACTIVITY_KIND_OVERHEAD", "start end globalTid nameId", |row| {
        if let Some((span, name)) = row.span(builder).zip(strings.get(row, 3)) {
            builder.overhead(name, span, row.thread(2).0);
        }
    })?;
    each_row(database, "NVTX_EVENTS", "start end globalTid text textId", |row| {
        // Marks, and the names of domains and categories, have no end.
        if let Some(name) = row.text(3).or(strings.get(row, 4)).filter(|_| row.number(1).is_some())
            && let Some(span) = row.span(builder)
        {
            builder.range(name, span, row.thread(2), false);
        }
    })?;
    Ok(())
}

fn read_machine(database: &Connection, strings: &Strings, trace: &mut Trace) -> Result<()> {
    let device = |row: &Row<'_>| Device {
        id: row.whole(0),
        name: String::from_utf8_lossy(row.text(1).unwrap_or_default()).into(),
        num_sms: row.whole(2),
        compute_major: row.whole(3) as u8,
        compute_minor: row.whole(4) as u8,
    };
    let mut gpus = Vec::new();
    each_row(database, "TARGET_INFO_GPU", "id name smCount computeMajor computeMinor", |row| {
        gpus.push(device(row))
    })?;
    // CUDA numbers only the GPUs that the process may see.
    each_row(database, "TARGET_INFO_CUDA_DEVICE", "gpuId cudaId", |row| {
        let gpu = gpus.iter().find(|gpu| gpu.id == row.whole(0));
        trace.devices.extend(gpu.map(|gpu| Device { id: row.whole(1), ..gpu.clone() }));
    })?;
    // Older exports have this table instead.
    let columns = "deviceId name numMultiprocessors computeMajor computeMinor";
    each_row(database, "TARGET_INFO_CUDA_GPU", columns, |row| trace.devices.push(device(row)))?;
    trace.devices.extend(gpus);

    each_row(database, "TARGET_INFO_CUDA_STREAM", "processId streamId flag", |row| {
        let kind = match row.whole(2) {
            1 => StreamKind::Blocking,
            3 => StreamKind::LegacyDefault,
            _ => return,
        };
        trace.streams.insert((row.whole(0), row.whole(1)), kind);
    })?;

    let callers: HashSet<_> = trace.calls.iter().map(|call| (call.process, call.thread)).collect();
    each_row(database, "ThreadNames", "globalTid nameId", |row| {
        let is_python =
            strings.get(row, 1).is_some_and(|name| name.starts_with(b"python") || name.starts_with(b"pt_"));
        trace.is_python |= is_python && callers.contains(&row.thread(0));
    })?;
    Ok(())
}
