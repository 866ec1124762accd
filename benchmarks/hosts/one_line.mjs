// As one_line.cpp. It reads and writes directly, since the work of Node's streams would fall within the call.

import { readSync, writeSync } from "node:fs";
import { Sandbox } from "../../bindings/node/dist/index.js";

const box = await new Sandbox().ready();
const line = Buffer.alloc(32);
for (let size = readSync(0, line), number = 0; size > 0; size = readSync(0, line)) {
  let count = Number(line.toString("ascii", 0, size));
  const began = performance.now();
  while (count-- > 0) {
    const result = (await box.run(`print(6 * ${number})`)).check();
    if (Number(result.stdout) !== 6 * number++) process.exit(1);
  }
  writeSync(1, `${(performance.now() - began) / 1000}\n`);
}
