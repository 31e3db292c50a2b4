//! Holds the source to the layout in `docs/architecture.md`, whose order `src/lib.rs` repeats.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path)),
    }
}

/// The crate's modules in order, each with its files.
fn modules() -> Vec<(String, Vec<PathBuf>)> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let declaration = Regex::new(r"(?m)^(?:pub )?mod (\w+);").unwrap();
    let modules = declaration.captures_iter(&root).map(|found| {
        let paths = [source.join(&found[1]), source.join(&found[1]).with_extension("rs")];
        let files = paths.into_iter().filter(|path| path.exists()).flat_map(files_under);
        (found[1].to_owned(), files.collect())
    });
    modules.collect()
}

#[test]
fn a_module_imports_only_from_those_before_it() {
    let modules = modules();
    assert!(modules.len() > 1 && modules.iter().all(|(_, files)| !files.is_empty()));
    // A group such as `crate::{a, b}` names no module, and so fails too.
    let path = Regex::new(r"\bcrate::(\w*)").unwrap();
    for (position, (module, files)) in modules.iter().enumerate() {
        for file in files {
            for found in path.captures_iter(&fs::read_to_string(file).unwrap()) {
                let is_earlier = modules[..=position].iter().any(|(name, _)| *name == found[1]);
                assert!(is_earlier, "{}: {module} may not use {}", file.display(), &found[0]);
            }
        }
    }
}

#[test]
fn only_the_runtime_uses_glommio() {
    let others = modules().into_iter().filter(|(module, _)| module != "runtime");
    for file in others.flat_map(|(_, files)| files) {
        assert!(!fs::read_to_string(&file).unwrap().contains("glommio::"), "{}", file.display());
    }
}
