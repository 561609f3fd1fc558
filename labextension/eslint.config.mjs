// Run from the repository's root, so that it covers the view's modules too.
import js from "@eslint/js";
import typescript from "typescript-eslint";

export default typescript.config({
  files: ["labextension/src/**/*.ts", "jupyter_memlens/_views/js/*.{js,ts}"],
  extends: [js.configs.recommended, typescript.configs.strict],
  languageOptions: { parserOptions: { project: "./tsconfig.json", tsconfigRootDir: import.meta.dirname } },
  rules: {
    "no-undef": "off", // tsc knows the browser's globals
    eqeqeq: "error",
    "@typescript-eslint/no-floating-promises": "error",
    "no-restricted-properties": [
      "error",
      ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
        property,
        message: "A report may come from anyone: build elements with dom.js.",
      })),
    ],
  },
});
