// Leveret as a child process. Copy this file into your own tests.

import { Buffer } from "node:buffer";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { env } from "node:process";
import { createInterface } from "node:readline";

/** Starts a broker on free ports, and resolves once it is ready. */
export async function startBroker(...flags) {
  const args = ["--listen", "127.0.0.1:0", "--test-controls", ...flags];
  const child = spawn(env.LEVERET ?? "leveret", args, { stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exited]);
  if (typeof line !== "string") throw new Error(`Leveret exited with status ${line}; see its log`);
  const ready = JSON.parse(line);

  async function control(name, body = {}) {
    const response = await globalThis.fetch(`${ready.http_url}/api/test/${name}`, {
      method: "POST",
      headers: {
        authorization: `Basic ${Buffer.from("guest:guest").toString("base64")}`,
        "content-type": "application/json",
      },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(text);
    return text && JSON.parse(text);
  }

  return {
    url: ready.amqp_url,
    advanceClock: (ms) => control("clock", { advance_ms: ms }),
    reset: () => control("reset"),
    inject: (fault, queue) => control("fault", { fault, queue }),
    async waitForDepth(queue, depth) {
      const answer = await control("wait", { queue, depth });
      if (!answer.reached) throw new Error(`${queue} has ${answer.depth} messages, not ${depth}`);
    },
    async stop() {
      child.kill();
      await exited;
    },
  };
}
