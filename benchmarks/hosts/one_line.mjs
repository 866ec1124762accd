// As one_line.cpp.

import { createInterface } from "node:readline";
import { Sandbox } from "../../bindings/node/dist/index.js";

const box = await new Sandbox().ready();
let number = 0;
for await (const line of createInterface({ input: process.stdin })) {
  const began = performance.now();
  for (let count = Number(line); count > 0; count--) (await box.run(`print(6 * ${number++})`)).check();
  console.log((performance.now() - began) / 1000);
}
