//! Editing JSON settings as text. The parser only says where things are, so every byte that the user
//! wrote stays where it was: comments, trailing commas, indentation and line endings.

use std::ops::Range;

use anyhow::Result;
use jsonc_parser::{
    CollectOptions, ParseOptions,
    ast::{Object, ObjectProp, Value as Node},
    common::Ranged,
    parse_to_ast,
};
use serde::Serialize;
use serde_json::{Value, json, ser::PrettyFormatter};

use super::{
    command::{is_our_server, is_ours},
    line_at, line_ending, malformed,
};

/// Where a handler may have its command line.
const LINE_KEYS: [&str; 3] = ["command", "bash", "powershell"];

const BOM: &str = "\u{feff}";
const SERVERS: &str = "mcpServers";

/// An object or array, and where each of its members is.
struct Container {
    whole: Range<usize>,
    members: Vec<Range<usize>>,
}

/// Gives each event exactly one entry of ours.
pub fn add(text: &str, entries: &[(&str, Value)], needs_version: bool) -> Result<String> {
    with_body(text, |text| {
        begin_if_blank(text)?;
        for (event, entry) in entries {
            let wanted = command_of(entry);
            // An entry that is already right keeps its place, by which Codex remembers its approval.
            while remove_one(text, &|name, line, is_first| name == *event && !(is_first && Some(line) == wanted))? {}
            while add_one(text, event, entry)? {}
        }
        if let Some(root) = parse(text)?.filter(|root| needs_version && root.get("version").is_none()) {
            let root = Container::of_object(&root);
            insert(text, &root, Some("version"), &json!(1))?;
        }
        Ok(())
    })
}

pub fn remove(text: &str) -> Result<String> {
    with_body(text, |text| {
        while remove_one(text, &|_, _, _| true)? {}
        Ok(())
    })
}

/// Lists wipsnap among the MCP servers, unless it is there.
pub fn add_server(text: &str, program: &str) -> Result<String> {
    let server = json!({"command": program, "args": ["mcp"]});
    with_body(text, |text| {
        begin_if_blank(text)?;
        let Some(root) = parse(text)? else { return Ok(()) };
        let (container, key, value) = match member(&root, SERVERS).map(|servers| &servers.value) {
            None => (Container::of_object(&root), SERVERS, json!({"wipsnap": server})),
            Some(Node::Object(servers)) if servers.get("wipsnap").is_some() => return Ok(()),
            Some(Node::Object(servers)) => (Container::of_object(servers), "wipsnap", server),
            Some(other) => {
                return Err(malformed(line_at(text, other.start()), format!("\"{SERVERS}\" is not an object")));
            }
        };
        insert(text, &container, Some(key), &value)
    })
}

pub fn remove_server(text: &str) -> Result<String> {
    with_body(text, |text| {
        let find = |root: Object| {
            let servers = member(&root, SERVERS)?.value.as_object()?;
            let (ours, inner) = (servers.get("wipsnap")?, Container::of_object(servers));
            let entry = servers.get_object("wipsnap")?;
            let arguments = entry.get_array("args")?.elements.iter().map(|it| Some(&*it.as_string_lit()?.value));
            let program = entry.get_string("command").map(|it| &*it.value);
            is_our_server(entry.properties.len(), program, &Vec::from_iter(arguments)).then_some(())?;
            let is_shared = inner.members.len() > 1 || inner.has_comment(text);
            Some(if is_shared {
                (inner, ours.start())
            } else {
                (Container::of_object(&root), member(&root, SERVERS)?.start())
            })
        };
        if let Some((container, start)) = parse(text)?.and_then(find) {
            cut(text, &container, start);
        }
        Ok(())
    })
}

fn begin_if_blank(text: &mut String) -> Result<()> {
    if parse(text)?.is_none() {
        let (separator, newline) = (if text.is_empty() || text.ends_with('\n') { "" } else { "\n" }, line_ending(text));
        *text = format!("{text}{separator}{{}}{newline}");
    }
    Ok(())
}

fn with_body(text: &str, edit: impl FnOnce(&mut String) -> Result<()>) -> Result<String> {
    let (bom, mut body) = text.strip_prefix(BOM).map_or(("", text.to_owned()), |body| (BOM, body.to_owned()));
    edit(&mut body)?;
    // Nothing is written that cannot be read again.
    parse(&body)?;
    Ok(format!("{bom}{body}"))
}

fn parse(text: &str) -> Result<Option<Object<'_>>> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    match parse_to_ast(text, &CollectOptions::default(), &options)
        .map_err(|error| malformed(error.line_display(), error.kind()))?
        .value
    {
        None => Ok(None),
        Some(Node::Object(root)) => Ok(Some(root)),
        Some(other) => Err(malformed(line_at(text, other.start()), "the settings are not a JSON object")),
    }
}

/// Of two members with one name, agents read the last.
fn member<'a, 'b>(object: &'b Object<'a>, name: &str) -> Option<&'b ObjectProp<'a>> {
    object.properties.iter().rfind(|property| property.name.as_str() == name)
}

fn command_of(entry: &Value) -> Option<&str> {
    let handler = entry.get("hooks").and_then(|handlers| handlers.get(0)).unwrap_or(entry);
    LINE_KEYS.iter().find_map(|key| handler.get(key))?.as_str()
}

/// Our command line in a handler, if it has one.
fn our_line<'a>(handler: &'a Node) -> Option<&'a str> {
    let handler = handler.as_object()?;
    Some(LINE_KEYS.iter().find_map(|key| handler.get_string(key))?.value.as_ref()).filter(|line| is_ours(line))
}

/// The handlers in an entry: those of its group, or the entry itself where entries are flat.
fn handlers<'a, 'b>(entry: &'b Node<'a>) -> &'b [Node<'a>] {
    entry
        .as_object()
        .and_then(|group| group.get_array("hooks"))
        .map_or(std::slice::from_ref(entry), |handlers| &handlers.elements)
}

/// Takes the next step towards having `entry` under `event`. Returns false when it is there.
fn add_one(text: &mut String, event: &str, entry: &Value) -> Result<bool> {
    let Some(root) = parse(text)? else { return Ok(false) };
    let misshapen = |node: &Node, what: String| malformed(line_at(text, node.start()), what);
    let (container, key, value) = match member(&root, "hooks").map(|hooks| &hooks.value) {
        None => (Container::of_object(&root), Some("hooks"), json!({event: [entry]})),
        Some(Node::Object(hooks)) => match member(hooks, event).map(|entries| &entries.value) {
            None => (Container::of_object(hooks), Some(event), json!([entry])),
            Some(Node::Array(entries))
                if entries.elements.iter().flat_map(handlers).any(|handler| our_line(handler).is_some()) =>
            {
                return Ok(false);
            }
            Some(Node::Array(entries)) => (Container::of(entries, &entries.elements), None, entry.clone()),
            Some(other) => return Err(misshapen(other, format!("\"{event}\" is not a list"))),
        },
        Some(other) => return Err(misshapen(other, "\"hooks\" is not an object".to_owned())),
    };
    insert(text, &container, key, &value)?;
    Ok(true)
}

/// Removes one of our handlers that `is_unwanted`, with whatever that leaves empty. The test gets the
/// event, the command line, and whether this is our first handler for that event.
fn remove_one(text: &mut String, is_unwanted: &dyn Fn(&str, &str, bool) -> bool) -> Result<bool> {
    let Some(root) = parse(text)? else { return Ok(false) };
    let all = root.properties.iter().filter(|property| property.name.as_str() == "hooks");
    let all = all.filter_map(|property| Some((property, property.value.as_object()?)));
    let mut events =
        all.flat_map(|(property, hooks)| hooks.properties.iter().map(move |event| (property, hooks, event)));
    let found = events.find_map(|(property, hooks, event)| {
        let entries = event.value.as_array()?;
        let ours = entries.elements.iter().flat_map(|entry| {
            handlers(entry).iter().filter_map(move |handler| Some((entry, handler, our_line(handler)?)))
        });
        let (_, (entry, handler, _)) =
            ours.enumerate().find(|(number, (.., line))| is_unwanted(event.name.as_str(), line, *number == 0))?;
        let group = entry.as_object()?.get_array("hooks").filter(|group| group.elements.len() > 1);
        // From the innermost out, the first container that has something else in it.
        let levels = [
            group.map(|group| (Container::of(group, &group.elements), handler.start())),
            Some((Container::of(entries, &entries.elements), entry.start())),
            Some((Container::of_object(hooks), event.start())),
        ];
        let is_shared =
            |(container, _): &(Container, usize)| container.members.len() > 1 || container.has_comment(text);
        levels.into_iter().flatten().find(is_shared).or(Some((Container::of_object(&root), property.start())))
    });
    let Some((container, start)) = found else { return Ok(false) };
    cut(text, &container, start);
    Ok(true)
}

impl Container {
    fn of<T: Ranged>(whole: &impl Ranged, members: &[T]) -> Self {
        Self {
            whole: whole.start()..whole.end(),
            members: members.iter().map(|member| member.start()..member.end()).collect(),
        }
    }

    fn of_object(object: &Object) -> Self {
        Self::of(object, &object.properties)
    }

    fn inside(&self) -> Range<usize> {
        self.whole.start + 1..self.whole.end - 1
    }

    /// Whether there is a comment around its members.
    fn has_comment(&self, text: &str) -> bool {
        let (Some(first), Some(last)) = (self.members.first(), self.members.last()) else { return false };
        text[self.whole.start..first.start].contains('/') || text[last.end..self.whole.end].contains('/')
    }
}

/// Adds a member at the end.
fn insert(text: &mut String, container: &Container, key: Option<&str>, value: &Value) -> Result<()> {
    let (newline, inside) = (line_ending(text), container.inside());
    let step = text.lines().map(indentation).find(|indent| !indent.is_empty()).unwrap_or("  ").to_owned();
    let indent_at =
        |offset: usize| indentation(&text[text[..offset].rfind('\n').map_or(0, |end| end + 1)..]).to_owned();
    let outer = indent_at(container.whole.start);
    let last = container.members.last();
    let key = key.map(|key| format!("\"{key}\": ")).unwrap_or_default();
    if let Some(last) = last.filter(|last| !text[container.whole.start..last.start].contains('\n')) {
        text.insert_str(last.end, &format!(", {key}{value}"));
        return Ok(());
    }
    let indent = last.map_or(format!("{outer}{step}"), |last| indent_at(last.start));
    let mut pretty = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(
        &mut pretty,
        PrettyFormatter::with_indent(step.as_bytes()),
    ))?;
    let member = format!("\n{key}{}", String::from_utf8(pretty)?).replace('\n', &format!("{newline}{indent}"));
    let Some(last) = last else {
        let closing = if inside.is_empty() { format!("{newline}{outer}") } else { String::new() };
        text.insert_str(inside.start, &(member + &closing));
        return Ok(());
    };
    // After any comment that follows the last member, which is that member's.
    let end = last.end + text[last.end..inside.end].trim_end().len();
    if comma_in(text, last.end..inside.end).is_some() {
        text.insert_str(end, &(member + ","));
    } else {
        text.insert_str(end, &member);
        text.insert(last.end, ',');
    }
    Ok(())
}

/// Removes the member that begins at `start`, as the exact reverse of [`insert`].
fn cut(text: &mut String, container: &Container, start: usize) {
    let Some(position) = container.members.iter().position(|member| member.start == start) else { return };
    let (member, inside) = (&container.members[position], container.inside());
    let gap_before =
        position.checked_sub(1).map_or(inside.start, |previous| container.members[previous].end)..member.start;
    let gap_after = member.end..container.members.get(position + 1).map_or(inside.end, |next| next.start);
    let mut from = gap_before.start + text[gap_before.clone()].trim_end().len();
    let rest_of_line = text[gap_after.clone()].trim_start_matches([' ', '\t', ',']);
    // A line comment before it would swallow whatever follows it on its line.
    if text[gap_before.clone()].contains("//") && !rest_of_line.starts_with(['\r', '\n']) {
        from = member.start;
    }
    match (comma_in(text, gap_after), comma_in(text, gap_before)) {
        (Some(after), _) => {
            text.remove(after);
            text.replace_range(from..member.end, "");
        }
        (None, Some(before)) => {
            text.replace_range(from..member.end, "");
            text.remove(before);
        }
        (None, None)
            if text[inside.start..member.start].trim().is_empty() && text[member.end..inside.end].trim().is_empty() =>
        {
            text.replace_range(inside, "")
        }
        (None, None) => text.replace_range(from..member.end, ""),
    }
}

/// The comma between two members, as opposed to one in a comment there.
fn comma_in(text: &str, gap: Range<usize>) -> Option<usize> {
    let mut rest = text[gap.clone()].trim_start();
    loop {
        rest = match rest.as_bytes() {
            [b',', ..] => return Some(gap.end - rest.len()),
            [b'/', b'/', ..] => rest.split_once('\n')?.1.trim_start(),
            [b'/', b'*', ..] => rest[2..].split_once("*/")?.1.trim_start(),
            _ => return None,
        };
    }
}

fn indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}
