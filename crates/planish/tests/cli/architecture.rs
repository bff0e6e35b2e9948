//! The table of crates in `docs/architecture.md`, against their manifests.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The crates that each crate uses, without the prefix `planish-`.
type Edges = BTreeMap<String, BTreeSet<String>>;

fn documented(page: &str) -> Edges {
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let uses = cells[3].split_terminator(", ").map(str::to_owned);
        (cells[1].trim_matches('`').to_owned(), uses.collect())
    };
    page.lines().filter(|line| line.starts_with("| `planish")).map(row).collect()
}

fn declared(crates: &Path) -> Edges {
    let row = |folder: fs::DirEntry| {
        let manifest: toml::Table = fs::read_to_string(folder.path().join("Cargo.toml")).unwrap().parse().unwrap();
        let ours = manifest["dependencies"].as_table().unwrap().keys().filter(|name| name.starts_with("planish"));
        let uses = ours.map(|name| name.trim_start_matches("planish-").to_owned());
        (manifest["package"]["name"].as_str().unwrap().to_owned(), uses.collect())
    };
    fs::read_dir(crates).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir()).map(row).collect()
}

#[test]
fn the_table_has_every_crate_and_every_edge() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let documented = documented(&fs::read_to_string(root.join("docs/architecture.md")).unwrap());
    let declared = declared(&root.join("crates"));
    for name in declared.keys().chain(documented.keys()) {
        assert_eq!(documented.get(name), declared.get(name), "the row of {name} in docs/architecture.md");
    }
}
