//! Asks the compiler for the parameter types that PTX has lost, by compiling the source again with `probe.cuh`.

use std::collections::HashMap;

use graphlaunch_ir::ScalarType;

use crate::Type;
use crate::names::{parameter_list, source_name};
use crate::text::labelled;
use crate::toolchain::{Built, Failure, Goal, Toolchain};

/// The most direct members that a struct may have and still be reflected.
const MAX_MEMBERS: usize = 96;

/// C++ expressions that may give the address of the kernel `symbol`, in the order to try them.
///
/// `namespaces` are where the source declares that name: an `extern "C"` symbol does not say.
pub(crate) fn addresses(symbol: &str, instances: &[&str], namespaces: &[String]) -> Vec<String> {
    let name = source_name(symbol);
    let mut addresses: Vec<_> = instances.iter().map(|instance| format!("&{instance}")).collect();
    match parameter_list(symbol) {
        // The cast picks among overloads, host functions included.
        Some(list) => {
            addresses.extend([format!("static_cast<void (*){list}>(&::{name})"), format!("&::{name}")])
        }
        None => {
            addresses.extend(namespaces.iter().map(|path| format!("&{path}::{name}")));
            addresses.push(format!("&::{name}"));
        }
    }
    addresses
}

/// The parameters of each kernel, given its [`addresses`].
pub(crate) fn probe(toolchain: &dyn Toolchain, kernels: &[Vec<String>]) -> Vec<Option<Vec<Type>>> {
    let mut signatures = vec![None; kernels.len()];
    let mut structs = Vec::new();
    let question = |id, address: &str| {
        format!(
            "using graphlaunch_answer_{id} = gl_::answer_<{id}, gl_::parameters_<decltype({address})>>::type_;"
        )
    };
    for (id, answer) in ask(toolchain, Goal::Symbols, "", kernels, question) {
        let Some(leaves) = parse(&answer.text) else { continue };
        for (index, _) in leaves.iter().enumerate().filter(|(_, leaf)| leaf.aggregate) {
            structs.push((
                id,
                index,
                vec![format!("gl_::nth_<{index}, decltype({})>::type_", answer.subject)],
            ));
        }
        signatures[id] = Some(leaves.into_iter().map(|leaf| leaf.ty).collect::<Vec<_>>());
    }

    let types: Vec<_> = structs.iter().map(|(_, _, ty)| ty.clone()).collect();
    let question = |id, ty: &str| {
        format!(
            "using graphlaunch_answer_{id} = gl_::answer_<{id}, gl_::fields_<{ty}>>::type_; \
             __device__ {ty} graphlaunch_value_{id}{{}}; \
             __device__ auto graphlaunch_table_{id} = gl_::visit_<gl_::table_<{ty}>>(graphlaunch_value_{id});"
        )
    };
    for (id, answer) in ask(toolchain, Goal::Data, &member_visitors(), &types, question) {
        let (kernel, index, _) = structs[id];
        if let Some(Type::Struct { fields, .. }) =
            signatures[kernel].as_mut().map(|params| &mut params[index])
        {
            *fields = flatten(&answer);
        }
    }
    signatures
}

struct Answer {
    /// The spelling of the subject that compiled.
    subject: String,
    text: String,
    /// The line of PTX that holds its table of addresses.
    table: Option<String>,
}

/// Asks one question about each subject, all in one compilation if they all compile.
///
/// A subject has several spellings. One that the compiler refuses is replaced by the next; when none is left, there
/// is no answer.
fn ask(
    toolchain: &dyn Toolchain,
    goal: Goal,
    macros: &str,
    subjects: &[Vec<String>],
    question: impl Fn(usize, &str) -> String,
) -> HashMap<usize, Answer> {
    let prelude = labelled("<probe>", &format!("{macros}{}", include_str!("probe.cuh")));
    let place = |id: usize| format!("<question {id}>");
    let mut answers = HashMap::new();
    let mut batches = vec![subjects.iter().map(Vec::as_slice).enumerate().collect::<Vec<_>>()];
    while let Some(mut batch) = batches.pop() {
        batch.retain(|(_, spellings)| !spellings.is_empty());
        if batch.is_empty() {
            continue;
        }
        let questions =
            batch.iter().map(|&(id, spellings)| labelled(&place(id), &question(id, &spellings[0])));
        let appendix =
            prelude.clone() + &questions.collect::<String>().replace("gl_::", "::graphlaunch_probe::");
        let carriers: Vec<_> = batch
            .iter()
            .map(|(id, _)| format!("graphlaunch_probe::carrier_<graphlaunch_answer_{id}>"))
            .collect();
        match toolchain.build(&appendix, &carriers, goal) {
            Ok(Built { ptx, symbols, .. }) => {
                for (&(id, spellings), symbol) in batch.iter().zip(&symbols) {
                    let table = ptx.lines().find(|line| line.contains(&format!(" graphlaunch_table_{id}[")));
                    let (subject, table) = (spellings[0].clone(), table.map(str::to_owned));
                    answers.extend(unpack(symbol, id).map(|text| (id, Answer { subject, text, table })));
                }
            }
            Err(Failure::Refused(log)) => {
                let alone = batch.len() == 1;
                let blamed = |id| alone || log.contains(&format!("{}(1): error", place(id)));
                if batch.iter().any(|&(id, _)| blamed(id)) {
                    batch.iter_mut().filter(|(id, _)| blamed(*id)).for_each(|(_, rest)| *rest = &rest[1..]);
                } else {
                    batches.push(batch.split_off(batch.len() / 2));
                }
                batches.push(batch);
            }
            Err(Failure::Broken(_)) => break,
        }
    }
    answers
}

/// The overloads of `members_`: C++17 cannot bind a pack of members.
fn member_visitors() -> String {
    let overloads = (1..=MAX_MEMBERS).map(|count| {
        let braces = vec!["{}"; count].join(",");
        let names = (0..count).map(|index| format!("m{index}_")).collect::<Vec<_>>().join(",");
        format!(
            "template <class T_, class V_, class = decltype(T_{{{braces}}})> __host__ __device__ constexpr \
             void members_(rank_<{count}>, T_& t_, V_& v_) {{ auto& [{names}] = t_; v_.all_({names}); }} "
        )
    });
    let overloads: String = overloads.collect();
    format!("#define GRAPHLAUNCH_MAX_MEMBERS {MAX_MEMBERS}\n#define GRAPHLAUNCH_MEMBERS {overloads}\n")
}

/// The text in a carrier's symbol, whose template arguments are mangled as `Ly123E`.
fn unpack(symbol: &str, id: usize) -> Option<String> {
    let mut words = symbol.split("Ly").skip(1).map(|word| word.split('E').next()?.parse::<u64>().ok());
    if words.next()?? != id as u64 {
        return None;
    }
    let bytes: Vec<u8> = words.collect::<Option<Vec<_>>>()?.into_iter().flat_map(u64::to_le_bytes).collect();
    Some(String::from_utf8_lossy(&bytes).trim_end_matches('\0').into())
}

struct Leaf {
    ty: Type,
    size: usize,
    count: usize,
    aggregate: bool,
}

fn parse(text: &str) -> Option<Vec<Leaf>> {
    let mut lines = text.lines().map(Line::parse);
    let mut leaves = Vec::new();
    while let Some(line) = lines.next() {
        let line = line?;
        let spelling = line.spelling.to_owned();
        let ty = match (line.kind, line.scalar()) {
            (_, Some(scalar)) => Type::Scalar(scalar),
            ("b", _) => Type::Bool,
            ("p", _) => Type::Pointer { pointee: lines.next()??.element(), spelling },
            _ => Type::Struct { spelling, size: line.size, fields: None },
        };
        let aggregate = line.kind == "a" && matches!(ty, Type::Struct { .. });
        leaves.push(Leaf { ty, size: line.size, count: line.count, aggregate });
    }
    Some(leaves)
}

/// A struct's leaves at their offsets, from a table such as `{generic(value), generic(value)+8, 0, 2}`.
fn flatten(answer: &Answer) -> Option<Vec<(usize, Type)>> {
    let leaves = parse(&answer.text)?;
    let addresses =
        answer.table.as_ref()?.split(['{', ',', '}']).filter(|item| item.contains("graphlaunch_value_"));
    let offsets =
        addresses.map(|address| address.split_once('+').map_or(Some(0), |(_, n)| n.trim().parse().ok()));
    let offsets = offsets.collect::<Option<Vec<usize>>>().filter(|offsets| offsets.len() == leaves.len())?;
    let mut fields = Vec::new();
    for (leaf, offset) in leaves.iter().zip(offsets) {
        if matches!(leaf.ty, Type::Struct { .. }) {
            return None;
        }
        fields.extend((0..leaf.count).map(|index| (offset + index * leaf.size, leaf.ty.clone())));
    }
    Some(fields)
}

/// A line in the format that `probe.cuh` describes.
struct Line<'a> {
    kind: &'a str,
    size: usize,
    count: usize,
    spelling: &'a str,
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (numbers, spelling) = line.split_once('=')?;
        let [kind, size, count] = numbers.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let spelling = spelling.strip_suffix(']')?.trim();
        Some(Self { kind, size: size.parse().ok()?, count: count.parse().ok()?, spelling })
    }

    fn scalar(&self) -> Option<ScalarType> {
        match self.spelling {
            "__half" => Some(ScalarType::F16),
            "__nv_bfloat16" => Some(ScalarType::Bf16),
            _ => ScalarType::from_name(&format!("{}{}", self.kind, self.size * 8)),
        }
    }

    /// The type of buffer that a pointer to this takes.
    fn element(&self) -> Option<ScalarType> {
        use ScalarType::*;
        // CUDA 13 has `double4_16a` and the like.
        let vector = self
            .spelling
            .trim_end_matches("_16a")
            .trim_end_matches("_32a")
            .strip_suffix(['1', '2', '3', '4']);
        match vector {
            // `char*` is how C says "any bytes".
            _ if self.spelling == "char" => None,
            Some("__half") => Some(F16),
            Some("__nv_bfloat16") => Some(Bf16),
            Some("float") => Some(F32),
            Some("double") => Some(F64),
            Some("char") => Some(I8),
            Some("uchar") => Some(U8),
            Some("short") => Some(I16),
            Some("ushort") => Some(U16),
            Some("int") => Some(I32),
            Some("uint") => Some(U32),
            Some("long" | "longlong") => Some(I64),
            Some("ulong" | "ulonglong") => Some(U64),
            _ => self.scalar(),
        }
    }
}
