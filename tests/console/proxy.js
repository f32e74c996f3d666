// Servers of a test's own on loopback, and a proxy in front of a broker.

import { once } from "node:events";
import { createServer, request } from "node:http";

/** Serves `handler` on a free port of loopback. */
export async function serve(handler) {
  // Closing an idle connection would race with the client's next request on it.
  const server = createServer({ keepAliveTimeout: 0 }, handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  const stop = () => server.close().closeAllConnections();
  return { url: `http://127.0.0.1:${server.address().port}`, stop };
}

/** Serves the broker under /mq/, and nothing else. While the broker is gone, it answers 502. */
export function proxyTo(broker) {
  return serve((from, to) => {
    const { method, url } = from;
    if (!url.startsWith("/mq/")) return to.writeHead(404).end();
    const headers = { ...from.headers, "X-Forwarded-For": from.socket.remoteAddress };
    const onward = request(broker.ready.http_url + url.slice(3), { method, headers }, (answer) =>
      answer.pipe(to.writeHead(answer.statusCode, answer.headers)),
    );
    from.pipe(onward).on("error", () => {
      if (to.headersSent) to.destroy();
      else to.writeHead(502, { "Content-Type": "text/html" }).end("<h1>Bad Gateway</h1>");
    });
  });
}
