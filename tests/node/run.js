// One debug run with Microsoft's test client. Prints every message that came, for the caller to validate.
// Usage: node run.js CUDAP PROGRAM SOURCE LINE
import assert from "node:assert/strict";
import process from "node:process";
import { DebugClient } from "@vscode/debugadapter-testsupport";

const [cudap, program, path, lineText] = process.argv.slice(2);
const line = Number(lineText);
const client = new DebugClient(cudap, "dap", "cudap");
client.defaultTimeout = 30_000;

const messages = [];
const dispatch = client.dispatch.bind(client);
client.dispatch = (body) => {
  messages.push(JSON.parse(body));
  dispatch(body);
};

await client.start();
await client.hitBreakpoint({ program }, { path, line });
const threadId = (await client.threadsRequest()).body.threads[0].id;
const [, stack] = await Promise.all([
  client.nextRequest({ threadId }),
  client.assertStoppedLocation("step", { path, line: line + 1 }),
]);
const { scopes } = (await client.scopesRequest({ frameId: stack.body.stackFrames[0].id })).body;
const { variables } = (await client.variablesRequest({ variablesReference: scopes[0].variablesReference })).body;
assert.equal(variables.find(({ name }) => name === "scaled").value, "0");

const [, , exited] = await Promise.all([
  client.continueRequest({ threadId }),
  client.assertOutput("stdout", "cudaSuccess, 0 wrong\n"),
  client.waitForEvent("exited"),
]);
assert.equal(exited.body.exitCode, 0);
await client.stop();
process.stdout.write(JSON.stringify(messages));
