// What every part of the page shares, the theme, and folded parts that must open by themselves.
const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en");

// Children are nodes or text, and never markup.
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Choices are pairs of a value and its label. An open list is left alone if they are the same.
function offer(select, choices, value) {
  const signature = JSON.stringify(choices);
  if (select.dataset.choices !== signature) {
    select.dataset.choices = signature;
    select.replaceChildren(...choices.map(([value, label]) => element("option", { value }, label)));
  }
  select.value = value;
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : systemIsDark.matches;
}
const showTheme = () => byId("theme").setAttribute("aria-pressed", isDark());
systemIsDark.addEventListener("change", showTheme);
byId("theme").addEventListener("click", () => {
  document.documentElement.dataset.theme = isDark() ? "light" : "dark";
  showTheme();
});
byId("theme").hidden = false;
showTheme();

function openLinked(hash) {
  const target = byId(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}
addEventListener("click", (event) => openLinked(event.target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => openLinked(location.hash));
openLinked(location.hash);

// Paper has no folds, but a hundred diffs are too many: it gets the kept edits and the figures.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll(".more:not([open]), .depth-0 > details:not([open])")];
  for (const one of folded) one.open = true;
  addEventListener("afterprint", () => folded.forEach((one) => (one.open = false)), { once: true });
});
