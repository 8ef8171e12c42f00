//! What is known of each agent's tools. A tool that is not known is taken to write anywhere.

use super::{Agent, payload::Fields};
use crate::base::text;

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
}

pub fn is_read_only(agent: Option<Agent>, tool: &str) -> bool {
    const CLAUDE: &str = "Read Glob Grep WebFetch WebSearch ToolSearch TodoWrite TaskCreate TaskGet TaskUpdate \
                          TaskList AskUserQuestion EnterPlanMode ExitPlanMode";
    let lists: &[&str] = match agent {
        None => &[],
        Some(Agent::Claude) => &[CLAUDE],
        Some(Agent::Codex) => {
            &["view_image list_mcp_resources list_mcp_resource_templates read_mcp_resource tool_search web_search"]
        }
        Some(Agent::Gemini) => &[
            "read_file read_many_files list_directory glob grep_search web_fetch google_web_search write_todos \
             update_topic",
            "activate_skill enter_plan_mode list_background_processes read_background_output complete_task",
        ],
        Some(Agent::Cursor) => &["Read Grep List ReadLints Fetch WebFetch WebSearch ListMcpResources"],
        Some(Agent::Copilot) => &["view grep rg glob web_fetch web_search ask_user update_todo", CLAUDE],
        Some(Agent::Opencode) => &["read lsp glob grep webfetch websearch todowrite"],
        Some(Agent::Kimi) => &["Read ReadMediaFile Glob Grep FetchURL WebSearch ReadFile"],
    };
    lists.iter().flat_map(|list| list.split(' ')).any(|known| known == tool)
}

/// Whether the agent is known to start no other call while this one runs.
pub fn runs_alone(agent: Option<Agent>, tool: &str) -> bool {
    matches!(
        (agent, tool),
        (Some(Agent::Claude), "Write" | "Edit" | "MultiEdit" | "NotebookEdit" | "Bash")
            | (Some(Agent::Codex), "apply_patch")
    )
}

/// Whether a tool that declares its files writes them anew, as opposed to editing them.
pub fn replaces_whole_files(tool: &str) -> bool {
    matches!(tool, "Write" | "write" | "write_file" | "WriteFile" | "create")
}

/// The files that a call says it will write.
pub fn targets(agent: Option<Agent>, tool: &str, input: &Input) -> Option<Vec<String>> {
    let writes_one_file = match agent? {
        Agent::Claude => "Write Edit MultiEdit NotebookEdit",
        Agent::Codex => "",
        Agent::Gemini => "write_file replace",
        Agent::Cursor => "Write Delete",
        Agent::Copilot => "create edit str_replace_editor Write Edit",
        Agent::Opencode => "write edit",
        Agent::Kimi => "Write Edit WriteFile StrReplaceFile",
    };
    match input {
        Input::Text(patch) => Some(patch_targets(patch)),
        Input::Fields(fields) if tool == "apply_patch" => {
            Some(patch_targets(&fields.text(&["command", "patchText", "patch", "input"])?))
        }
        Input::Fields(fields) if writes_one_file.split(' ').any(|known| known == tool) => {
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
