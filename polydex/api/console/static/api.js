// Calls the native API. The secret lives in sessionStorage only, so it ends with the tab.

import { parse, stringify } from "./json.js";

const SECRET = "polydex.secret";

export const secret = {
  get: () => sessionStorage.getItem(SECRET),
  set: (value) => sessionStorage.setItem(SECRET, value),
  forget: () => sessionStorage.removeItem(SECRET),
};

/** The server's address, with any prefix that a proxy has added. */
export const serverUrl = new URL("..", import.meta.url).href.replace(/\/$/, "");

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export const tablePath = (table, ...rest) => `/v1/tables/${[table, ...rest].map(encodeURIComponent).join("/")}`;

export async function call(method, path, body, key = secret.get()) {
  let response, text;
  try {
    response = await fetch(serverUrl + path, {
      method,
      headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
      body: body && stringify(body),
      cache: "no-store",
    });
    text = await response.text();
  } catch {
    throw new ApiError("unreachable", `the server at ${serverUrl} does not answer`);
  }
  if (!response.headers.has("Polydex-Api")) {
    throw new ApiError("unreachable", `the answer (HTTP ${response.status}) did not come from Polydex`);
  }
  const answer = parse(text);
  if (!response.ok) throw new ApiError(answer.error.code, answer.error.message);
  return answer;
}
