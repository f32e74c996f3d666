// Three nodes on loopback. The first of them is the broker that a test talks to.

import { randomBytes, randomInt } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { Broker, newDirectory } from "./harness.js";

const NAMES = ["node-a", "node-b", "node-c"];

export class Cluster extends Broker {
  others = [new Broker(), new Broker()];

  static async start() {
    const cluster = new Cluster();
    // Peers must know each other's ports beforehand, so each cluster has an address of its own.
    const host = `127.${randomInt(1, 255)}.${randomInt(255)}.1`;
    const peers = NAMES.map((_, index) => `${host}:${25680 + index}`);
    const secret = randomBytes(32).toString("hex");
    const nodes = [cluster, ...cluster.others];
    for (const [index, node] of nodes.entries()) {
      node.directory = await newDirectory();
      await writeFile(join(node.directory, "secret"), secret, { mode: 0o600 });
      await node.launch(
        ...["--http-listen", "127.0.0.1:0", "--node-name", NAMES[index]],
        ...["--cluster-listen", peers[index], "--cluster-peers", peers.join(",")],
        ...["--cluster-secret-file", "secret"],
      );
    }
    for (const { ready } of nodes) {
      const check = `${ready.http_url}/api/health/checks/ready-to-serve-clients`;
      while (!(await fetch(check)).ok) await setTimeout(50);
    }
    return cluster;
  }

  async handOverTo(name) {
    for (;;) {
      const { leader, members } = await this.get("cluster");
      if (leader === name) return;
      const isReady = members.find((member) => member.name === name).caught_up;
      await (isReady ? this.api("POST", "cluster/handover", { to: name }) : setTimeout(50));
    }
  }

  async stop() {
    await Promise.all([super.stop(), ...this.others.map((node) => node.stop())]);
  }
}
