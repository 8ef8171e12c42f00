//! Jupyter notebooks as people read them.

use serde::{Deserialize, de::IgnoredAny};

#[derive(Deserialize)]
struct Notebook {
    cells: Vec<Cell>,
}

#[derive(Deserialize)]
struct Cell {
    cell_type: String,
    source: Source,
    #[serde(default)]
    outputs: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Source {
    Whole(String),
    Lines(Vec<String>),
}

pub fn has_its_name(path: &[u8]) -> bool {
    path.ends_with(b".ipynb")
}

/// Each cell's source, with a count for its outputs. `None` if `content` is no notebook.
pub fn as_text(content: &[u8]) -> Option<Vec<u8>> {
    let notebook: Notebook =
        serde_json::from_slice(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content)).ok()?;
    let text = |Cell { cell_type, source, outputs }| {
        let source = match source {
            Source::Whole(source) => source,
            Source::Lines(lines) => lines.concat(),
        };
        let outputs = match outputs.len() {
            0 => String::new(),
            1 => "[1 output]\n".to_owned(),
            count => format!("[{count} outputs]\n"),
        };
        format!("[{cell_type} cell]\n{}\n{outputs}", source.trim_end_matches('\n'))
    };
    Some(String::from_iter(notebook.cells.into_iter().map(text)).into())
}
