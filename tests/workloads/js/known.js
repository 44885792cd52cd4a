// Runs in the stacks that known.chains lists. Each case takes the given CPU time.
//
//     node known.js CASE,CASE... SECONDS
"use strict";
const { Worker, isMainThread, workerData } = require("worker_threads");

let sink = 0;

function burn(n) {
  let sum = 0;
  for (let i = 0; i < n; i++) sum = (sum * 31 + i) | 0; // the hot line
  return sum;
}

// heavy takes three times as long as light.
function heavy() {
  return burn(30000) + 1; // the call from heavy
}
function light() {
  return burn(10000) + 1;
}
function shares() {
  sink ^= heavy() + light();
}

// Most samples fall where a frame is being built or left, or in builtins that have none.
const shapes = Array.from({ length: 12 }, (_, i) => ({ ["key" + i]: i, value: i }));
function first(shape) {
  return shape.value;
}
function second(shape) {
  return shape.value + 1;
}
const picks = [first, second];
function pick(i) {
  return picks[i & 1](shapes[i % 12], i, i) + 1;
}
function calls() {
  for (let i = 0; i < 5000; i++) sink ^= pick(i);
}

const numbers = Array.from({ length: 300 }, (_, i) => (i * 7919) % 1000);
function compare(a, b) {
  return a - b;
}
function toJSON() {
  return burn(3000);
}
function replacer(match) {
  return match + burn(300);
}
function through_native() {
  sink ^= numbers.slice().sort(compare)[0];
  sink ^= JSON.stringify([{ toJSON }]).length;
  sink ^= "one two three".repeat(4).replace(/\w+/g, replacer).length;
}

function* produce() {
  for (let i = 0; i < 20; i++) yield burn(500);
}
class Größe {
  constructor() {
    this.value = burn(5000);
  }
}
function objects() {
  for (const value of produce()) sink ^= value;
  sink ^= new Größe().value;
}

// The closures are young, so the collector moves or frees them before anyone can look.
function closures() {
  const kept = [];
  for (let i = 0; i < 200; i++) {
    const young = () => burn(50) + new Array(200).fill(i).length;
    kept.push(young());
  }
  sink ^= kept.length;
}

const cases = { shares, calls, through_native, objects, closures };

function run(name, seconds) {
  const end = process.cpuUsage().user + seconds * 1e6;
  while (process.cpuUsage().user < end) for (let i = 0; i < 10; i++) cases[name]();
}

// The recorder needs a moment to start following a new process, which cannot tell when it has.
Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);

const [names, seconds] = isMainThread ? process.argv.slice(2) : workerData;
if (names === "worker") new Worker(__filename, { workerData: ["shares", seconds] });
else for (const name of names.split(",")) run(name, Number(seconds));
