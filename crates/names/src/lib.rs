//! Names in messages: kernel names that a person can read, help with misspelt ones, and text that is safe on a terminal.

mod suggest;

use cpp_demangle::Symbol;

pub use self::suggest::suggest;

const SHORT: usize = 60;

/// A name without mangling, return type, parameters or control characters.
pub fn readable(raw: &str) -> String {
    let demangled = raw.starts_with("_Z").then(|| Symbol::new(raw).ok()?.demangle().ok()).flatten();
    let name = demangled.as_deref().unwrap_or(raw).replace("(anonymous namespace)::", "");
    let name = without_parameters(name.strip_prefix("void ").unwrap_or(&name));
    name.replace("> >", ">>").replace("> >", ">>").replace(char::is_control, "\u{fffd}")
}

/// `text` without the characters that steer a terminal, which a file's name or content may bring into any message.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    for (at, character) in name.char_indices().rev() {
        depth += i32::from(character == ')') - i32::from(character == '(');
        if depth == 0 {
            // A space sets off a remark, as in `Memcpy HtoD (Pinned -> Device)`.
            let is_list = character == '(' && at > 0 && !name[..at].ends_with(' ');
            return if is_list { &name[..at] } else { name };
        }
    }
    name
}

/// A readable name that fits in a line of a report.
pub fn short(name: &str) -> String {
    cut_to(name, SHORT)
}

/// A readable name in about `most` characters. It loses its namespaces first, and then its end.
pub fn cut_to(name: &str, most: usize) -> String {
    if name.chars().count() <= most {
        return name.into();
    }
    let mut plain = String::new();
    for part in name.split("::") {
        // What stands before `::` goes, unless it is a function or an instance, which say more.
        plain.truncate(plain.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len());
        plain += if plain.ends_with([')', '>', '}']) { "::" } else { "" };
        plain += part;
    }
    match plain.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &plain[..end]),
        None => plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_what_does_not_tell_them_apart() {
        for (raw, expected) in [
            ("_Z5solveIdEvi", "solve<double>"),
            ("void (anonymous namespace)::k<a<b> >(void (*)(int), int)", "k<a<b>>"),
            ("Memcpy HtoD (Pinned -> Device)", "Memcpy HtoD (Pinned -> Device)"),
            ("f", "f"),
            ("_Zoo)", "_Zoo)"),
            ("clear\x1b[2J", "clear\u{fffd}[2J"),
        ] {
            assert_eq!(readable(raw), expected);
        }
    }

    #[test]
    fn long_names_are_shortened() {
        let name = "at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>";
        assert_eq!(short(name), "vectorized_elementwise_kernel<4, FillFunctor<float>>");
        assert_eq!(short(&"é".repeat(99)), "é".repeat(SHORT) + "…");
    }
}
