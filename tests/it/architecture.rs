//! The rules of `docs/architecture.md` that the compiler does not enforce.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, UseTree};

use crate::support::disk;

/// The names of a module and of those around it, from the crate's root down.
type Module = Vec<String>;

struct Source {
    module: Module,
    text: String,
    items: Vec<Item>,
}

fn repository() -> PathBuf {
    env!("CARGO_MANIFEST_DIR").into()
}

fn sources() -> Vec<Source> {
    let top = repository().join("src");
    let read = |path: &Path| {
        let names = path.strip_prefix(&top).unwrap().with_extension("");
        let module = names.iter().map(|name| name.to_str().unwrap().to_owned()).filter(|name| name != "mod").collect();
        let text = fs::read_to_string(path).unwrap();
        Source { module, items: syn::parse_file(&text).unwrap().items, text }
    };
    let files = disk::descendants(&top).into_iter().filter(|path| path.extension().is_some_and(|it| it == "rs"));
    files.map(|path| read(&path)).filter(|source| source.module.len() > 1 || source.module == ["model"]).collect()
}

/// The modules in the order of the documentation's table, highest first.
fn documented_modules() -> Vec<String> {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let table = page.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    table.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0.to_owned())).collect()
}

/// The module of that table which `path` lies in, such as `engine/loss`.
fn home_of(path: &[String]) -> String {
    path[..if path[0] == "model" { 1 } else { 2 }].join("/")
}

/// The full path of everything that `source` imports from this crate.
fn imports(source: &Source) -> Vec<Module> {
    fn follow(tree: &UseTree, mut path: Module, found: &mut Vec<Module>) {
        match tree {
            UseTree::Group(group) => return group.items.iter().for_each(|tree| follow(tree, path.clone(), found)),
            UseTree::Path(step) => {
                match step.ident.to_string().as_str() {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "self" => {}
                    name => path.push(name.to_owned()),
                }
                return follow(&step.tree, path, found);
            }
            UseTree::Name(leaf) => path.push(leaf.ident.to_string()),
            UseTree::Rename(leaf) => path.push(leaf.ident.to_string()),
            UseTree::Glob(_) => {}
        }
        found.push(path);
    }
    let mut found = Vec::new();
    for item in &source.items {
        if let Item::Use(import) = item
            && let UseTree::Path(first) = &import.tree
            && ["crate", "super", "self"].iter().any(|own| first.ident == own)
        {
            follow(&import.tree, source.module.clone(), &mut found);
        }
    }
    found
}

#[test]
fn imports_point_down_the_table_of_modules() {
    let modules = documented_modules();
    let height = |path: &Module| {
        modules.iter().position(|it| *it == home_of(path)).unwrap_or_else(|| panic!("{path:?} is not in the table"))
    };
    for source in sources() {
        for import in imports(&source) {
            assert!(height(&source.module) <= height(&import), "{:?} imports {import:?}", source.module);
        }
    }
}

/// A module and the files inside it are one, so only files that stand beside each other can form a circle.
#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = sources();
    let modules: BTreeSet<_> = sources.iter().map(|source| source.module.as_slice()).collect();
    let mut needs = BTreeMap::<Module, BTreeSet<Module>>::new();
    for source in &sources {
        for import in imports(source) {
            let shared = source.module.iter().zip(&import).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (source.module.get(..=shared), import.get(..=shared))
                && modules.contains(to)
            {
                needs.entry(from.to_vec()).or_default().insert(to.to_vec());
            }
        }
    }
    assert!(needs.len() > 50, "the imports were not understood");
    while let Some(free) = needs.keys().find(|from| needs[*from].iter().all(|to| !needs.contains_key(to))).cloned() {
        needs.remove(&free);
    }
    assert!(needs.is_empty(), "these are in a circle, or lead to one: {needs:?}");
}

#[test]
fn only_sys_calls_the_platform() {
    for source in sources().iter().filter(|source| home_of(&source.module) != "platform/sys") {
        let code = source.text.split("\n#[cfg(all(test").next().unwrap();
        for sign in ["os::unix", "os::fd", "libc::", "rustix::", "signal_hook", "sd_notify", "target_os", "\"/proc"] {
            assert!(!code.contains(sign), "{:?} has {sign}", source.module);
        }
    }
}

#[test]
fn a_type_has_its_methods_in_the_module_that_defines_it() {
    let sources = sources();
    let defines = |home: String, name: &syn::Ident| {
        sources.iter().filter(|source| home_of(&source.module) == home).flat_map(|source| &source.items).any(|item| {
            matches!(item, Item::Struct(it) if it.ident == *name) || matches!(item, Item::Enum(it) if it.ident == *name)
        })
    };
    for source in &sources {
        for item in &source.items {
            if let Item::Impl(block @ syn::ItemImpl { trait_: None, .. }) = item
                && let syn::Type::Path(own) = &*block.self_ty
            {
                let name = &own.path.segments.last().unwrap().ident;
                assert!(defines(home_of(&source.module), name), "{:?} adds methods to {name}", source.module);
            }
        }
    }
}

#[test]
fn nothing_above_history_asks_where_bytes_are() {
    let modules = documented_modules();
    let above = &modules[..modules.iter().position(|it| it == "engine/history").unwrap()];
    for source in sources().iter().filter(|source| above.contains(&home_of(&source.module))) {
        for sign in ["Version::Blob", "Version::Saved", "ContentLocation", "SavedVersion"] {
            assert!(!source.text.contains(sign), "{:?} has {sign}", source.module);
        }
    }
}

#[test]
fn a_front_end_reaches_the_engine_only_through_the_service() {
    for source in sources().iter().filter(|source| source.module[0] == "front") {
        for import in imports(source) {
            assert!(
                ["front", "service", "model", "platform"].contains(&import[0].as_str()),
                "{:?} imports {import:?}",
                source.module
            );
        }
    }
}
