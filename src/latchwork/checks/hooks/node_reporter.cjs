// A reporter for `node --test` that prints nothing and appends each test to our report.
"use strict";
const fs = require("fs");
const path = require("path");

const report = process.env.LATCHWORK_NODE_REPORT;
const append = (event) => fs.appendFileSync(report, JSON.stringify(event) + "\n");

function describe(error) {
  const cause = error.cause ?? error;
  return String(cause.stack ?? cause).slice(0, 6000);
}

module.exports = async function* (events) {
  const titles = [];
  const errorOutput = new Map();
  let ok = true;
  for await (const { type, data } of events) {
    const file = data?.file && path.resolve(data.file.replace(/^file:\/\//, ""));
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type === "test:stderr") errorOutput.set(file, ((errorOutput.get(file) ?? "") + data.message).slice(-3000));
    if (type !== "test:pass" && type !== "test:fail") continue;

    const { error, type: kind } = data.details;
    const outcome = data.skip || data.todo ? "skipped" : error ? "failed" : "passed";
    const isFile = data.nesting === 0 && path.resolve(data.name) === file;
    if (outcome === "failed") ok = false;
    if (error?.failureType === "subtestsFailed" || (kind === "suite" && outcome === "passed")) continue;
    // A plain script is one test. A file of node:test that is reported whole ran none.
    if (isFile && !error && fs.readFileSync(file, "utf8").includes("node:test")) continue;
    const name = isFile ? "" : [...titles.slice(0, data.nesting), data.name].join(" > ");
    append({ outcome, file, name, message: error ? (isFile && errorOutput.get(file)) || describe(error) : "" });
  }
  append({ end: ok });
};
