// Draws digits on the example's page in Chromium, and runs its model in a worker: node web-page.mjs CHROMIUM FOLDER
import assert from "node:assert/strict";
import { join } from "node:path";

import { chromium } from "playwright-core";

const [executablePath, folder] = process.argv.slice(2);
const ORIGIN = "http://127.0.0.1";

const arc = (x, y, width, height, from, to) =>
  Array.from({ length: 13 }, (_, step) => {
    const angle = ((from + ((to - from) * step) / 12) * Math.PI) / 180;
    return [x + width * Math.cos(angle), y + height * Math.sin(angle)];
  });
const DRAWINGS = [
  [0, [arc(140, 140, 60, 95, -90, 270)]],
  [7, [[[70, 50], [200, 50], [120, 240]], [[110, 140], [200, 140]]]],
  [2, [[...arc(135, 90, 50, 45, 190, 390), [80, 230], [205, 230]]]],
  [3, [[...arc(135, 90, 50, 45, 210, 450), ...arc(135, 185, 58, 50, 270, 510)]]],
];

const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage({ viewport: { width: 720, height: 600 } });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  // The files are served by the test itself, so it needs no port.
  await page.context().route("**", (route) => route.fulfill({ path: join(folder, new URL(route.request().url()).pathname) }));
  await page.goto(`${ORIGIN}/index.html`);
  await page.getByText("runs in this page").waitFor();

  const corner = await page.locator("#pad").boundingBox();
  for (const [digit, strokes] of DRAWINGS) {
    await page.getByText("Clear").click();
    assert.equal(await page.textContent("#verdict"), "");
    for (const [first, ...rest] of strokes.map((stroke) => stroke.map(([x, y]) => [corner.x + x, corner.y + y]))) {
      await page.mouse.move(...first);
      await page.mouse.down();
      for (const point of rest) await page.mouse.move(...point);
      await page.mouse.up();
    }
    assert.equal(await page.textContent("#verdict"), `It reads ${digit}`);
  }
  await page.screenshot({ path: join(folder, "page.png") });

  const inWorker = `
    import { load } from "${ORIGIN}/digits.js";
    const scores = [];
    for (const variant of ["wasm-simd", "wasm-relaxed", undefined]) {
      const model = await load({ variant });
      model.inputs[0].data.fill(0.75, 20, 45);
      model.run();
      scores.push([...model.outputs[0].data]);
    }
    postMessage(scores);`;
  const [plain, ...others] = await page.evaluate((source) => {
    const worker = new Worker(URL.createObjectURL(new Blob([source], { type: "text/javascript" })), { type: "module" });
    return new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = ({ message }) => reject(new Error(message));
    });
  }, inWorker);
  assert.deepEqual(others, [plain, plain]);
  assert.ok(Math.abs(plain.reduce((sum, score) => sum + score) - 1) < 0.05, `the scores are ${plain}`);
  assert.deepEqual(errors, []);
  console.log(`the page reads ${DRAWINGS.length} drawn digits, and the variants agree in a worker`);
} finally {
  await browser.close();
}
