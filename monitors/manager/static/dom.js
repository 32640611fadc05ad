// The only way that anything gets onto the page. A string among the children becomes a text node, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, attempt(value));
    else if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== null && child !== false));
  return node;
}

// As in element("p.soft", {title: "..."}, "text"). A function among the attributes listens for that event.
export function element(selector = "", attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  return fill(node, attributes, children);
}

export function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Leaves alone what has not changed, so that the reader's selection survives a refresh.
export function update(parent, ...children) {
  children.forEach((child, place) => {
    const old = parent.children[place];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

export function notify(message) {
  const notice = document.getElementById("notice");
  notice.textContent = message;
  notice.hidden = !message;
}

// Says what was done, until the person goes elsewhere. With no words, it says nothing.
export function announce(...words) {
  const bar = document.getElementById("done");
  bar.replaceChildren(element("span.name", {}, words));
  bar.hidden = !words.length;
}

export const redraw = () => dispatchEvent(new Event("redraw"));

export function done(message) {
  redraw();
  announce(message);
}

// Also to the page that is shown, which is then asked for again.
export function go(page, query) {
  if (address(page, query) !== location.hash) history.pushState(null, "", address(page, query));
  dispatchEvent(new Event("hashchange"));
}

export function attempt(work) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    if (["click", "submit", "hashchange", "session"].includes(event?.type)) notify("");
    try {
      await work(event);
    } catch (error) {
      if (error.status !== 401) notify(error.message);
    }
  };
}

export const card = (title, ...children) => element("section.card.stack", {}, element("h2", {}, title), children);
export const code = (text) => element("code", {}, text);
export const soft = (...children) => element("span.soft", {}, children);
export const pill = (tone, text) => element(`span.pill.${tone}`, {}, text);
export const action = (text, click, kind = "") => element(`button.plain${kind}`, { click }, text);
export const link = (page, query, ...children) => element("a.name", { href: address(page, query) }, children);
export const address = (page, query) => `#${page}?${new URLSearchParams(query)}`;
export const swatch = (colour) => element("i", { style: { background: `var(--${colour})` } });

export function meter(share, tone) {
  const width = `${Math.min(100, 100 * share).toFixed(1)}%`;
  return element(tone ? `.meter.${tone}` : ".meter", {}, element("", { style: { width } }));
}

export function pager(page, query, next, more = {}) {
  const { after, after_version: _, ...first } = query;
  return element(
    ".row.actions",
    {},
    Boolean(after) && link(page, first, "First page"),
    next !== null && link(page, { ...first, after: next, ...more }, "Next page"),
  );
}

export function table(titles, rows, whenEmpty) {
  if (!rows.length) return element(".card.empty", {}, whenEmpty);
  const head = element(
    "thead",
    {},
    element(
      "tr",
      {},
      titles.map((title) => element("th", {}, title)),
    ),
  );
  // On a phone each cell has its title beside it.
  const tableRow = (cells) =>
    element(
      "tr",
      {},
      cells.map((cell, at) => element("td", { "data-title": titles[at] }, cell)),
    );
  return element(".card.scroll", {}, element("table", {}, head, element("tbody", {}, rows.map(tableRow))));
}
