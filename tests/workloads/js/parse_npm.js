// Has the Acorn parser, which Node contains, parse all of npm's source a number of times.
//
//     node --expose-internals parse_npm.js NPM_FOLDER ROUNDS
"use strict";
const fs = require("fs");
const path = require("path");
const acorn = require("internal/deps/acorn/acorn/dist/acorn");

const [folder, rounds] = process.argv.slice(2);
const sources = fs
  .readdirSync(folder, { recursive: true })
  .filter((name) => name.endsWith(".js") && fs.statSync(path.join(folder, name)).isFile())
  .map((name) => fs.readFileSync(path.join(folder, name), "utf8"));

for (let round = 0; round < Number(rounds); round++) {
  for (const source of sources) {
    const sourceType = /^(import|export) /m.test(source) ? "module" : "script";
    try {
      acorn.parse(source, { ecmaVersion: "latest", sourceType, allowReturnOutsideFunction: true });
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
    }
  }
}
