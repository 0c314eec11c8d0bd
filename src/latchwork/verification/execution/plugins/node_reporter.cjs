// A reporter for `node --test` that prints nothing and appends each test to our report.
"use strict";
const fs = require("fs");
const path = require("path");
const { fileURLToPath } = require("url");
const Report = require("./report.cjs");

const report = new Report(process.env.LATCHWORK_NODE_REPORT);
const titles = [];
const errorOutput = new Map();
let ok = true;

function describe(error) {
  const cause = error.cause ?? error;
  return String(cause.stack ?? cause);
}

function record({ type, data }) {
  const file = data?.file && (data.file.startsWith("file:") ? fileURLToPath(data.file) : path.resolve(data.file));
  if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
  if (type === "test:stderr") errorOutput.set(file, ((errorOutput.get(file) ?? "") + data.message).slice(-3000));
  if (type !== "test:pass" && type !== "test:fail") return;

  const { error, type: kind } = data.details;
  const outcome = data.skip || data.todo ? "skipped" : error ? "failed" : "passed";
  const isFile = data.nesting === 0 && path.resolve(data.name) === file;
  if (outcome === "failed") ok = false;
  if (error?.failureType === "subtestsFailed" || (kind === "suite" && outcome === "passed")) return;
  // A plain script is one test. A file of node:test that is reported whole ran none.
  if (isFile && !error && fs.readFileSync(file, "utf8").includes("node:test")) return;
  const name = isFile ? "" : [...titles.slice(0, data.nesting), data.name].join(" > ");
  report.append({ outcome, file, name, message: error ? (isFile && errorOutput.get(file)) || describe(error) : "" });
}

module.exports = async function* (events) {
  for await (const event of events) report.guard(record)(event);
  report.guard(() => report.append({ end: ok }))();
};
