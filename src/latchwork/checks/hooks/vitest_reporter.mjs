// A reporter for vitest that prints nothing and appends each test to our report.
import fs from "node:fs";
import { createRequire } from "node:module";

const report = process.env.LATCHWORK_VITEST_REPORT;
const append = (event) => fs.appendFileSync(report, JSON.stringify(event) + "\n");
const describe = (error) => [error.stack ?? error.message, error.diff].filter(Boolean).join("\n");

function record(task, file, titles) {
  const errors = task.result?.errors ?? [];
  const outcome = { pass: "passed", fail: "failed" }[task.result?.state] ?? "skipped";
  if (!task.tasks || errors.length) {
    append({ outcome, file, name: titles.join(" > "), message: errors.map(describe).join("\n").slice(0, 6000) });
  }
  for (const child of task.tasks ?? []) record(child, file, [...titles, child.name]);
}

async function create(vitest, entry) {
  const [name, options = {}] = Array.isArray(entry) ? entry : [entry];
  if (typeof name !== "string") return name;
  const { ReportersMap } = await import(createRequire(fs.realpathSync(process.argv[1])).resolve("vitest/reporters"));
  const Reporter = ReportersMap[name] ?? (await vitest.import(name === "html" ? "@vitest/ui/reporter" : name)).default;
  return new Reporter(options);
}

export default class {
  // A reporter on the command line replaces the configured ones, so this one brings them back.
  async onInit(vitest) {
    if (vitest.reporters.length > 1) return; // the user's command line replaced them too
    const configured = [(vitest.vite ?? vitest.server).config.test?.reporters ?? []].flat();
    for (const entry of configured.length ? configured : ["default"]) {
      try {
        const reporter = await create(vitest, entry);
        await reporter.onInit?.(vitest);
        vitest.reporters.push(reporter);
      } catch (error) {
        console.error(`reporter ${entry} was not loaded: ${error}`);
      }
    }
  }

  // Called up to vitest 3.
  onFinished(files = [], errors = []) {
    if (this.done) return;
    this.done = true;
    for (const file of files) record(file, file.filepath, file.projectName ? [`[${file.projectName}]`] : []);
    append({ end: errors.length === 0 });
  }

  // Called from vitest 3 on.
  onTestRunEnd(modules, errors) {
    this.onFinished(modules.map((module) => module.task), errors);
  }
}
