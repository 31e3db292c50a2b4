const { configs } = require("@eslint/js");
const { browser, node } = require("globals");

module.exports = [
  configs.recommended,
  { files: ["src/**/*.js"], languageOptions: { globals: browser } },
  {
    files: ["tests/**/*.js"],
    languageOptions: { sourceType: "commonjs", globals: { ...node, ...browser } },
  },
];
