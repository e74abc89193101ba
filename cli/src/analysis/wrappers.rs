//! Recognizes the libraries, namespaces and functions that allocate on a caller's behalf.

use std::path::Path;

const WRAPPER_MODULES: &[&str] = &["libc.so", "libstdc++.so", "libc++.so", "ld-linux"];
/// The `_Z` prefixes are `std::` in names that cannot be demangled.
const CXX_PREFIXES: &[&str] = &["std::", "__gnu_", "_ZSt", "_ZNSt", "_ZNKSt"];
const RUST_PREFIXES: &[&str] = &["alloc::", "core::", "hashbrown::", "jmalloc::", "__rust"];
const C_PREFIXES: &[&str] = &["PyMem_", "_PyMem_", "pymalloc_", "Perl_safesys", "sqlite3Malloc"];
/// A wrapper's name is one of these prefixes followed by one of `FUNCTION_NAMES`, ignoring its case.
const FUNCTION_PREFIXES: &[&str] = &["", "x", "z", "g_", "CRYPTO_", "PyObject_", "_PyObject_"];
const FUNCTION_NAMES: &[&str] =
    &["malloc", "malloc0", "zalloc", "calloc", "realloc", "strdup", "strndup", "memdup"];

pub fn is_wrapper_module(module: &Path) -> bool {
    let Some(name) = module.file_name().and_then(|name| name.to_str()) else { return false };
    WRAPPER_MODULES.iter().any(|prefix| name.starts_with(prefix))
}

/// Returns true for a source file of the C++ or Rust standard library.
pub fn is_standard_library_file(file: &str) -> bool {
    file.contains("/include/c++/") || file.starts_with("/rustc/")
}

/// Returns true if `name` has a namespace or parameters, as a linker symbol does. A name from debug
/// information may have neither.
pub fn is_qualified(name: &str) -> bool {
    name == "main" || strip_template_arguments(&name.replace("operator()", ""), '\0').contains([':', '('])
}

pub fn is_wrapper_function(name: &str) -> bool {
    if let Some(implementation) = name.strip_prefix('<') {
        // In Rust's `<Type as Trait>::method`, the code is in the crate of one of the two.
        let stripped = strip_template_arguments(implementation, '>');
        let words = stripped.split([' ', '&', '*', '[', ']', '(', ')', ',', ';']);
        return words.filter(|word| word.contains("::")).all(has_wrapper_prefix);
    }
    let is_call = |rest: &str| FUNCTION_NAMES.iter().any(|call| rest.eq_ignore_ascii_case(call));
    // A C++ template's name starts with its return type.
    let stripped = strip_template_arguments(strip_decltype(name).unwrap_or(name), '(');
    let path = stripped.split("operator").next().and_then(|prefix| prefix.rsplit(' ').next());
    name.starts_with("operator new")
        || FUNCTION_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix)).any(is_call)
        || path.is_some_and(has_wrapper_prefix)
}

fn has_wrapper_prefix(path: &str) -> bool {
    [CXX_PREFIXES, RUST_PREFIXES, C_PREFIXES].into_iter().flatten().any(|prefix| path.starts_with(prefix))
}

/// Returns the rest of `name` after a `decltype` return type.
fn strip_decltype(name: &str) -> Option<&str> {
    let mut depth = 0;
    let closes = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0
    };
    Some(name.strip_prefix("decltype ")?.split_once(closes)?.1)
}

/// Returns `name` without template arguments, up to the first `end` that is outside them.
fn strip_template_arguments(name: &str, end: char) -> String {
    let (mut depth, mut stripped) = (0usize, String::new());
    for character in name.replace("->", "").chars() {
        match character {
            _ if depth == 0 && character == end => break,
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ if depth == 0 => stripped.push(character),
            _ => {}
        }
    }
    stripped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_classified_by_namespace_and_not_by_their_types() {
        let own = [
            "std::shared_ptr<Foo> app::make<Foo>(int)",
            "std::vector<int, std::allocator<int> > (anonymous namespace)::list<int>()",
            "std::string operator+<int>(Foo<int>, std::string)",
            "app::names(std::vector<int>)",
            "<app::Tree as core::clone::Clone>::clone",
            "<&app::Tree as core::fmt::Display>::fmt",
            "<alloc::vec::Vec<T> as app::Encode>::encode",
            "<fn() -> T as app::Handler>::call",
            "xmalloc_table",
        ];
        let wrappers = [
            "app::Foo* std::__copy<app::Foo>(app::Foo*)",
            "app::Box<int, 1> std::get<app::Box<int, 1> >(std::tuple<int>&)",
            "decltype (::new ((void*)(0)) Foo()) std::construct_at<Foo>(Foo*)",
            "std::map<int, app::Foo>::operator[](int const&)",
            "std::basic_ostream<char>& std::operator<< <char>(std::basic_ostream<char>&, char)",
            "_ZSt11make_sharedI3FooJEESt10shared_ptrIT_EDpOT0_",
            "operator new[](unsigned long)",
            "<alloc::vec::Vec<app::Tree> as core::clone::Clone>::clone",
            "<T as alloc::string::ToString>::to_string",
            "<[u8]>::to_vec",
            "xstrdup",
            "_PyObject_Realloc",
        ];
        assert_eq!(own.iter().find(|name| is_wrapper_function(name)), None);
        assert_eq!(wrappers.iter().find(|name| !is_wrapper_function(name)), None);
    }
}
