// The console on a disk that another program has filled to the last byte.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { rm, rmdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { bodies, Broker, drain, newDirectory, scenario, send } from "../harness.js";

const SIZE = 64 << 20;

/** Its data is on a tmpfs in a mount namespace of its own, which goes with the process that holds it. */
class OnSmallDisk extends Broker {
  #holder;
  #mountPoint;

  static async start() {
    const broker = new OnSmallDisk();
    await broker.#mount();
    broker.directory = await newDirectory();
    await broker.restart();
    return broker;
  }

  async #mount() {
    this.#mountPoint = await newDirectory();
    const script = `mount -t tmpfs -o size=${SIZE} tmpfs "$0" && echo mounted && read -r _`;
    const command = ["--map-root-user", "--mount", "sh", "-c", script, this.#mountPoint];
    this.#holder = spawn("unshare", command, { stdio: ["pipe", "pipe", "inherit"] });
    await once(this.#holder.stdout, "readable");
    assert.ok(this.#holder.stdout.read(), "the tmpfs is mounted");
  }

  #onDisk(name) {
    return join(`/proc/${this.#holder.pid}/root`, this.#mountPoint, name);
  }

  restart() {
    return this.launch(
      ...["--http-listen", "127.0.0.1:0", "--data-dir", this.#onDisk("data")],
      ...["--disk-free-limit", "8MiB", "--memory-limit", "32MiB"],
    );
  }

  takeTheLastByte() {
    return assert.rejects(writeFile(this.#onDisk("ballast"), Buffer.alloc(SIZE)), /ENOSPC/);
  }

  makeRoom() {
    return rm(this.#onDisk("ballast"));
  }

  async stop() {
    await super.stop();
    this.#holder.stdin.end();
    await rmdir(this.#mountPoint);
  }
}

scenario(
  "a full disk is named, loses no message, and ends by itself",
  async (ui, broker) => {
    const channel = await broker.channel();
    const sent = Array.from({ length: 100 }, (_, index) => String(index).padEnd(20_000));
    for (const queue of ["from", "to", "junk"]) await channel.assertQueue(queue);
    for (const queue of ["from", "junk"])
      await send(channel, "", queue, sent, { persistent: true });
    await broker.takeTheLastByte();
    await ui.see(/Publishers are blocked: .*disk/, ui.page.getByRole("alert"));

    ui.expectFailure("503");
    await ui.visit("queues/%2F/from/messages");
    await ui.page.getByRole("article").first().waitFor();
    await ui.press("Publish");
    await ui.submit({ Body: "late" });
    await ui.see(/disk/, ui.dialog.getByRole("alert"));
    await ui.visit("queues/%2F/from");
    await ui.press("Move");
    await ui.submit({ "To queue": "to" });
    await ui.see("This moves 100 messages", ui.dialog);
    await ui.submit({});
    await ui.see("Moved 0 messages", ui.dialog);
    await ui.see("the disk alarm is on", ui.dialog);
    await ui.press("Close", ui.dialog);

    await ui.visit("queues/%2F/junk");
    await ui.press("Purge");
    await ui.see("now 100 messages", ui.dialog);
    await ui.submit({}, "purged");
    await ui.see("Publishers are blocked");
    await broker.makeRoom();
    await ui.see("Publishers are blocked", ui.page, false);
    await ui.visit("queues/%2F/from");
    await ui.press("Move");
    await ui.submit({ "To queue": "to" });
    await ui.see("This moves 100 messages", ui.dialog);
    await ui.submit({}, "Moved 100 messages");

    ui.expectFailure("net::ERR_");
    await broker.kill();
    await broker.restart();
    const after = await broker.channel();
    assert.deepEqual(bodies(await drain(after, "to")), sent);
    for (const queue of ["from", "junk"]) assert.deepEqual(await drain(after, queue), []);
  },
  { start: OnSmallDisk.start },
);
