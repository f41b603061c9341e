"use strict";
// The Python expressions of the JSON formats. An integer is a BigInt, and a float is a Number.

const TOKEN = /\d+\.?\d*(?:e[-+]?\d+)?|[\p{L}_][\p{L}\p{N}\p{M}_]*|\*\*|\/\/|[<>=!]=|\S/gu;

function floorDivide(a, b) {
  return a / b - (a % b !== 0n && a < 0n !== b < 0n ? 1n : 0n);
}

function roundToEven(x) {
  return Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x);
}

const mixed = (apply) => (a, b) => (typeof a === typeof b ? apply(a, b) : apply(Number(a), Number(b)));
const whole = (round) => (x) => BigInt(round(Number(x)));

// Each is its binding power, and what it computes.
const BINARY = new Map(Object.entries({
  "<": [5, (a, b) => a < b], "<=": [5, (a, b) => a <= b], ">": [5, (a, b) => a > b], ">=": [5, (a, b) => a >= b],
  "==": [5, (a, b) => a == b], "!=": [5, (a, b) => a != b],
  "+": [6, mixed((a, b) => a + b)], "-": [6, mixed((a, b) => a - b)], "*": [7, mixed((a, b) => a * b)],
  "/": [7, (a, b) => Number(a) / Number(b)], "//": [7, floorDivide], "%": [7, (a, b) => a - b * floorDivide(a, b)],
  "**": [9, mixed((a, b) => a ** b)],
}));

const FUNCTIONS = new Map(Object.entries({
  min: (...items) => items.reduce((a, b) => (b < a ? b : a)),
  max: (...items) => items.reduce((a, b) => (b > a ? b : a)),
  floor: whole(Math.floor), ceil: whole(Math.ceil), trunc: whole(Math.trunc), round: whole(roundToEven),
  sqrt: (x) => Math.sqrt(Number(x)), f32: (x) => Math.fround(Number(x)),
}));

// Gives a function of `lookUp`, which gives a name's value.
function compileFormula(text) {
  const tokens = text.match(TOKEN);
  let at = 0;
  const takes = (token) => tokens[at] === token && ++at;

  function operand() {
    const token = tokens[at++];
    if (token === "-" || token === "not") {
      const inner = expression(token === "-" ? 8 : 4);
      return token === "-" ? (lookUp) => -inner(lookUp) : (lookUp) => !inner(lookUp);
    }
    if (token === "(" || (FUNCTIONS.has(token) && takes("("))) {
      const items = [];
      do items.push(expression(0));
      while (takes(","));
      takes(")");
      return token === "(" ? items[0] : (lookUp) => FUNCTIONS.get(token)(...items.map((item) => item(lookUp)));
    }
    if (token === "True" || token === "False") return () => token === "True";
    if (!/^\d/.test(token)) return (lookUp) => lookUp(token);
    const number = /^\d+$/.test(token) ? BigInt(token) : Number(token);
    return () => number;
  }

  function expression(least) {
    let result = operand();
    for (;;) {
      const left = result;
      const [power, apply] = BINARY.get(tokens[at]) ?? [-1];
      if (power >= least) {
        const right = expression(tokens[at++] === "**" ? 8 : power + 1);
        result = (lookUp) => apply(left(lookUp), right(lookUp));
      } else if (least <= 3 && takes("and")) {
        const right = expression(4);
        result = (lookUp) => left(lookUp) && right(lookUp);
      } else if (least <= 2 && takes("or")) {
        const right = expression(3);
        result = (lookUp) => left(lookUp) || right(lookUp);
      } else if (least <= 1 && takes("if")) {
        const condition = expression(2);
        takes("else");
        const other = expression(1);
        result = (lookUp) => (condition(lookUp) ? left(lookUp) : other(lookUp));
      } else {
        return result;
      }
    }
  }
  return expression(0);
}

const compiledFormulas = new Map();

// Evaluates one report's formulas at one choice of sizes. One that needs data, or divides by zero, gives undefined.
function evaluator(sizes, definitions) {
  const known = new Map();
  const lookUp = (name) => {
    const value = sizes.has(name) ? sizes.get(name) : Object.hasOwn(definitions, name) ? evaluate(definitions[name]) : undefined;
    if (value === undefined) throw new RangeError(`${name} has no value`);
    return value;
  };
  function evaluate(formula) {
    if (typeof formula !== "string") return Number.isInteger(formula) ? BigInt(formula) : formula;
    if (!compiledFormulas.has(formula)) compiledFormulas.set(formula, compileFormula(formula));
    if (!known.has(formula)) {
      try {
        known.set(formula, compiledFormulas.get(formula)(lookUp));
      } catch (error) {
        if (!(error instanceof RangeError)) throw error;
        known.set(formula, undefined);
      }
    }
    return known.get(formula);
  }
  return evaluate;
}

function readable(amount, base, units) {
  if (amount === undefined) return "unknown";
  let value = Number(amount);
  let unit = 0;
  for (; value >= base && unit + 1 < units.length; ++unit) value /= base;
  return `${unit === 0 ? value : value.toFixed(2)} ${units[unit]}`;
}

const readableBytes = (bytes) => readable(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const readableFlops = (flops) => readable(flops, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"]);
