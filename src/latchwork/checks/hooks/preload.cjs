// Loaded into every node process of a test run. Acts only in jest, vitest and `node --test`.
"use strict";
const fs = require("fs");
const path = require("path");

const folder = process.env.LATCHWORK_REPORTS;
const script = process.argv[1] || "";
const isWatchFlag = (word) => /^--watch(All)?(=true)?$/.test(word);

// Claims the run: workers, and runners that the tests start, find no folder to report to.
function startReport(runner) {
  delete process.env.LATCHWORK_REPORTS;
  const file = path.join(folder, `${Date.now()}-${process.pid}.jsonl`);
  append(file, { start: runner });
  return file;
}

function append(file, event) {
  fs.appendFileSync(file, JSON.stringify(event) + "\n");
}

function addArguments(...words) {
  process.argv = process.argv.filter((word) => !isWatchFlag(word));
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...words);
}

function jest() {
  addArguments("--watchAll=false");
  if (process.argv.some((word) => /^--(json|output-?[fF]ile)/.test(word))) return;
  const report = startReport("jest");
  const results = report + ".jest";
  addArguments("--json", `--outputFile=${results}`);
  process.on("exit", () => {
    if (!fs.existsSync(results)) return;
    const run = JSON.parse(fs.readFileSync(results, "utf8"));
    for (const { name: file, status, message, assertionResults: tests } of run.testResults) {
      for (const test of tests) {
        const outcome = ["passed", "failed"].includes(test.status) ? test.status : "skipped";
        const name = [...test.ancestorTitles, test.title].join(" > ");
        append(report, { outcome, file, name, message: test.failureMessages.join("\n").slice(0, 6000) });
      }
      if (status === "failed" && !tests.some((test) => test.status === "failed")) {
        append(report, { outcome: "failed", file, message: message.slice(0, 6000) });
      }
    }
    append(report, { end: run.success });
  });
}

function vitest() {
  process.env.LATCHWORK_VITEST_REPORT = startReport("vitest");
  if (["watch", "dev"].includes(process.argv[2])) process.argv[2] = "run";
  addArguments(`--reporter=${path.join(__dirname, "vitest_reporter.mjs")}`);
  if (!process.argv.includes("--run")) addArguments("--run");
}

// Node has read its options by now, so it is started again with one more reporter.
function nodeTest() {
  const options = process.execArgv.filter((word) => !isWatchFlag(word));
  const given = [...options, ...(process.env.NODE_OPTIONS || "").split(" ")];
  const has = (flag) => given.some((word) => word.split("=")[0] === flag);
  if (!has("--test-reporter")) options.push("--test-reporter=spec");
  if (!has("--test-reporter-destination")) options.push("--test-reporter-destination=stdout");
  options.push(`--test-reporter=${path.join(__dirname, "node_reporter.cjs")}`, "--test-reporter-destination=stdout");
  process.env.LATCHWORK_NODE_REPORT = startReport("node");
  const words = [...options, ...process.argv.slice(1)];
  process.exit(require("child_process").spawnSync(process.execPath, words, { stdio: "inherit" }).status ?? 1);
}

// Node counts a file that calls process.exit(0) as passed, whatever tests it had left.
function nodeTestFile(report) {
  delete process.env.LATCHWORK_NODE_REPORT;
  let drained = process.execArgv.includes("--test-force-exit");
  process.on("beforeExit", () => (drained = true));
  process.on("exit", (status) => {
    if (drained || status || !process.moduleLoadList.includes("NativeModule test")) return;
    append(report, { outcome: "failed", file: script, message: "process.exit() ended the file early" });
  });
}

const asksOnly = /^(--(version|help|listTests|showConfig|clearCache|init)|-[vh]|list|init)$/;
if (process.env.NODE_TEST_CONTEXT && process.env.LATCHWORK_NODE_REPORT) {
  nodeTestFile(process.env.LATCHWORK_NODE_REPORT);
} else if (folder && fs.existsSync(folder) && !process.argv.some((word) => asksOnly.test(word))) {
  if (process.execArgv.includes("--test")) {
    if (process.allowedNodeEnvironmentFlags.has("--test-reporter")) nodeTest();
  } else if (/\/(jest(\.js)?|react-scripts\/scripts\/test(\.js)?)$/.test(script)) jest();
  else if (/\/vitest(\.mjs)?$/.test(script)) vitest();
}
