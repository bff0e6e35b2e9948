//! File tests: text in, text out, and the same values before and after. `docs/extending.md` describes the format.

use std::fs;
use std::path::{Path, PathBuf};

use planish_ir::{Module, Rounding, text};
use planish_opt::{Driver, Options, PASSES, Stage};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::{assert_close, evaluate, pass, random_inputs};

const EXPECT: &str = "// expect:\n";

pub struct FileTest {
    pub path: PathBuf,
    text: String,
    pub module: Module,
    pub rounding: Rounding,
}

impl FileTest {
    /// The `.pir` files in a folder of this crate.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "pir"));
        paths.sort();
        assert!(!paths.is_empty());
        paths.into_iter().map(Self::read).collect()
    }

    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let module = text::parse(&text, None).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let rounding = if text.contains("// rounding: tflm\n") { Rounding::Tflm } else { Rounding::Fast };
        Self { path, text, module, rounding }
    }

    /// What follows `// NAME: ` on each line that starts so.
    pub fn directives(&self, name: &str) -> impl Iterator<Item = &str> {
        let start = format!("// {name}: ");
        self.text.lines().filter_map(move |line| line.strip_prefix(&start))
    }
}

fn check(file: &FileTest) {
    let (path, before, rounding) = (&file.path, file.module.clone(), file.rounding);
    let (source, expected) = file.text.split_once(EXPECT).expect("a file test needs `// expect:`");
    let passes = file.directives("pass").flat_map(|name| match name {
        "all" => PASSES.iter().filter(|pass| pass.stage == Stage::Optimize).collect(),
        name => vec![pass(name)],
    });
    let options = Options { rounding, saves_memory: source.contains("// saves: memory\n"), ..Options::default() };
    let after = Driver::default().run(passes, &before, &options).unwrap();

    let printed = text::print(&after);
    assert_eq!(text::print(&text::parse(&printed, None).unwrap()), printed, "{}", path.display());
    let actual: String =
        printed.lines().skip_while(|line| !line.starts_with("func")).map(|line| format!("// {line}\n")).collect();
    if std::env::var_os("PLANISH_BLESS").is_some() {
        fs::write(path, [source, EXPECT, &actual].concat()).unwrap();
    } else {
        assert!(actual == expected, "{} now gives this; PLANISH_BLESS=1 accepts it:\n{actual}", path.display());
    }

    let rng = &mut SmallRng::seed_from_u64(1);
    for (before, after) in before.functions.into_iter().zip(after.functions) {
        let place = format!("{} @{}", path.display(), before.name());
        let (before, after) = (Module::from(before), Module::from(after));
        for _ in 0..20 {
            let inputs = random_inputs(before.main(), rng);
            let (expected, found) = (evaluate(&before, rounding, &inputs), evaluate(&after, rounding, &inputs));
            if source.contains("// floats: close\n") {
                assert_close(&expected, &found, &place);
            } else {
                assert_eq!(expected, found, "{place}");
            }
        }
    }
}

#[test]
fn passes_give_the_expected_text_and_keep_values() {
    FileTest::all_in(Path::new("tests/opt/files")).iter().for_each(check);
}
