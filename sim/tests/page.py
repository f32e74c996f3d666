"""Lays out the page of a run in Chromium, and measures it: page.py LEVERET_SIM"""

import html
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

QUEUE = '"<script>document.body.remove()</script>"'
SCENARIO = f"""leveret-scenario 1
set storage
a1 queue.declare queue={QUEUE} durable
a1 publish key={QUEUE} persistent
b stall ms=5
b1 get queue={QUEUE}
wait ms=50
crash
"""

# The page has no script of its own, so a copy gets this one.
MEASURE = """<script>
const middle = (box) => box.left + box.width / 2;
const lanes = Object.fromEntries([...document.querySelectorAll(".names b")]
  .map((name) => [name.textContent, middle(name.getBoundingClientRect())]));
const arrows = [...document.querySelectorAll(".request, .output, .disk")].map((row) => {
  const cell = row.querySelector("i"), line = getComputedStyle(cell, "::before");
  const from = cell.getBoundingClientRect().left + parseFloat(line.left);
  const lane = row.querySelector("small")?.textContent[0] ?? "disk";
  return { lane: row.textContent.includes("auditor") ? "auditor" : lane, from,
           to: from + parseFloat(line.width) };
});
const colour = (kind) => getComputedStyle(document.querySelector(kind)).color;
document.title = JSON.stringify({
  lanes, arrows, text: document.body.innerText,
  colours: [".request", ".output", ".disk", ".fault"].map(colour),
  fetched: performance.getEntriesByType("resource").length,
  overflow: document.documentElement.scrollWidth - innerWidth,
});
</script>"""


def measure(simulator: str, folder: Path) -> Any:
    scenario, page = folder / "page.scenario", folder / "page.html"
    scenario.write_text(SCENARIO)
    subprocess.run([simulator, "run", scenario, "--html", page], check=True)
    page.write_text(page.read_text() + MEASURE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom window-size=1280,800"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = ["chromium-headless-shell", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={folder / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
    title = re.search("<title>(.*?)</title>", dom)
    assert title, dom
    return json.loads(html.unescape(title[1]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        page = measure(sys.argv[1], Path(folder))
    lanes = page["lanes"]
    assert sorted(lanes, key=lanes.get) == ["broker", "disk", "a", "b", "auditor"], lanes
    assert {arrow["lane"] for arrow in page["arrows"]} == set(lanes) - {"broker"}
    for arrow in page["arrows"]:
        assert abs(arrow["from"] - lanes["broker"]) <= 1, arrow
        assert abs(arrow["to"] - lanes[arrow["lane"]]) <= 1, arrow
    assert len(set(page["colours"])) == 4, page["colours"]
    assert QUEUE in page["text"] and "the power fails" in page["text"]
    assert page["fetched"] == 0 and page["overflow"] <= 0
    print(f"the page has {len(page['arrows'])} arrows, each between its lanes")


if __name__ == "__main__":
    main()
