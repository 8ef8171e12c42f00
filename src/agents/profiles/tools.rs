//! Reading a call's arguments.

use super::payload::Fields;
use crate::platform::base::text;

/// A call that declares more files is treated as one that declares none.
pub const MAX_TARGETS: usize = 2000;

/// A call's arguments.
pub enum Input<'a> {
    Fields(Fields<'a>),
    Text(&'a str),
}

impl Input<'_> {
    /// What to call a call that declares no files.
    pub fn summary(&self) -> Option<String> {
        let Self::Fields(fields) = self else { return None };
        let words = || {
            let words: Vec<_> = fields.items("command", 64)?.into_iter().filter_map(super::payload::text_of).collect();
            Some(words.iter().map(text::shell_word).collect::<Vec<_>>().join(" "))
        };
        fields.text(&["command", "cmd"]).or_else(words).or_else(|| fields.text(&["description", "agent_name"]))
    }

    /// Where a shell tool is told to run its command.
    pub fn folder(&self) -> Option<String> {
        let Self::Fields(fields) = self else { return None };
        fields.text(&["workdir", "dir_path", "directory", "cwd", "working_directory"])
    }
}

/// Whether a tool that declares its files writes them anew, as opposed to editing them.
pub fn replaces_whole_files(tool: &str) -> bool {
    matches!(tool, "Write" | "write" | "write_file" | "WriteFile" | "create" | "Create")
}

/// The files that a call says it will write.
pub fn targets(tool: &str, writes_one_file: bool, input: &Input) -> Option<Vec<String>> {
    match input {
        Input::Text(patch) => Some(patch_targets(patch)),
        Input::Fields(fields) if ["apply_patch", "ApplyPatch"].contains(&tool) => {
            Some(patch_targets(&fields.text(&["command", "patchText", "patch", "input"])?))
        }
        Input::Fields(fields) if writes_one_file => {
            Some(vec![fields.text(&["file_path", "notebook_path", "filePath", "path"])?])
        }
        Input::Fields(_) => None,
    }
}

/// The files that a patch in Codex's format names. Content lines never start with `*`.
fn patch_targets(patch: &str) -> Vec<String> {
    let headers = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
    let paths = patch.lines().filter_map(|line| headers.iter().find_map(|header| line.strip_prefix(header)));
    let mut seen = std::collections::HashSet::new();
    paths.map(str::trim).filter(|path| seen.insert(*path)).take(MAX_TARGETS + 1).map(str::to_owned).collect()
}
