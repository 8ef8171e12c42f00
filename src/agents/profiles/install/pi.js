// Written by `wipsnap install pi`, which overwrites it. `wipsnap uninstall pi` removes it.
import { execFile } from "node:child_process";

/**
 * @typedef {{ notice?: string, refusal?: string }} Answer
 * @typedef {{ cwd: string, model?: { id: string }, sessionManager: { getSessionId(): string } }} Context
 * @typedef {{ prompt?: string, toolName?: string, toolCallId?: string, input?: unknown, content?: unknown[] }} Event
 * @typedef {{ on(name: string, handler: (event: Event, context: Context) => Promise<unknown>): void }} Pi
 */

/** @type {string[]} */
const COMMAND = [/* command */];
const TIMEOUT_MS = 10000;

/**
 * Runs the hook, and never rejects: a handler that throws would block the agent's tool.
 * @param {string} event
 * @param {Context} context
 * @param {object} [fields]
 * @returns {Promise<Answer>}
 */
const report = (event, { cwd, model, sessionManager }, fields) =>
  new Promise((resolve) => {
    const child = execFile(COMMAND[0], COMMAND.slice(1), { timeout: TIMEOUT_MS }, (_, printed) => resolve(printed));
    child.stdin?.on("error", () => {});
    child.stdin?.end(JSON.stringify({ event, cwd, model: model?.id, session: sessionManager.getSessionId(), ...fields }));
  })
    .then((printed) => JSON.parse(printed || "{}"))
    .catch(() => ({}));

/** @param {Event} event */
const callOf = ({ toolName, toolCallId, input }) => ({ tool: toolName, call: toolCallId, input });

/** @param {Pi} pi */
export default function (pi) {
  pi.on("session_start", async (_, context) => void (await report("session-start", context)));
  pi.on("before_agent_start", async ({ prompt }, context) => {
    const { notice } = await report("prompt", context, { prompt });
    return notice ? { message: { customType: "wipsnap", content: notice, display: true } } : undefined;
  });
  pi.on("tool_call", async (event, context) => {
    const { refusal } = await report("before-tool", context, callOf(event));
    return refusal ? { block: true, reason: refusal } : undefined;
  });
  pi.on("tool_result", async (event, context) => {
    const { notice } = await report("after-tool", context, callOf(event));
    return notice ? { content: [...(event.content ?? []), { type: "text", text: notice }] } : undefined;
  });
  pi.on("agent_end", async (_, context) => void (await report("turn-end", context)));
  pi.on("session_shutdown", async (_, context) => void (await report("session-end", context)));
}
