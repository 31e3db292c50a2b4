const { configs } = require("@eslint/js");

const known = (...names) => Object.fromEntries(names.map((name) => [name, false]));

module.exports = [
  configs.recommended,
  {
    files: ["**/*.js"],
    languageOptions: { sourceType: "commonjs", globals: known("__dirname", "Buffer", "process") },
  },
  { files: ["**/*.mjs"], languageOptions: { globals: known("TextEncoder", "WebSocket", "window") } },
];
