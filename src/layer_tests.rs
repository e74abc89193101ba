//! Checks the import rule: a module uses only its ancestors, its descendants, and modules declared before it.

use std::path::{Path, PathBuf};

const SOURCE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

fn read_module(module: &[String]) -> String {
    let path = Path::new(SOURCE_DIRECTORY).join(PathBuf::from_iter(module));
    let candidates = [path.join("lib.rs"), path.join("mod.rs"), path.with_extension("rs")];
    let text =
        candidates.iter().find_map(|path| std::fs::read_to_string(path).ok()).expect("a module's file");
    // Unit tests and loom's hooks may use any layer.
    let code = text
        .split("#[cfg(test)]\nmod tests")
        .next()
        .unwrap()
        .lines()
        .map(|line| line.split("//").next().unwrap());
    code.filter(|line| !line.contains("loom_tests")).collect::<Vec<_>>().join("\n")
}

fn list_children(module: &[String]) -> Vec<String> {
    let parse = |line: &str| {
        Some(line.trim_start_matches("pub ").strip_prefix("mod ")?.trim().strip_suffix(';')?.to_owned())
    };
    read_module(module).lines().filter_map(parse).collect()
}

/// Returns the absolute form of every path in `code` that starts with `crate` or `super`.
fn list_paths(module: &[String], code: &str) -> Vec<Vec<String>> {
    let mut paths = Vec::new();
    for (index, _) in code.match_indices("crate::").chain(code.match_indices("super::")) {
        let text = &code[index..];
        let prefix_len = text.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap_or(text.len());
        let group = text[prefix_len..].strip_prefix('{').map_or("", |rest| rest.split('}').next().unwrap());
        for item in group.split(',').filter(|_| !code[..index].ends_with("::")) {
            let mut path = module.to_vec();
            for segment in text[..prefix_len].split("::").chain(item.trim().split("::")) {
                match segment {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "" => {}
                    name => path.push(name.to_owned()),
                }
            }
            paths.push(path);
        }
    }
    paths
}

fn find_violations(module: &[String], code: &str) -> Vec<String> {
    let is_later = |path: &Vec<String>| {
        let Some(depth) = module.iter().zip(path).position(|(own, other)| own != other) else { return false };
        let siblings = list_children(&module[..depth]);
        let get_index = |name| siblings.iter().position(|sibling| sibling == name);
        get_index(&path[depth]) > get_index(&module[depth])
    };
    let paths = list_paths(module, code).into_iter().filter(is_later);
    paths.map(|path| format!("{} imports {}", module.join("::"), path.join("::"))).collect()
}

#[test]
fn modules_import_only_earlier_modules() {
    let (mut pending, mut violations) = (vec![Vec::new()], Vec::new());
    while let Some(module) = pending.pop() {
        violations.extend(find_violations(&module, &read_module(&module)));
        let children = list_children(&module).into_iter().filter(|name| !name.ends_with("tests"));
        pending.extend(children.map(|name| [&module[..], &[name]].concat()));
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn an_import_of_the_tools_by_the_allocator_is_a_violation() {
    let module = ["allocator", "arena"].map(String::from);
    let code = "use crate::{sys, tools}; use super::slab::Slab; use super::walk::HeapItem;";
    let expected = ["allocator::arena imports tools", "allocator::arena imports allocator::walk::HeapItem"];
    assert_eq!(find_violations(&module, code), expected);
}
