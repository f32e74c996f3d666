// What surrounds every view: the menu, the banners, and how fresh the figures are.

import { h, patch } from "./dom.js";
import { bytes, time } from "./format.js";
import { chosenVhost, here, href } from "./location.js";
import { MENU } from "./routes.js";
import { button, code } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "./page.js" */
/** @import { Overview } from "./types.js" */

export class Shell {
  #brand = h("a", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Leveret");
  #menu = h("nav", { "aria-label": "Main" });
  #freshness = h("span", { class: "freshness" });
  #blocked = h("div", { class: "banner bad", role: "alert", hidden: true });
  #draining = h("div", { class: "banner warn", role: "alert", hidden: true });
  #outage = h("div", { class: "banner warn", role: "alert", hidden: true });
  #inMemory = h("p", { class: "hint warn", hidden: true }, "In memory: a restart keeps nothing.");
  #main = h("main", { tabindex: -1 });
  #toggle = h("button", { class: "toggle", onclick: () => this.#openMenu() }, "Menu");
  /** @type {Page | undefined} */
  #shown;
  #shownAt = 0;
  #hasMqtt = false;

  /**
   * @param {string} user
   * @param {{ logOut: () => void, pause: (isPaused: boolean) => void }} actions
   */
  constructor(user, { logOut, pause }) {
    const onchange = (/** @type {{ target: HTMLInputElement }} */ { target }) =>
      pause(target.checked);
    this.element = h(
      "div",
      { class: "shell" },
      h("button", { class: "skip", onclick: () => this.#main.focus() }, "Skip to content"),
      h(
        "aside",
        {},
        this.#brand,
        this.#freshness,
        this.#toggle,
        this.#menu,
        h(
          "footer",
          {},
          this.#inMemory,
          h(
            "label",
            { class: "check" },
            h("input", { type: "checkbox", onchange }),
            "Pause updates",
          ),
          h("div", {}, h("bdi", {}, user), button("Log out", logOut, "small")),
        ),
      ),
      h(
        "div",
        {},
        h("div", { class: "banners" }, this.#outage, this.#blocked, this.#draining),
        this.#main,
      ),
    );
  }

  /**
   * Marks the way to a page that is still to be read.
   * @param {Page} page
   */
  enter(page) {
    this.#openMenu(false);
    this.#main.ariaBusy = "true";
    this.#drawMenu(page);
  }

  /**
   * @param {Page} page
   * @param {Child} content
   * @param {boolean} isPaused
   */
  show(page, content, isPaused) {
    this.#shownAt = Date.now();
    this.#put(page, content);
    this.#outage.hidden = true;
    this.#main.classList.remove("stale");
    this.#tell(isPaused ? "warn" : "good", `${isPaused ? "Paused" : "Live"} ${time(Date.now())}`);
  }

  /**
   * Says that what is on screen is not live, and why.
   * @param {Page} page
   * @param {string} why
   */
  showOutage(page, why) {
    if (page !== this.#shown) this.#main.replaceChildren();
    const since = this.#main.hasChildNodes() && `What you see is from ${time(this.#shownAt)}. `;
    patch(this.#outage, [h("strong", {}, why), " ", since, "Trying again…"]);
    this.#outage.hidden = false;
    this.#blocked.hidden = this.#draining.hidden = true;
    this.#main.classList.add("stale");
    this.#tell("bad", "Not live");
  }

  /**
   * Shows the banners and the entries of the menu that the broker's state calls for.
   * @param {Overview["leveret"] | undefined} broker
   */
  showState(broker) {
    this.#blocked.hidden = this.#draining.hidden = true;
    if (!broker) return;
    this.#inMemory.hidden = !broker.in_memory;
    this.#hasMqtt = !!broker.mqtt;
    if (this.#shown) this.#drawMenu(this.#shown);
    this.#showBlocked(broker);
    this.#showDraining(broker);
  }

  /** @param {Overview["leveret"]} broker */
  #showDraining({ draining }) {
    this.#draining.hidden = !draining;
    if (!draining) return;
    patch(this.#draining, [
      h("strong", {}, "The broker is draining."),
      " It refuses new connections, and closes the others. To end that, run ",
      [code("leveret drain --cancel"), "."],
    ]);
  }

  /** @param {Overview["leveret"]} broker */
  #showBlocked(broker) {
    this.#blocked.hidden = !broker.blocked;
    if (!broker.blocked) return;
    let advice = `At least ${bytes(broker.disk_free_limit_bytes ?? 0)} must stay free. Make room on the disk.`;
    if (broker.blocked.resource === "memory") {
      advice = `The limit is ${bytes(broker.memory_limit_bytes)}. Consume or purge messages, or raise it.`;
    } else if (broker.blocked.reason === "the disk is slow") {
      advice = "It has left a request unanswered for 10 seconds. Check the device.";
    }
    const title = `Publishers are blocked: ${broker.blocked.reason}.`;
    patch(this.#blocked, [h("strong", {}, title), " ", advice]);
  }

  /**
   * @param {Page} page
   * @param {Child} content
   */
  #put(page, content) {
    const isNew = page !== this.#shown;
    if (isNew) this.#main.replaceChildren();
    patch(this.#main, content);
    this.#drawMenu(page);
    this.#main.ariaBusy = null;
    document.title = `${this.#main.querySelector("h1")?.textContent} · Leveret`;
    if (isNew && this.#shown) {
      this.#main.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    this.#shown = page;
  }

  /** @param {Page} page */
  #drawMenu(page) {
    const [section = ""] = here().parts;
    const query = { vhost: chosenVhost() };
    this.#brand.href = href([], query);
    const groups = MENU.map((group) =>
      group
        .filter(([, , ...tags]) => !tags.length || tags.some((tag) => page.may(tag)))
        .filter(([part]) => part !== "mqtt" || this.#hasMqtt || part === section)
        .map(([part, label]) => {
          const target = href([part], query);
          return h("a", { href: target, "aria-current": part === section && "page" }, label);
        }),
    );
    patch(
      this.#menu,
      groups.map((links) => h("div", {}, links)),
    );
  }

  #openMenu(isOpen = this.#toggle.ariaExpanded !== "true") {
    this.#toggle.ariaExpanded = String(isOpen);
  }

  /**
   * @param {string} tone
   * @param {string} text
   */
  #tell(tone, text) {
    this.#freshness.className = `freshness ${tone}`;
    this.#freshness.textContent = text;
  }
}
