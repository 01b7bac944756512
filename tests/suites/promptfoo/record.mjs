// Records promptfoo's own verdict on each output in cases.json. See docs/development.md.
// Usage: node record.mjs FOLDER, where promptfoo is installed in FOLDER/node_modules.
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { registerHooks } from "node:module";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";

const home = mkdtempSync(join(tmpdir(), "promptfoo-"));
for (const name of Object.keys(process.env)) if (name !== "PATH") delete process.env[name];
Object.assign(process.env, {
  HOME: home,
  PROMPTFOO_CONFIG_DIR: home,
  PROMPTFOO_DISABLE_TELEMETRY: "1",
  PROMPTFOO_DISABLE_UPDATE: "1",
  PROMPTFOO_DISABLE_REMOTE_GENERATION: "1",
  PROMPTFOO_PYTHON: "python3",
});
globalThis.fetch = async () => new Response("{}"); // it reports even that telemetry is off

// promptfoo does not export its reader of a table's `__expected` cell.
registerHooks({
  load(url, context, next) {
    const loaded = next(url, context);
    if (!String(loaded.source).includes("\nfunction assertionFromString(")) return loaded;
    return { ...loaded, source: `${loaded.source}\nglobalThis.fromCell = assertionFromString;` };
  },
});

const installed = resolve(process.argv[2], "node_modules/promptfoo");
const { version } = JSON.parse(readFileSync(join(installed, "package.json")));
process.chdir(home); // where it finds no .env
const { assertions } = await import(pathToFileURL(join(installed, "dist/src/index.js")));

async function verdict({ cell, test }, output) {
  try {
    test = cell ? { assert: [globalThis.fromCell(cell)] } : structuredClone(test);
    const given = { prompt: "Hi", providerResponse: { output }, test: { vars: {}, ...test } };
    return (await assertions.runAssertions(given)).pass;
  } catch {
    return "error";
  }
}

const here = (name) => new URL(name, import.meta.url);
const verdicts = [];
for (const one of JSON.parse(readFileSync(here("cases.json")))) {
  const found = [];
  for (const output of one.outputs) found.push(await verdict(one, output));
  verdicts.push(JSON.stringify(found));
}
const listed = verdicts.join(",\n");
writeFileSync(here("verdicts.json"), `{"version": "${version}", "verdicts": [\n${listed}\n]}\n`);
process.exit(0);
