// The running flowgraph: a card for each block, and a line for each edge.
import { getElement, createElement, formatFixed, createGauge, formatWithPrefix } from "./format.js";

const createRow = (...children) => createElement("div", "", ...children);
const createDimText = text => createElement("span", "dim", text);

function createCard(block, busyFraction, lostCount) {
  const types = block.blocks.map(member => member.type).join(" + ");
  const shape = block.width > 1 ? `${block.width} × ` : "";
  const stream =
    block.format === "packets"
      ? "packets"
      : `${shape}${formatWithPrefix(block.rate, "S/s", 4)} ${block.format}`;
  const card = createElement(
    "div",
    "block",
    createRow(
      createElement("b", "", block.name),
      createElement("span", block.device === "cpu" ? "device" : "device gpu", block.device),
    ),
    createRow(
      createDimText(types),
      createDimText(busyFraction === null ? "" : `${formatFixed(100 * busyFraction, 0)}% busy`),
    ),
  );
  if (block.outputs.length) {
    card.append(
      createRow(stream),
      createRow(
        createDimText("buffer"),
        createGauge(block.fill),
        `${formatFixed(100 * block.fill, 0)}%`,
      ),
    );
  }
  for (const [name, count] of Object.entries({ "samples lost": lostCount, ...block.counters })) {
    if (count)
      card.append(
        createRow(createElement("span", "error", `${count.toLocaleString("en")} ${name}`)),
      );
  }
  return card;
}

// Assigns each block a grid cell to the right of its inputs, in its first input's row if possible.
function layOutBlocks(blocks) {
  const writers = new Map();
  const occupiedCells = new Set();
  return blocks.map(block => {
    const inputs = block.inputs.map(edge => writers.get(edge));
    const cell = {
      inputs,
      row: inputs[0]?.row ?? 1,
      column: 1 + Math.max(0, ...inputs.map(input => input.column)),
    };
    while (occupiedCells.has(`${cell.row} ${cell.column}`)) cell.row++;
    occupiedCells.add(`${cell.row} ${cell.column}`);
    for (const edge of block.outputs) writers.set(edge, cell);
    return cell;
  });
}

function createEdge(from, to) {
  const [x0, y0] = [from.offsetLeft + from.offsetWidth, from.offsetTop + 14];
  const [x1, y1] = [to.offsetLeft, to.offsetTop + 14];
  const path = document.createElementNS(getElement("edges").namespaceURI, "path");
  path.setAttribute("d", `M${x0} ${y0}H${x1 - 18}V${y1}H${x1}m-6 -4l5 4l-5 4`);
  return path;
}

export function renderFlowgraph(status, previousStatus) {
  const cells = layOutBlocks(status.blocks);
  const sources = status.blocks.filter(block => block.inputs.length === 0);
  const elapsedSeconds = status.seconds - previousStatus?.seconds;
  status.blocks.forEach((block, index) => {
    // A source spends most of its time waiting for the radio, so its load is not shown.
    const hasLoad = elapsedSeconds > 0 && block.inputs.length;
    const busyFraction = hasLoad
      ? (block.seconds - previousStatus.blocks[index].seconds) / elapsedSeconds
      : null;
    const isOnlySource = sources.length === 1 && block === sources[0];
    cells[index].card = createCard(block, busyFraction, isOnlySource ? status.samples_lost : 0);
    cells[index].card.style.gridArea = `${cells[index].row} / ${cells[index].column}`;
  });
  getElement("blocks").replaceChildren(getElement("edges"), ...cells.map(cell => cell.card));
  getElement("edges").replaceChildren(
    ...cells.flatMap(cell => cell.inputs.map(input => createEdge(input.card, cell.card))),
  );
}
