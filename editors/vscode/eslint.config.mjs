import js from "@eslint/js";
import ts from "typescript-eslint";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "What comes from the program has to stay text.",
}));

export default [
  { ignores: ["dist"] },
  js.configs.recommended,
  ...ts.configs.strict,
  { rules: { eqeqeq: "error", "no-restricted-properties": ["error", ...markup] } },
];
