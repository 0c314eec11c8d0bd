// Every node process of a test run loads this file. It acts only in jest, vitest, mocha and `node --test`.
// It must parse on old versions of node, so it uses no recent syntax.
"use strict";
const fs = require("fs");
const path = require("path");
const Report = require("./report.cjs");

const folder = process.env.LATCHWORK_REPORTS;
const keepsGoing = process.env.LATCHWORK_KEEP_GOING === "1";
const script = process.argv[1] || "";
const report = new Report(path.join(folder || __dirname, `${Date.now()}-${process.pid}.jsonl`));
const asPattern = (text) => text.replace(/[^\w/]/g, ".");
const isWatchFlag = (word) => /^--watch(All)?(=true)?$/.test(word);

// The variable is removed, so that workers and runners that the tests start report nothing.
function claimRun() {
  delete process.env.LATCHWORK_REPORTS;
}

// Returns the test files to run, which are none if the whole suite is wanted.
function selectedFiles() {
  const file = process.env.LATCHWORK_ONLY;
  return file ? JSON.parse(fs.readFileSync(file, "utf8")).files : [];
}

function addArguments(...words) {
  process.argv = process.argv.filter((word) => !isWatchFlag(word));
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...words);
}

// Calls `observer` with the object and the arguments, before each call of one of its methods.
function before(prototype, method, observer) {
  const original = prototype[method];
  prototype[method] = function (...values) {
    report.guard(observer)(this, ...values);
    return original.apply(this, values);
  };
}

function jest() {
  addArguments("--watchAll=false");
  if (keepsGoing) {
    const isBail = (word) => /^(-b|--bail(=.*)?)$/.test(word);
    const isItsValue = (word, index) => /^(\d+|true|false)$/.test(word) && isBail(process.argv[index - 1]);
    process.argv = process.argv.filter((word, index) => !isBail(word) && !isItsValue(word, index));
    addArguments("--bail=0");
  }
  if (process.argv.some((word) => /^--(json|output-?[fF]ile)/.test(word))) return report.giveUp();
  claimRun();
  report.start("jest");
  const results = report.file + ".jest";
  addArguments(...(selectedFiles().length ? ["--watchAll=false", ...selectedFiles().map(asPattern)] : []));
  addArguments("--json", `--outputFile=${results}`);
  process.on("exit", report.guard((status) => {
    // A status of 0 without results means that a test ended the process, which leaves the report open.
    if (status || fs.existsSync(results)) recordJestResults(JSON.parse(fs.readFileSync(results, "utf8")));
  }));
}

function recordJestResults(run) {
  for (const { name: file, status, message, assertionResults: tests } of run.testResults) {
    for (const test of tests) {
      const outcome = ["passed", "failed"].includes(test.status) ? test.status : "skipped";
      const name = [...test.ancestorTitles, test.title].join(" > ");
      report.append({ outcome, file, name, message: (test.failureMessages || []).join("\n") });
    }
    if (status === "failed" && !tests.some((test) => test.status === "failed")) {
      report.append({ outcome: "failed", file, message });
    }
  }
  report.append({ end: run.success, stopped: run.testResults.length < run.numTotalTestSuites });
}

// A reporter of our own would replace the configured ones, and vite may refuse to load one from outside
// the project. So this listens where vitest hands its events to the reporters.
function vitest() {
  claimRun();
  if (["watch", "dev"].includes(process.argv[2])) process.argv[2] = "run";
  addArguments(...(process.argv.includes("--run") ? [] : ["--run"]));
  if (selectedFiles().length) addArguments("--passWithNoTests=true", ...selectedFiles());
  const entry = (name) => path.join(path.dirname(fs.realpathSync(script)), "dist", name);
  const load = new Function("url", "return import(url)");
  const loadEntry = (name) => load(require("url").pathToFileURL(entry(name)).href);
  let listening = false;
  const listen = (target) => {
    if (!listening) before(target, "report", onVitestEvent);
    listening = true;
  };
  // Only vitest 3 and 4 export the class. In the others, each built-in reporter is given its instance.
  loadEntry("node.js")
    .then((exported) => (exported.Vitest || exported.ReportersMap ? exported : loadEntry("reporters.js")))
    .then(({ Vitest, ReportersMap }) => {
      if (Vitest) return listen(Vitest.prototype);
      for (const { prototype } of Object.values(ReportersMap)) {
        if (prototype.onInit) before(prototype, "onInit", (_, instance) => listen(instance));
      }
    })
    .catch(() => {}); // The exit handler below gives the report up.
  process.on("exit", () => vitestState === "new" && report.giveUp());
}

let vitestState = "new";

function onVitestEvent(instance, event, results, errors) {
  if (vitestState === "new") {
    vitestState = "running";
    report.start("vitest");
  }
  if (keepsGoing && ["onInit", "onPathsCollected", "onTestRunStart"].includes(event)) {
    for (const { config } of [instance, ...instance.projects]) config.bail = 0;
  }
  // The first event is sent up to vitest 3, and the second from vitest 3 on.
  if (vitestState !== "running" || !["onFinished", "onTestRunEnd"].includes(event)) return;
  vitestState = "ended";
  const files = (results || []).map((result) => result.task || result);
  for (const file of files) recordVitestTask(file, file.filepath, file.projectName ? [`[${file.projectName}]`] : []);
  const ok = !(errors || []).length || Boolean(instance.config.dangerouslyIgnoreUnhandledErrors);
  report.append({ end: ok, stopped: !ok || Boolean(instance.config.bail) });
}

function recordVitestTask(task, file, titles) {
  const { errors = [], state } = task.result || {};
  const outcome = { pass: "passed", fail: "failed" }[state] || "skipped";
  if (!task.tasks || errors.length) {
    const describe = (error) => [error.stack || error.message, error.diff].filter(Boolean).join("\n");
    const name = task.filepath ? "" : titles.join(" > ");
    report.append({ outcome, file, name, message: errors.map(describe).join("\n") });
  }
  for (const child of task.tasks || []) recordVitestTask(child, file, [...titles, child.name]);
}

// Mocha takes only one reporter, so this listens to its runner. The run is claimed late, because mocha
// starts itself again when it is given options for node.
function mocha() {
  addArguments();
  const home = fs.realpathSync(script).replace(/\/(bin|lib\/cli)\/[^/]+$/, "");
  const exported = require(home);
  const Mocha = exported.prototype ? exported : exported.default;
  const { run, loadFilesAsync } = Mocha.prototype;
  Mocha.prototype.run = function (...values) {
    Mocha.prototype.run = run;
    claimRun();
    if (keepsGoing) report.guard(() => turnOffBail(this))();
    const runner = run.apply(this, values);
    report.guard(() => recordMochaRun(runner, Boolean(this.options.bail)))();
    return runner;
  };
  if (!keepsGoing || !loadFilesAsync) return;
  // A file that does not load becomes one failing test, so that the other files still run.
  Mocha.prototype.loadFilesAsync = async function (...values) {
    Mocha.prototype.loadFilesAsync = loadFilesAsync;
    const selected = selectedFiles();
    const isWanted = (file) => selected.includes(path.resolve(file));
    // A file that defines no test may set up the others.
    const isSetUp = (file) => !/\b(it|test|describe)\b/.test(fs.readFileSync(file, "utf8"));
    const files = this.files.filter((file) => !selected.length || isWanted(file) || isSetUp(file));
    for (const file of files) {
      this.files = [file];
      await loadFilesAsync.apply(this, values).catch((error) => addUnloadedFile(Mocha, this, file, error));
    }
    this.files = files;
  };
}

function addUnloadedFile(Mocha, instance, file, error) {
  const test = new Mocha.Test(`${path.relative(".", file)} did not load`, () => {
    throw error;
  });
  instance.suite.addTest(Object.assign(test, { file: path.resolve(file), isWholeFile: true }));
  // A filter or `.only` may leave that test out, and the run must fail all the same.
  process.on("exit", (status) => {
    if (test.state) return;
    console.error(error);
    report.guard(() => report.append({ outcome: "failed", file: test.file, message: error.stack }))();
    process.exit(status || 1);
  });
}

function turnOffBail(instance) {
  const visit = (suite) => {
    suite.bail(false);
    suite.suites.forEach(visit);
  };
  instance.options.bail = false;
  visit(instance.suite);
}

function recordMochaRun(runner, bails) {
  let stopped = false;
  const record = (outcome) => (test, error) => {
    const name = test.isWholeFile ? "" : test.titlePath().join(" > ");
    report.append({ outcome, file: test.file, name, message: error && (error.stack || error.message) });
    if (outcome === "failed" && bails) stopped = true;
  };
  report.start("mocha");
  runner.on("pass", report.guard(record("passed")));
  runner.on("fail", report.guard(record("failed")));
  runner.on("pending", report.guard(record("skipped")));
  runner.on("end", report.guard(() => report.append({ end: true, stopped })));
}

// Node has read its options by now, so it is started again with one more reporter.
function nodeTest() {
  const options = process.execArgv.filter((word) => !isWatchFlag(word));
  const flags = [...options, ...(process.env.NODE_OPTIONS || "").split(" ")];
  const has = (flag) => flags.some((word) => word.split("=")[0] === flag);
  if (!has("--test-reporter")) options.push("--test-reporter=spec");
  if (!has("--test-reporter-destination")) options.push("--test-reporter-destination=stdout");
  const reporter = require("url").pathToFileURL(path.join(__dirname, "node_reporter.cjs"));
  options.push(`--test-reporter=${reporter}`, "--test-reporter-destination=stdout");
  claimRun();
  report.start("node");
  const env = Object.assign({}, process.env, { LATCHWORK_NODE_REPORT: report.file });
  const files = selectedFiles().length ? selectedFiles() : process.argv.slice(1);
  const words = [...options, ...files];
  const { error, status } = require("child_process").spawnSync(process.execPath, words, { env, stdio: "inherit" });
  if (error) throw error;
  process.exit(status === null ? 1 : status);
}

// Node counts a file that calls process.exit(0) as passed, whatever tests it had left.
function nodeTestFile(shared) {
  delete process.env.LATCHWORK_NODE_REPORT;
  let drained = process.execArgv.includes("--test-force-exit");
  process.on("beforeExit", () => (drained = true));
  process.on("exit", shared.guard((status) => {
    if (drained || status || !process.moduleLoadList.includes("NativeModule test")) return;
    shared.append({ outcome: "failed", file: script, message: "process.exit() ended the file early" });
  }));
}

function attach() {
  const asksOnly = /^(--(version|help|listTests|showConfig|clearCache|init)|-[vh]|list|init)$/;
  if (process.env.NODE_TEST_CONTEXT && process.env.LATCHWORK_NODE_REPORT) {
    nodeTestFile(new Report(process.env.LATCHWORK_NODE_REPORT));
  } else if (folder && !process.argv.some((word) => asksOnly.test(word))) {
    if (process.execArgv.includes("--test")) {
      if (process.allowedNodeEnvironmentFlags.has("--test-reporter")) nodeTest();
    } else if (/\/(jest(\.js)?|react-scripts\/scripts\/test(\.js)?)$/.test(script)) jest();
    else if (/\/vitest(\.mjs)?$/.test(script)) vitest();
    else if (/\/(_?mocha(\.js)?|mocha\/lib\/cli\/cli(\.js)?)$/.test(script)) mocha();
  }
}

report.guard(attach)();
