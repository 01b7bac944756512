// Under `view`: fetch the page again when it has changed, and swap in the parts that differ.
const POLL_MS = 1500;

async function fetched(path) {
  const response = await fetch(path, { cache: "no-store" });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
}

// The innermost named things at the top of the window, any of which can hold the reader's place.
function landmarks() {
  const line = document.querySelector("header").offsetHeight;
  return [...document.querySelectorAll("main [id]")]
    .filter((one) => one.checkVisibility())
    .map((one) => [one.id, one.getBoundingClientRect()])
    .filter(([, box]) => box.bottom > line)
    .sort(([, a], [, b]) => Math.abs(a.top - line) - Math.abs(b.top - line));
}

function swap(old, part) {
  const inPart = (one) => one.id && part.querySelector(`#${CSS.escape(one.id)}`);
  const active = old.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = [...old.querySelectorAll(".scroll")].map((one) => [inPart(one), one.scrollLeft]);
  for (const one of old.querySelectorAll("details[open]")) inPart(one)?.setAttribute("open", "");
  const focus = active?.matches("summary")
    ? inPart(active.parentElement)?.firstElementChild
    : active && inPart(active);
  old.replaceWith(part);
  for (const [one, left] of scrolled) if (one) one.scrollLeft = left;
  if (focus) focus.focus({ preventScroll: true });
}

function update(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const marks = scrollY ? landmarks() : [];
  for (const part of partsOf(page)) {
    if (served.get(part.id) === part.outerHTML) continue;
    served.set(part.id, part.outerHTML);
    swap(byId(part.id), part);
  }
  showGrid(JSON.parse(page.getElementById("data").textContent));
  document.title = page.title;
  document.body.dataset.stamp = page.body.dataset.stamp;
  const [id, box] = marks.find(([id]) => byId(id)) ?? [];
  if (id) scrollBy(0, byId(id).getBoundingClientRect().top - box.top);
}

const isLive = () => byId("live").getAttribute("aria-pressed") === "true";

async function follow() {
  let trouble = "";
  try {
    if (isLive() && !document.hidden && (await fetched("/stamp")) !== document.body.dataset.stamp) {
      const html = await fetched("/");
      if (isLive()) update(html);
    }
  } catch (error) {
    const why = error instanceof TypeError ? "harnessopt view does not answer" : error.message;
    trouble = `Not up to date: ${why}`;
  }
  if (byId("trouble").textContent !== trouble) byId("trouble").textContent = trouble;
  setTimeout(follow, POLL_MS);
}

byId("live").hidden = false;
byId("live").addEventListener("click", () => byId("live").setAttribute("aria-pressed", !isLive()));
setTimeout(follow, POLL_MS);
