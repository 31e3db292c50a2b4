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
    // One name, or a flat group of them. Any other group names no module, and so fails.
    let path = Regex::new(r"\bcrate::(?:\{([\w,\s]*)\}|(\w*))").unwrap();
    for (position, (module, files)) in modules.iter().enumerate() {
        for file in files {
            let text = fs::read_to_string(file).unwrap();
            let names = path.captures_iter(&text).flat_map(|it| it.extract::<1>().1[0].split(','));
            for name in names.map(str::trim) {
                let is_earlier = modules[..=position].iter().any(|(known, _)| known == name);
                assert!(is_earlier, "{}: {module} may not use crate::{name}", file.display());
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
