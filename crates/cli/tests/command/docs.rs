use std::{fs, path::Path};

use crate::shell::Shell;

/// Runs the `$` lines of a page's `console` blocks in order, and compares what each prints.
fn examples_hold(page: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let shell = Shell::new();
    std::os::unix::fs::symlink(root.join("examples"), shell.path("examples")).unwrap();
    let text = fs::read_to_string(root.join(page)).unwrap();
    let blocks = text.split("```console").skip(1).map(|rest| rest.split_once("\n```").unwrap().0);
    let examples: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
        assert_eq!(shell.ok(&format!("exec 2>&1; {command}")).trim_end(), shown, "{command}");
    }
}

#[test]
fn the_example_of_the_readme_prints_what_it_shows() {
    examples_hold("README.md");
}

#[test]
fn the_examples_of_the_command_page_print_what_it_shows() {
    examples_hold("docs/cli.md");
}

#[test]
fn the_examples_of_the_formats_page_print_what_it_shows() {
    examples_hold("docs/formats.md");
}

#[test]
fn the_example_of_the_windows_page_prints_what_it_shows() {
    examples_hold("docs/windows.md");
}
