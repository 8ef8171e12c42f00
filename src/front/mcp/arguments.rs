//! What each tool takes. The comments here are what a model reads.

use std::path::PathBuf;

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
pub struct Place {
    /// The project's absolute path, if the server was started somewhere else.
    pub directory: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListArguments {
    /// At most so many rows; 30 by default.
    pub limit: Option<usize>,
    /// Only this session's rows; "latest" is the newest.
    pub session: Option<String>,
    /// Only rows that added or removed this text.
    pub text: Option<String>,
    /// Only rows that changed one of these files or folders.
    #[serde(default)]
    pub paths: Vec<PathBuf>,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowArguments {
    /// An id from `list`, "latest", "latest~2", a time such as "10m", or a checkpoint's name.
    pub id: String,
    /// Only these files or folders.
    #[serde(default)]
    pub paths: Vec<PathBuf>,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlameArguments {
    pub path: PathBuf,
    pub first_line: Option<usize>,
    pub last_line: Option<usize>,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LostArguments {
    /// Only these files or folders.
    #[serde(default)]
    pub paths: Vec<PathBuf>,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecoverArguments {
    /// The `step` of a row of `lost`.
    pub id: Option<String>,
    /// Only these files or folders.
    #[serde(default)]
    pub paths: Vec<PathBuf>,
    /// Say what would change, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UndoArguments {
    /// An id from `list`.
    pub id: Option<String>,
    /// A turn's id; "latest" is the newest that changed anything.
    pub turn: Option<String>,
    /// A session's id, or "latest".
    pub session: Option<String>,
    /// Only these files or folders.
    #[serde(default)]
    pub paths: Vec<PathBuf>,
    /// Say what would change, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointArguments {
    /// Such as "before-refactor".
    pub name: String,
    #[serde(flatten)]
    pub place: Place,
}
