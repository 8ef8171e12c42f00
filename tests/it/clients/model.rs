//! A scripted model on loopback, which speaks each client's protocol.

use std::{
    collections::VecDeque,
    io::Write,
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use serde_json::{Value, json};

use crate::support::http;

/// Only a subagent's conversation has this without [`PROMPT`].
pub const TASK: &str = "write the child's file";
pub const PROMPT: &str = "tidy-up";

/// A client drops a call whose id an earlier turn has had.
static REQUESTS: AtomicUsize = AtomicUsize::new(0);

/// A tool's name and input.
pub type Call = (&'static str, Value);

#[derive(Clone, Copy)]
pub enum Protocol {
    Messages,
    Responses,
    Gemini,
    ChatCompletions,
}

/// The calls that the model makes, one to a reply, before it says that it is done.
#[derive(Default)]
pub struct Script {
    pub main: VecDeque<Call>,
    pub subagent: VecDeque<Call>,
}

/// Answers whatever `run` starts at the URL that it is given. Returns the bodies of the conversation's requests.
pub fn serve(protocol: Protocol, mut script: Script, run: impl FnOnce(&str)) -> Vec<String> {
    let (listener, is_over) = (TcpListener::bind("127.0.0.1:0").unwrap(), AtomicBool::new(false));
    let address = listener.local_addr().unwrap();
    std::thread::scope(|scope| {
        let server = scope.spawn(|| {
            let streams = listener.incoming().flatten().take_while(|_| !is_over.load(Ordering::SeqCst));
            streams
                .filter_map(|stream| answer(stream, REQUESTS.fetch_add(1, Ordering::SeqCst), protocol, &mut script))
                .collect()
        });
        let ran = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(&format!("http://{address}"))));
        is_over.store(true, Ordering::SeqCst);
        TcpStream::connect(address).unwrap();
        ran.map_or_else(|panic| std::panic::resume_unwind(panic), |()| server.join().unwrap())
    })
}

fn answer(mut stream: TcpStream, number: usize, protocol: Protocol, script: &mut Script) -> Option<String> {
    let (_, request) = http::read_message(&stream);
    // Clients also ask for titles and token counts. Only the conversation itself offers tools.
    if !serde_json::from_str::<Value>(&request).is_ok_and(|request| request["tools"][0].is_object()) {
        let _ = stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        return None;
    }
    let is_subagent = request.contains(TASK) && !request.contains(PROMPT);
    let call = if is_subagent { script.subagent.pop_front() } else { script.main.pop_front() };
    let name = |event: &Value| event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    let mut events: String =
        protocol.events(call, number).iter().map(|event| format!("{}data: {event}\n\n", name(event))).collect();
    if let Protocol::ChatCompletions = protocol {
        events += "data: [DONE]\n\n";
    }
    let _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n{events}");
    Some(request)
}

impl Protocol {
    fn events(self, call: Option<Call>, number: usize) -> Vec<Value> {
        let id = format!("call_{number}");
        match self {
            Self::Messages => {
                let (block, delta, reason) = match call {
                    Some((name, input)) => (
                        json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
                        json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                        "tool_use",
                    ),
                    None => (
                        json!({"type": "text", "text": ""}),
                        json!({"type": "text_delta", "text": "Done."}),
                        "end_turn",
                    ),
                };
                let usage = json!({"input_tokens": 1, "output_tokens": 1});
                let message = json!({"id": format!("msg_{number}"), "role": "assistant", "model": "m", "content": [], "usage": usage});
                vec![
                    json!({"type": "message_start", "message": message}),
                    json!({"type": "content_block_start", "index": 0, "content_block": block}),
                    json!({"type": "content_block_delta", "index": 0, "delta": delta}),
                    json!({"type": "content_block_stop", "index": 0}),
                    json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
                    json!({"type": "message_stop"}),
                ]
            }
            Self::Responses => {
                let item = match call {
                    Some((name, Value::String(input))) => {
                        json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input})
                    }
                    Some((name, input)) => {
                        let (namespace, name) =
                            name.split_once('.').map_or((None, name), |(space, name)| (Some(space), name));
                        json!({"type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": input.to_string()})
                    }
                    None => {
                        json!({"type": "message", "role": "assistant", "id": id, "content": [{"type": "output_text", "text": "Done."}]})
                    }
                };
                let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
                vec![
                    json!({"type": "response.created", "response": {"id": "r"}}),
                    json!({"type": "response.output_item.done", "item": item}),
                    json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}),
                ]
            }
            Self::Gemini => {
                let part = call.map_or(
                    json!({"text": "Done."}),
                    |(name, args)| json!({"functionCall": {"name": name, "args": args}}),
                );
                vec![
                    json!({"candidates": [{"index": 0, "finishReason": "STOP", "content": {"role": "model", "parts": [part]}}]}),
                ]
            }
            Self::ChatCompletions => {
                let (delta, reason) = match call {
                    Some((name, input)) => {
                        let function = json!({"name": name, "arguments": input.to_string()});
                        let calls = json!([{"index": 0, "id": id, "type": "function", "function": function}]);
                        (json!({"role": "assistant", "tool_calls": calls}), "tool_calls")
                    }
                    None => (json!({"role": "assistant", "content": "Done."}), "stop"),
                };
                let chunk = |delta: Value, reason: Option<&str>| {
                    let choices = json!([{"index": 0, "delta": delta, "finish_reason": reason}]);
                    json!({"id": id, "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices})
                };
                vec![chunk(delta, None), chunk(json!({}), Some(reason))]
            }
        }
    }
}
