//! Reading any agent's payload as one neutral event. `docs/agents.md` describes the neutral payload.

use std::path::PathBuf;

use super::{
    Agent, Hook, Meaning, ShellCommand,
    payload::{Fields, MAX_ID_CHARS, text_of},
    profile::{Tools, is_listed},
    redact,
    tools::{self, Input},
};
use crate::{
    agents::shell::Dialect,
    model::{Action, AgentEvent, Call, CallId, ConversationHome, SessionId, TurnId},
    platform::base::text,
};

const MAX_CALLS_IN_BATCH: usize = 1000;

/// The moments that hooks are run at, under whatever name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    SessionStart,
    Prompt,
    BeforeCall,
    AfterCall,
    BatchEnd,
    TurnEnd,
    SubagentEnd,
    SessionEnd,
}

impl Moment {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "sessionstart" => Self::SessionStart,
            "prompt" | "userpromptsubmit" | "userpromptsubmitted" | "beforesubmitprompt" | "beforeagent" => {
                Self::Prompt
            }
            "beforetool" | "pretooluse" => Self::BeforeCall,
            "aftertool" | "posttooluse" | "posttoolusefailure" => Self::AfterCall,
            "posttoolbatch" => Self::BatchEnd,
            "turnend" | "stop" | "stopfailure" | "interrupt" | "afteragent" | "agentstop" => Self::TurnEnd,
            "subagentstop" => Self::SubagentEnd,
            "sessionend" => Self::SessionEnd,
            _ => return None,
        })
    }
}

/// Reads `payload`. `named` and `event_name` are what the hook's command line said, if anything.
pub fn interpret(payload: &str, named: Option<&str>, event_name: Option<&str>) -> Hook {
    let Some(fields) = Fields::parse(payload) else { return Hook::default() };
    let agent = sender(&fields, named);
    let restated = agent.and_then(|agent| agent.profile().restate?(&fields)).map(|payload| payload.to_string());
    let fields = restated.as_deref().and_then(Fields::parse).unwrap_or(fields);
    let workspace_root = || text_of(fields.items("workspace_roots", 1)?.first()?);
    let variable = agent.and_then(|agent| agent.profile().workspace_variable);
    let workspace = workspace_root()
        .or_else(|| fields.text(&["workspace_cwd"]))
        .map(PathBuf::from)
        .or_else(|| Some(std::env::var_os(variable?)?.into()));
    let event_name = fields.text(&["hook_event_name", "event"]).or(event_name.map(str::to_owned));
    let moment = event_name
        .as_deref()
        .and_then(Moment::named)
        .or_else(|| unnamed_moment(&fields).filter(|_| event_name.is_none()));
    let meaning = moment.map_or(Meaning::Flush, |moment| meaning(&fields, agent, named, moment));
    Hook {
        cwd: fields.text(&["cwd"]).map(PathBuf::from),
        workspace,
        meaning,
        sender: agent,
        event_name: event_name.unwrap_or_default(),
    }
}

/// Who sent the payload. `None` is a harness that speaks the neutral payload.
fn sender(fields: &Fields, named: Option<&str>) -> Option<Agent> {
    match named.and_then(Agent::named) {
        Some(agent) if agent != Agent::Claude => Some(agent),
        None if fields.has("event") => fields.text(&["agent"]).as_deref().and_then(Agent::named),
        named => {
            let mut possible =
                Agent::ALL.into_iter().filter(|agent| named.is_none() || agent.profile().runs_claude_hooks);
            Some(possible.find(|agent| (agent.profile().recognizes)(fields)).unwrap_or(Agent::Claude))
        }
    }
}

/// Copilot's own dialect does not name the event.
fn unnamed_moment(fields: &Fields) -> Option<Moment> {
    match fields {
        _ if !fields.has("sessionId") => None,
        _ if fields.has("toolResult") || (fields.has("toolName") && fields.has("error")) => Some(Moment::AfterCall),
        _ if fields.has("toolName") => Some(Moment::BeforeCall),
        _ if fields.has("prompt") => Some(Moment::Prompt),
        _ => fields.has("stopReason").then_some(Moment::TurnEnd),
    }
}

fn meaning(fields: &Fields, agent: Option<Agent>, named: Option<&str>, moment: Moment) -> Meaning {
    let subagent = fields.identifier(&["agent_id", "subagent"]);
    let (mut targets, mut command) = (None, None);
    let action = match moment {
        // Compaction starts a "session" in the middle of a turn, and steering is no new turn.
        Moment::SessionStart if fields.text(&["source"]).as_deref() == Some("compact") => return Meaning::Flush,
        Moment::Prompt if fields.is_true("is_steer") => return Meaning::Flush,
        Moment::SubagentEnd if subagent.is_none() => return Meaning::Flush,
        Moment::SessionStart => Action::SessionStart,
        Moment::Prompt => Action::Prompt(
            prompt(fields).map(|text| redact::first_line(redact::typed_part(&text))).filter(|line| !line.is_empty()),
        ),
        Moment::BeforeCall | Moment::AfterCall => {
            let Some((call, declared, whole)) = call(fields, agent) else { return Meaning::Nothing };
            (targets, command) = (declared, whole);
            if moment == Moment::BeforeCall { Action::BeforeCall(call) } else { Action::AfterCall(call) }
        }
        Moment::BatchEnd => {
            let calls = fields.items("tool_calls", MAX_CALLS_IN_BATCH).unwrap_or_default();
            let writing: Vec<_> =
                calls.into_iter().filter_map(|json| Some(call(&Fields::parse(json)?, agent)?.0.key)).collect();
            if writing.is_empty() {
                return Meaning::Nothing;
            }
            Action::CallsEnded(writing)
        }
        Moment::TurnEnd | Moment::SubagentEnd => Action::TurnEnd,
        Moment::SessionEnd => Action::SessionEnd,
    };
    let agent_name = agent.map(|agent| agent.name().to_owned()).or_else(|| fields.identifier(&["agent"]));
    let session = fields.identifier(&["conversation_id", "session_id", "sessionId", "session"]);
    let mut event = AgentEvent {
        agent: agent_name.unwrap_or_else(|| text::one_line(named.unwrap_or("agent"), MAX_ID_CHARS)),
        session: SessionId(session.unwrap_or_else(|| "unknown".to_owned())),
        turn: fields.identifier(&["prompt_id", "turn_id", "generation_id", "turn"]).map(TurnId),
        model: fields.identifier(&["model"]),
        reports_calls: agent.is_some(),
        tells: false,
        allows_links: false,
        needs_judging: false,
        subagent,
        action,
        home: ConversationHome { dir: None, transcript: fields.text(&["transcript_path"]).map(PathBuf::from) },
        dangers: Vec::new(),
        mentioned: Vec::new(),
        nonce: 0,
        deadline: i64::MAX,
    };
    agent.iter().for_each(|agent| (agent.profile().amend)(fields, &mut event));
    // A subagent that has a session of its own neither starts nor ends the one that it is part of.
    match event.action {
        Action::SessionStart if event.subagent.is_some() => return Meaning::Flush,
        Action::SessionEnd if event.subagent.is_some() => event.action = Action::TurnEnd,
        _ => {}
    }
    Meaning::Event { event: Box::new(event), targets, command }
}

fn prompt(fields: &Fields) -> Option<String> {
    fields
        .text(&["prompt"])
        .or_else(|| fields.items("prompt", 100)?.into_iter().find_map(|part| Fields::parse(part)?.text(&["text"])))
}

/// The call, the files that it declares and its command, or `None` if it cannot write here.
fn call(fields: &Fields, agent: Option<Agent>) -> Option<(Call, Option<Vec<PathBuf>>, Option<ShellCommand>)> {
    let tool = fields.identifier(&["tool_name", "toolName", "tool"]).unwrap_or_else(|| "tool".to_owned());
    let is_among = |list: fn(&Tools) -> &str| agent.is_some_and(|agent| is_listed(list(&agent.profile().tools), &tool));
    if is_among(|tools| tools.read_only)
        || ["read_only", "review_only", "tool_target_is_remote"].iter().any(|flag| fields.is_true(flag))
    {
        return None;
    }
    let raw_input = fields.raw(&["tool_input", "toolArgs", "input"]).unwrap_or("{}");
    // Copilot may send the input as a string, which holds either JSON or a patch.
    let inner = text_of(raw_input);
    let input = match Fields::parse(inner.as_deref().unwrap_or(raw_input)) {
        Some(input) => Input::Fields(input),
        None => Input::Text(inner.as_deref().unwrap_or_default()),
    };
    let declared =
        fields.items("paths", tools::MAX_TARGETS + 1).map(|paths| paths.into_iter().filter_map(text_of).collect());
    let targets: Option<Vec<String>> =
        declared.or_else(|| agent.and_then(|_| tools::targets(&tool, is_among(|tools| tools.one_file), &input)));
    let targets = targets.filter(|targets| {
        (1..=tools::MAX_TARGETS).contains(&targets.len()) && targets.iter().all(|path| path.len() <= 4096)
    });
    let command = fields.text(&["command"]).or_else(|| input.summary());
    let detail = command.as_deref().map(redact::redacted_line);
    let id = fields.identifier(&["tool_use_id", "tool_call_id", "call"]);
    let key = id.clone().unwrap_or_else(|| {
        let parts = [
            tool.as_str(),
            raw_input,
            fields.raw(&["command"]).unwrap_or_default(),
            fields.raw(&["paths"]).unwrap_or_default(),
        ];
        parts.iter().fold(&mut blake3::Hasher::new(), |hasher, part| hasher.update(part.as_bytes())).finalize().to_hex()
            [..16]
            .to_owned()
    });
    let call = Call {
        subject: detail.map_or_else(|| format!("[{tool}]"), |detail| format!("[{tool}] {detail}")),
        runs_alone: is_among(|tools| tools.alone),
        delegates: is_among(|tools| tools.delegating),
        parent: None,
        discards_with_git: false,
        targets: None,
        id: id.map(CallId),
        key,
        tool,
    };
    let dir = fields.text(&["workdir"]).or_else(|| input.folder()).map(PathBuf::from);
    let is_as_named = matches!(agent, Some(Agent::Claude | Agent::Copilot));
    let command =
        command.map(|text| ShellCommand { dialects: Dialect::of_tool(&call.tool, is_as_named, &text), text, dir });
    Some((call, targets.map(|targets| targets.into_iter().map(PathBuf::from).collect()), command))
}
