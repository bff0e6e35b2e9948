// Classifies a digit while it is being drawn.
import { load } from "./digits.js";

// The training digits were scaled to fill 32 pixels in height. Each input is the share of ink in a block of 4 by 4.
const SIDE = 32;
const BLOCK = 4;
const INPUT_SIDE = SIDE / BLOCK;
const PEN = 5.5;
const WIDEST = 22;

/** @typedef {{ x: number, y: number }} Point */

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const contextOf = (/** @type {HTMLElement} */ canvas) =>
  /** @type {CanvasRenderingContext2D} */ (/** @type {HTMLCanvasElement} */ (canvas).getContext("2d"));

const [pad, seen] = [contextOf(element("pad")), contextOf(element("seen"))];
const small = contextOf(Object.assign(document.createElement("canvas"), { width: SIDE, height: SIDE }));
/** @type {Point[][]} */
let strokes = [];

const model = await load().catch((error) => {
  element("status").textContent = String(error);
  throw error;
});
element("status").textContent = `The model runs in this page, as ${model.variant}. Nothing is sent anywhere.`;

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number} lineWidth
 * @param {(point: Point) => Point} place
 */
function paint(context, lineWidth, place) {
  context.clearRect(0, 0, context.canvas.width, context.canvas.height);
  Object.assign(context, { lineWidth, lineCap: "round", lineJoin: "round" });
  for (const stroke of strokes) {
    context.beginPath();
    for (const { x, y } of [stroke[0], ...stroke].map(place)) context.lineTo(x, y);
    context.stroke();
  }
}

/** Writes the drawing into `pixels`, centred and scaled as the training digits were. @param {Float32Array} pixels */
function shrinkInto(pixels) {
  const span = (/** @type {"x" | "y"} */ axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return { middle: (least + most) / 2, length: Math.max(most - least, 1) };
  };
  const [across, down] = [span("x"), span("y")];
  const scaleY = (SIDE - PEN) / Math.max(down.length, across.length / 2);
  const scaleX = Math.min(scaleY, (WIDEST - PEN) / across.length);
  paint(small, PEN, ({ x, y }) => ({
    x: SIDE / 2 + (x - across.middle) * scaleX,
    y: SIDE / 2 + (y - down.middle) * scaleY,
  }));

  const { data } = small.getImageData(0, 0, SIDE, SIDE);
  pixels.fill(0);
  for (let at = 0; at < SIDE * SIDE; at++) {
    const [row, column] = [at / SIDE, at % SIDE].map((position) => Math.floor(position / BLOCK));
    pixels[row * INPUT_SIDE + column] += data[4 * at + 3] / 255 / BLOCK ** 2;
  }
}

/** @param {Float32Array} pixels @param {number[]} scores */
function show(pixels, scores) {
  const image = new ImageData(INPUT_SIDE, INPUT_SIDE);
  pixels.forEach((ink, at) => image.data.set([0, 0, 0, 255 * ink], 4 * at));
  seen.putImageData(image, 0, 0);

  const row = (/** @type {number} */ score, /** @type {number} */ digit) => {
    const percent = `${Math.round(100 * score)}%`;
    return `<li><b>${digit}</b><i style="--share: ${percent}"></i><span>${percent}</span></li>`;
  };
  element("scores").innerHTML = scores.map(row).join("");
  element("verdict").textContent = strokes.length === 0 ? "" : `It reads ${scores.indexOf(Math.max(...scores))}`;
}

function update() {
  paint(pad, 20, (point) => point);
  const [{ data: pixels }] = model.inputs;
  shrinkInto(pixels);
  model.run();
  show(pixels, Array.from(model.outputs[0].data, (score) => (strokes.length === 0 ? 0 : score)));
}

pad.canvas.addEventListener("pointerdown", (event) => {
  pad.canvas.setPointerCapture(event.pointerId);
  strokes.push([{ x: event.offsetX, y: event.offsetY }]);
  update();
});
pad.canvas.addEventListener("pointermove", (event) => {
  if (!pad.canvas.hasPointerCapture(event.pointerId)) return;
  strokes.at(-1)?.push({ x: event.offsetX, y: event.offsetY });
  update();
});
element("clear").addEventListener("click", () => {
  strokes = [];
  update();
});
update();
