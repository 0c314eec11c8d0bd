// The file to which a JavaScript runner's tests are reported, a line of JSON for each event.
"use strict";
const fs = require("fs");
const path = require("path");

// Tests may replace these functions with mocks.
const { appendFileSync, existsSync, unlinkSync, writeFileSync } = fs;
const { stringify } = JSON;
const MAX_MESSAGE_LENGTH = 6000;

class Report {
  constructor(file) {
    this.file = file;
  }

  start(runner) {
    writeFileSync(this.file, stringify({ start: runner }) + "\n");
  }

  append(event) {
    if (event.message) event.message = String(event.message).slice(0, MAX_MESSAGE_LENGTH);
    if (existsSync(this.file)) appendFileSync(this.file, stringify(event) + "\n");
  }

  // Takes the report back, so that the runner's output and exit status are judged in its place.
  giveUp() {
    try {
      if (existsSync(this.file)) unlinkSync(this.file);
      writeFileSync(path.join(path.dirname(this.file), "gave-up"), "");
    } catch (ignored) {
      // The folder cannot be written, so the report is missing or unfinished as it is.
    }
  }

  // Wraps our own code, so that a fault in it never reaches the runner.
  guard(action) {
    return (...values) => {
      try {
        action(...values);
      } catch (error) {
        this.giveUp();
      }
    };
  }
}

module.exports = Report;
