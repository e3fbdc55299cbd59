//! From PTX symbols back to what the source calls them.

use cpp_demangle::{DemangleOptions, Symbol};

use crate::text::is_word;

/// A symbol's name in its source, without return type or parameters: `ns::scale<float, 4>`.
///
/// It works for the kernels and variables of any PTX or cubin. A symbol that is not mangled is its own name.
pub fn source_name(symbol: &str) -> String {
    demangle(symbol, &DemangleOptions::new().no_params().no_return_type()).unwrap_or_else(|| symbol.into())
}

/// The parameter list of a mangled function, with its brackets.
pub(crate) fn parameter_list(symbol: &str) -> Option<String> {
    let whole = demangle(symbol, &DemangleOptions::new().no_return_type())?;
    whole.strip_prefix(&source_name(symbol)).filter(|list| list.starts_with('(')).map(str::to_owned)
}

fn demangle(symbol: &str, options: &DemangleOptions) -> Option<String> {
    // Without this test a kernel called `f` would be read as the type `float`.
    let mangled = symbol.starts_with("_Z").then_some(symbol)?;
    let mut name = Symbol::new(mangled).ok()?.demangle_with_options(options).ok()?;
    // The compiler wraps things of internal linkage in namespaces of its own.
    while let Some(start) = name.find("_INTERNAL_").filter(|&at| !name[..at].ends_with(is_word)) {
        let Some(length) = name[start..].find("::") else { break };
        name.replace_range(start..start + length + 2, "");
    }
    // `(unsigned int)3` is written `3`.
    for integer in ["unsigned int", "unsigned long", "unsigned long long", "long", "long long", "short"] {
        name = name.replace(&format!("<({integer})"), "<").replace(&format!(", ({integer})"), ", ");
    }
    Some(name.replace("(anonymous namespace)::", "").replace("> >", ">>").replace("> >", ">>"))
}

/// The last identifier of a name, before any template arguments: `scale` for `ns::scale<float, 4>`.
pub(crate) fn base_name(name: &str) -> &str {
    let path = name.split(['<', '(']).next().unwrap_or(name);
    path.rsplit("::").next().unwrap_or(path).trim()
}

/// Every spelling by which the kernel `symbol` can be looked up, given the requested instances that became it.
pub(crate) fn spellings<'a>(symbol: &'a str, instances: impl Iterator<Item = &'a str>) -> Vec<String> {
    let full = source_name(symbol);
    let path = full.split('<').next().unwrap_or(&full);
    let unqualified = &full[path.rfind("::").map_or(0, |at| at + 2)..];
    let mut all = vec![full.clone()];
    all.extend(instances.map(str::to_owned));
    all.push(unqualified.into());
    all.extend(parameter_list(symbol).map(|list| format!("{full}{list}")));
    all.push(symbol.into());
    let mut distinct = Vec::new();
    for name in all {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}

/// The kernels that a compiler's PTX defines.
pub(crate) fn entries(ptx: &str) -> Vec<&str> {
    ptx.lines()
        .filter_map(|line| {
            let line = line.trim_start_matches(".visible ").trim_start_matches(".weak ");
            line.strip_prefix(".entry ")?.split(['(', ' ']).next()
        })
        .fold(Vec::new(), |mut symbols, symbol| {
            // A kernel whose address is taken is declared before it is defined.
            if !symbols.contains(&symbol) {
                symbols.push(symbol);
            }
            symbols
        })
}
