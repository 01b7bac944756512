// Answers each line of settings on stdin with the command line that sandbox-runtime makes of it.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { SandboxManager } = await import(pathToFileURL(process.argv[2]));
for await (const line of createInterface({ input: process.stdin })) {
  try {
    SandboxManager.updateConfig(JSON.parse(line));
    const command = await SandboxManager.wrapWithSandbox('exec "$@"', "/bin/sh");
    SandboxManager.cleanupAfterCommand();
    console.log(JSON.stringify({ command }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error?.message ?? error) }));
  }
}
