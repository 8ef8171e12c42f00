//! How each real client is set up and started, and what its tools are called.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use super::model::{Call, PROMPT, Protocol, TASK};
use crate::support::{Project, Run, disk};

pub struct Client {
    pub agent: &'static str,
    pub protocol: Protocol,
    /// Writes its settings for a model at this URL, and gives the command that runs it without a prompt.
    pub start: fn(&Project, &str) -> Command,
    pub prompting: &'static [&'static str],
    /// The arguments that go on with a session, for a client whose conversations can be forked.
    pub resuming: &'static [&'static str],
    pub write: fn(&Path) -> Call,
    /// An edit of this file that cannot succeed.
    pub failing_edit: fn(&Path) -> Call,
    pub shell: fn(&str) -> Call,
    pub delegate: fn() -> Vec<Call>,
    /// What a subagent has to call at its end, if anything.
    pub finish_task: fn() -> Option<Call>,
}

fn installed(path: &str) -> PathBuf {
    let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(interfaces.lines().count() <= 1, "run this in a network namespace that has only loopback");
    PathBuf::from(std::env::var_os("AGENT_CLIENTS").expect("AGENT_CLIENTS names a node_modules folder")).join(path)
}

fn with_node(project: &Project, script: &str) -> Command {
    let mut command = project.sandbox.command("node");
    command.arg(installed(script));
    command
}

/// Writes a settings file, unless `install` or an earlier run has. Its model's URL is brought up to date.
fn configure(project: &Project, path: &str, settings: impl ToString, url: &str) {
    let file = project.sandbox.home().join(path);
    let text = std::fs::read_to_string(&file).unwrap_or_else(|_| settings.to_string());
    let url_pattern = regex_lite::Regex::new(r"http://127\.0\.0\.1:\d+|MODEL_URL").unwrap();
    disk::write(&file, &*url_pattern.replace_all(&text, url));
}

pub const CLAUDE: Client = Client {
    agent: "claude",
    protocol: Protocol::Messages,
    start: |project, url| {
        let mut command = project.sandbox.command(installed("@anthropic-ai/claude-code-linux-x64/claude"));
        command.env("ANTHROPIC_BASE_URL", url).env("ANTHROPIC_API_KEY", "dummy");
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("DISABLE_AUTOUPDATER", "1");
        command
    },
    prompting: &[
        "-p",
        PROMPT,
        "--permission-mode",
        "acceptEdits",
        "--allowedTools",
        "Bash,Write,Edit,Agent,mcp__plugin_wipsnap_wipsnap",
    ],
    resuming: &["--resume"],
    write: |path| ("Write", json!({"file_path": path, "content": "hello\n"})),
    failing_edit: |path| ("Edit", json!({"file_path": path, "old_string": "absent", "new_string": "x"})),
    shell: |command| ("Bash", json!({"command": command})),
    delegate: || {
        vec![(
            "Agent",
            json!({"description": "help", "prompt": TASK, "subagent_type": "general-purpose", "run_in_background": false}),
        )]
    },
    finish_task: || None,
};

pub const CODEX: Client = Client {
    agent: "codex",
    protocol: Protocol::Responses,
    start: |project, url| {
        let settings = format!(
            "model = 'gpt-5.5'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
             projects.'{}'.trust_level = 'trusted'\n\
             plugins.'wipsnap@wipsnap'.mcp_servers.wipsnap.default_tools_approval_mode = 'approve'\n\
             [model_providers.mock]\nname = 'mock'\nbase_url = 'MODEL_URL/v1'\nenv_key = 'MOCK_KEY'\nwire_api = 'responses'\n",
            project.root.display()
        );
        configure(project, ".codex/config.toml", settings, url);
        let mut command = with_node(project, "@openai/codex/bin/codex.js");
        command.env("MOCK_KEY", "dummy");
        command
    },
    prompting: &["exec", "--dangerously-bypass-hook-trust", "-s", "workspace-write", PROMPT],
    resuming: &["resume"],
    write: |path| {
        ("apply_patch", json!(format!("*** Begin Patch\n*** Add File: {}\n+hello\n*** End Patch\n", path.display())))
    },
    failing_edit: |path| {
        (
            "apply_patch",
            json!(format!("*** Begin Patch\n*** Update File: {}\n@@\n-absent\n+x\n*** End Patch\n", path.display())),
        )
    },
    shell: |command| ("exec_command", json!({"cmd": command})),
    // Its subagent runs alongside.
    delegate: || {
        vec![
            ("multi_agent_v1.spawn_agent", json!({"message": TASK})),
            ("exec_command", json!({"cmd": "until [ -e child.txt ]; do sleep 0.1; done; sleep 1"})),
        ]
    },
    finish_task: || None,
};

pub const GEMINI: Client = Client {
    agent: "gemini",
    protocol: Protocol::Gemini,
    start: |project, url| {
        let settings = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": false},
            "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        });
        configure(project, ".gemini/settings.json", settings, url);
        let mut command = with_node(project, "@google/gemini-cli/bundle/gemini.js");
        command.env("GEMINI_API_KEY", "dummy").env("GOOGLE_GEMINI_BASE_URL", url);
        command.env("GEMINI_CLI_TRUST_WORKSPACE", "true").env("GEMINI_CLI_NO_RELAUNCH", "true");
        command
    },
    prompting: &["-m", "gemini-2.5-flash", "--approval-mode", "yolo", "-p", PROMPT],
    resuming: &["--resume"],
    write: |path| ("write_file", json!({"file_path": path, "content": "hello\n"})),
    failing_edit: |path| {
        (
            "replace",
            json!({"file_path": path.with_extension("absent"), "instruction": "x", "old_string": "absent", "new_string": "x"}),
        )
    },
    shell: |command| ("run_shell_command", json!({"command": command})),
    delegate: || vec![("invoke_agent", json!({"agent_name": "generalist", "prompt": TASK}))],
    finish_task: || Some(("complete_task", json!({"result": {"response": "Done."}}))),
};

pub const COPILOT: Client = Client {
    agent: "copilot",
    protocol: Protocol::ChatCompletions,
    start: |project, url| {
        let mut command = project.sandbox.command(installed("@github/copilot-linux-x64/copilot"));
        command.env("COPILOT_OFFLINE", "true").env("COPILOT_PROVIDER_BASE_URL", format!("{url}/v1"));
        command
            .env("COPILOT_MODEL", "claude-sonnet-4.5")
            .env("COPILOT_AUTO_UPDATE", "false")
            .env("COPILOT_ALLOW_ALL", "true");
        command
    },
    prompting: &["--allow-all", "-p", PROMPT],
    resuming: &["--resume"],
    write: |path| ("create", json!({"path": path, "file_text": "hello\n"})),
    failing_edit: |path| ("edit", json!({"path": path, "old_str": "absent", "new_str": "x"})),
    shell: |command| ("bash", json!({"command": command, "description": "run"})),
    delegate: || {
        vec![(
            "task",
            json!({"name": "helper", "description": "help", "prompt": TASK, "agent_type": "general-purpose", "mode": "sync"}),
        )]
    },
    finish_task: || None,
};

pub const KIMI: Client = Client {
    agent: "kimi",
    protocol: Protocol::ChatCompletions,
    start: |project, url| {
        let settings = "default_model = 'm'\ntelemetry = false\n[providers.mock]\ntype = 'openai'\nbase_url = 'MODEL_URL/v1'\n\
                        api_key = 'dummy'\n[models.m]\nprovider = 'mock'\nmodel = 'm'\nmax_context_size = 200000\n";
        configure(project, ".kimi-code/config.toml", settings, url);
        with_node(project, "@moonshot-ai/kimi-code/dist/main.mjs")
    },
    prompting: &["-p", PROMPT],
    resuming: &[],
    write: |path| ("Write", json!({"path": path, "content": "hello\n"})),
    failing_edit: |path| ("Edit", json!({"path": path, "old_string": "absent", "new_string": "x"})),
    shell: |command| ("Bash", json!({"command": command})),
    delegate: || vec![("Agent", json!({"description": "help", "prompt": TASK}))],
    finish_task: || None,
};

pub const OPENCODE: Client = Client {
    agent: "opencode",
    protocol: Protocol::ChatCompletions,
    start: |project, url| {
        let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "MODEL_URL/v1"}, "models": {"m": {"tool_call": true}}});
        let settings = json!({"provider": {"mock": provider}, "model": "mock/m", "permission": {"*": "allow"}, "autoupdate": false, "share": "disabled"});
        configure(project, ".config/opencode/opencode.json", settings, url);
        let mut command = project.sandbox.command(installed("opencode-linux-x64/bin/opencode"));
        command.envs(
            ["MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"]
                .map(|it| (format!("OPENCODE_DISABLE_{it}"), "1")),
        );
        command.env("npm_config_registry", url).env("npm_config_fetch_retries", "0");
        command
    },
    prompting: &["run", PROMPT],
    resuming: &["--session"],
    write: |path| ("write", json!({"filePath": path, "content": "hello\n"})),
    failing_edit: |path| ("edit", json!({"filePath": path, "oldString": "absent", "newString": "x"})),
    shell: |command| ("bash", json!({"command": command, "description": "run"})),
    delegate: || vec![("task", json!({"description": "help", "prompt": TASK, "subagent_type": "general"}))],
    finish_task: || None,
};

pub const QWEN: Client = Client {
    agent: "qwen",
    protocol: Protocol::ChatCompletions,
    start: |project, url| {
        let settings =
            json!({"security": {"auth": {"selectedType": "openai"}}, "privacy": {"usageStatisticsEnabled": false}});
        configure(project, ".qwen/settings.json", settings, url);
        let mut command = with_node(project, "@qwen-code/qwen-code/cli-entry.js");
        command.env("OPENAI_BASE_URL", format!("{url}/v1")).env("OPENAI_API_KEY", "dummy").env("OPENAI_MODEL", "m");
        command
    },
    prompting: &["--yolo", "-p", PROMPT],
    resuming: &[],
    write: |path| ("write_file", json!({"file_path": path, "content": "hello\n"})),
    failing_edit: |path| ("edit", json!({"file_path": path, "old_string": "absent", "new_string": "x"})),
    shell: |command| ("run_shell_command", json!({"command": command, "is_background": false})),
    delegate: Vec::new,
    finish_task: || None,
};

pub const DROID: Client = Client {
    agent: "droid",
    protocol: Protocol::ChatCompletions,
    start: |project, url| {
        let model = json!({"model": "m", "id": "custom:m", "baseUrl": "MODEL_URL/v1", "apiKey": "dummy", "provider": "generic-chat-completion-api"});
        configure(project, ".factory/settings.json", json!({"customModels": [model]}), url);
        let mut command = project.sandbox.command(installed("@factory/cli-linux-x64/bin/droid"));
        command.env("FACTORY_DROID_AUTO_UPDATE_ENABLED", "false").env("FACTORY_AIRGAP_ENABLED", "true");
        command
    },
    prompting: &["exec", "--skip-permissions-unsafe", "-m", "custom:m", PROMPT],
    resuming: &[],
    write: |path| ("Create", json!({"file_path": path, "content": "hello\n"})),
    failing_edit: |path| ("Edit", json!({"file_path": path, "old_str": "absent", "new_str": "x"})),
    shell: |command| {
        ("Execute", json!({"command": command, "summary": "run", "riskLevel": "low", "riskLevelReason": "none"}))
    },
    delegate: Vec::new,
    finish_task: || None,
};

pub const PI: Client = Client {
    agent: "pi",
    protocol: Protocol::ChatCompletions,
    start: |project, url| {
        let provider =
            json!({"baseUrl": "MODEL_URL/v1", "api": "openai-completions", "apiKey": "dummy", "models": [{"id": "m"}]});
        configure(project, ".pi/agent/models.json", json!({"providers": {"mock": provider}}), url);
        let mut command = with_node(project, ".bin/pi");
        command.env("PI_OFFLINE", "1");
        command
    },
    prompting: &["--model", "mock/m", "-p", PROMPT],
    resuming: &[],
    write: |path| ("write", json!({"path": path, "content": "hello\n"})),
    failing_edit: |path| ("edit", json!({"path": path, "edits": [{"oldText": "absent", "newText": "x"}]})),
    shell: |command| ("bash", json!({"command": command})),
    delegate: Vec::new,
    finish_task: || None,
};

pub const CLINE: Client = Client {
    agent: "cline",
    protocol: Protocol::ChatCompletions,
    start: |project, url| {
        let cline = || project.sandbox.command(installed("@cline/cli-linux-x64/bin/cline"));
        if url.starts_with("http") {
            cline()
                .args(["auth", "-p", "openai-compatible", "-k", "dummy", "-m", "m", "-b", &format!("{url}/v1")])
                .ok();
        }
        let mut command = cline();
        // Otherwise it leaves a server running.
        command.env("CLINE_SESSION_BACKEND_MODE", "local");
        command
    },
    // It takes a single word for a command.
    prompting: &["--act", "--auto-approve", "true", "do tidy-up"],
    resuming: &[],
    write: |path| ("editor", json!({"path": path, "new_text": "hello\n"})),
    failing_edit: |path| ("editor", json!({"path": path, "old_text": "absent", "new_text": "x"})),
    shell: |command| ("run_commands", json!({"commands": [command]})),
    delegate: Vec::new,
    finish_task: || None,
};
