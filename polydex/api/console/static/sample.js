// What a table's columns hold, judged from its declarations and its first rows.

import { call, tablePath } from "./api.js";
import { isNumber, tagged } from "./json.js";

const SAMPLE_ROWS = 200;

function typeOf(value) {
  if (isNumber(value)) return /^-?\d+$/.test(value) ? "integer" : "double";
  if (tagged(value, "$number")) return "number";
  return ["string", "boolean"].includes(typeof value) ? typeof value : "other";
}

/** Gives `{rows, columns}`. A column is `{name, type, key, declared, values}`, and has no nulls in `values`. */
export async function sample(table) {
  const { rows } = await call("POST", tablePath(table.name, "range"), { limit: SAMPLE_ROWS });
  const keys = new Map(table.primary_key.map(({ name, type }) => [name, type]));
  const declared = new Map([...keys, ...Object.entries(table.columns)]);
  const columns = [...new Set([...declared.keys(), ...rows.flatMap(Object.keys)])].map((name) => {
    const values = rows.map((row) => row[name]).filter((value) => value !== undefined && value !== null);
    const type = declared.get(name) ?? typeOf(values[0]);
    return { name, type, key: keys.has(name), declared: declared.has(name), values };
  });
  return { rows, columns };
}
