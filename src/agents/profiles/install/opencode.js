// Written by `wipsnap install opencode`, which overwrites it. `wipsnap uninstall opencode` removes it.
import { spawn } from "node:child_process";

const COMMAND = [/* command */];
const SERVES_MCP = false;
const TIMEOUT_MS = 10000;

// Resolves to the hook's answer, and never rejects: a handler that throws would block the agent's tool.
const runHook = (payload) =>
  new Promise((resolve) => {
    const child = spawn(COMMAND[0], COMMAND.slice(1), { stdio: ["pipe", "pipe", "ignore"] });
    const timer = setTimeout(() => resolve(""), TIMEOUT_MS);
    let printed = "";
    const finish = () => (clearTimeout(timer), resolve(printed));
    child.on("error", finish).on("close", finish);
    child.stdout.setEncoding("utf8").on("data", (piece) => (printed += piece));
    child.stdin.on("error", () => {});
    child.stdin.end(JSON.stringify(payload));
  }).then((printed) => JSON.parse(printed || "{}"));

export const Wipsnap = async ({ directory }) => {
  // A subagent is a session of its own, and its calls belong to the one that started it.
  const parents = new Map();
  const rootOf = (id) => (parents.has(id) ? rootOf(parents.get(id)) : id);
  const actor = (id) => ({ session: rootOf(id), subagent: parents.has(id) ? id : undefined });
  const models = new Map();
  const open = new Set();

  // Events are not waited for, so the queue keeps a failed call's end ahead of the next call's start.
  let queue = Promise.resolve({});
  const report = (describe) =>
    (queue = queue.then(describe).then((payload) => (payload ? runHook({ cwd: directory, ...payload }) : {})).catch(() => ({})));
  const call = (event, { tool, sessionID, callID }, input) => ({
    event,
    ...actor(sessionID),
    model: models.get(sessionID),
    call: callID,
    tool,
    input,
  });

  return {
    config: async (config) => {
      if (SERVES_MCP) config.mcp = { wipsnap: { type: "local", command: [COMMAND[0], "mcp"] }, ...config.mcp };
    },
    "chat.message": async (input, output) => {
      const part = output?.parts?.find((part) => part.type === "text");
      const { notice } = await report(() => {
        models.set(input.sessionID, (input.model ?? output.message?.model)?.modelID);
        return { event: "prompt", ...actor(input.sessionID), turn: output.message?.id ?? input.messageID, prompt: part?.text };
      });
      if (notice && part) part.text += `\n\n${notice}`;
    },
    "tool.execute.before": async (input, output) => {
      const { refusal } = await report(() => (open.add(input.callID), call("before-tool", input, output.args)));
      if (refusal) throw new Error(refusal);
    },
    "tool.execute.after": async (input, output) => {
      const { notice } = await report(() => (open.delete(input.callID), call("after-tool", input, input.args)));
      if (notice && typeof output?.output === "string") output.output += `\n\n${notice}`;
    },
    event: async ({ event }) => {
      const { info, part, sessionID } = event.properties ?? {};
      if (event.type.startsWith("session.") && info?.parentID) parents.set(info.id, info.parentID);
      if (event.type === "session.idle") await report(() => ({ event: "turn-end", ...actor(sessionID) }));
      if (part?.type === "tool" && part.state?.status === "error") {
        await report(() => open.delete(part.callID) && call("after-tool", part, part.state.input));
      }
    },
    dispose: () => queue,
  };
};
