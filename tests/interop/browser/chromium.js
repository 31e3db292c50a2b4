// Starts CHROMIUM, or the one on PATH, headless, with none of its own traffic.

const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

exports.launch = (...flags) =>
  chromium.launch({
    executablePath: process.env.CHROMIUM ?? String(execFileSync("which", ["chromium"])).trim(),
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", ...flags],
  });
