//! Recipes as files.

use planish_quant::Warning;

use super::layers::classifier;
use super::*;

const VERSION_1: &str = include_str!("recipe_v1.toml");

#[test]
fn a_file_of_version_1_is_read_obeyed_and_written_alike() {
    let recipe = Recipe::from_toml(VERSION_1).unwrap();
    assert_eq!((recipe.budget.min_sqnr, recipe.budget.min_agreement), (Some(25.0), Some(0.9)));
    assert_eq!(recipe.to_toml(), VERSION_1);
    let float = classifier();
    let samples = samples(&float, &[(-1.0, 1.0)]);
    let graph = quantize_by(&float, &samples, recipe);
    // A clamp goes with its layer, and the last rule that matches counts.
    assert_eq!(dtypes(&graph, "stem"), [DType::I8; 2]);
    let others = ["depthwise", "residual", "logits", "softmax"].map(|name| dtypes(&graph, name)[0]);
    assert_eq!(others, [DType::F32, DType::I16, DType::F32, DType::I16]);
    assert_near(&float, &graph, &samples, &[0.005]);
}

#[test]
fn a_wrong_file_gets_an_error_at_its_line() {
    let rule = |body: &str| format!("version = 1\n\n[[rule]]\n{body}");
    for (text, line, words) in [
        ("default = 'int8'".to_owned(), 1, "version = 1"),
        ("# new\nversion = 2\nunheard = 1".to_owned(), 2, "not 2"),
        ("version = 1\n[budget".to_owned(), 2, "`]`"),
        ("version = 1\n[budget]\nmin_agreement = 99".to_owned(), 2, "0.99"),
        (rule("ops = ['conv']\nprecision = 'int7'"), 5, "int16x8"),
        (rule("precision = 'float'\nnode = ['a']"), 5, "`nodes`"),
        (rule("ops = ['conv']"), 3, "precision"),
        (rule("precision = 'float'"), 3, "`nodes` or `ops`"),
        (rule("precision = 'float'\nnodes = [\n'a',\n'b[',\n]"), 7, "not a pattern"),
    ] {
        let error = Recipe::from_toml(&text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("line {line}: ")) && error.contains(words), "{text}\n{error}");
    }
}

#[test]
fn a_rule_that_matches_nothing_warns() {
    let float = classifier();
    let recipe = rules(
        "[[rule]]\nprecision = 'float'\nnodes = ['stem', 'head*']
         [[rule]]\nprecision = 'float'\nops = ['Conv2D']
         [[rule]]\nprecision = 'float'\nnodes = ['stem']\nops = ['softmax']",
    );
    let options = Options { recipe, ..Options::default() };
    let warnings = quantize_with(&float, &samples(&float, &[(-1.0, 1.0)]), &options).unwrap().warnings;
    let idle = |line, lack: &str| Warning::IdleRule { line, lack: lack.to_owned() };
    let expected =
        [idle(2, r#"a name like "head*""#), idle(5, r#"the op "Conv2D""#), idle(8, "both such a name and such an op")];
    assert_eq!(warnings, expected);
}

#[test]
fn a_recipe_that_leaves_everything_in_float_is_an_error() {
    let float = classifier();
    let options = Options { recipe: rules("[[rule]]\nprecision = 'float'\nnodes = ['*']"), ..Options::default() };
    let result = quantize_with(&float, &samples(&float, &[(-1.0, 1.0)]), &options);
    assert!(matches!(result, Err(Error::NothingToQuantize)));
}
