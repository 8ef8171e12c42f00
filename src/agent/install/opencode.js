// Written by `wipsnap install opencode`, which overwrites it. `wipsnap uninstall opencode` removes it.
import { spawn } from "node:child_process";

const COMMAND = [/* command */];
const TIMEOUT_MS = 10000;

export const Wipsnap = async ({ directory }) => {
  // Never rejects: a handler that throws would block the agent's tool.
  const report = (describe) =>
    new Promise((resolve) => {
      try {
        const payload = describe();
        if (!payload) return resolve();
        const child = spawn(COMMAND[0], COMMAND.slice(1), { stdio: ["pipe", "ignore", "ignore"] });
        const timer = setTimeout(resolve, TIMEOUT_MS);
        const finish = () => (clearTimeout(timer), resolve());
        child.on("error", finish).on("exit", finish);
        child.stdin.on("error", () => {});
        child.stdin.end(JSON.stringify({ cwd: directory, ...payload }));
      } catch {
        resolve();
      }
    });
  const call = (event, { tool, sessionID, callID }, input) => ({ event, session: sessionID, call: callID, tool, input });

  return {
    "chat.message": (input, output) =>
      report(() => ({
        event: "prompt",
        session: input.sessionID,
        turn: output.message?.id ?? input.messageID,
        prompt: output.parts?.find((part) => part.type === "text")?.text,
      })),
    "tool.execute.before": (input, output) => report(() => call("before-tool", input, output.args)),
    "tool.execute.after": (input) => report(() => call("after-tool", input, input.args)),
    event: ({ event }) =>
      report(() => event.type === "session.idle" && { event: "turn-end", session: event.properties.sessionID }),
  };
};
