// Calls to the dashboard's process.

/** The server understood, and said no. */
export class Refusal extends Error {}

export async function call<Reply>(route: string, body: object = {}): Promise<Reply> {
  const headers = { "content-type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(body) };
  const reply = await fetch(`canvas/${route}`, request);
  if (reply.ok) return reply.json();
  if (reply.status >= 500) throw new Refusal("The dashboard failed. See its log.");
  throw new Refusal((await reply.json()).detail);
}

/** The server applies an id once, so a request whose reply was lost can be sent again. */
export async function command<Reply>(route: string, body: object): Promise<Reply> {
  const id = [...crypto.getRandomValues(new Uint32Array(4))].join("-");
  try {
    return await call(route, { ...body, id });
  } catch (error) {
    if (error instanceof Refusal) throw error;
    return call(route, { ...body, id });
  }
}

export function explained(error: unknown): string {
  return error instanceof Refusal ? error.message : "The dashboard does not answer.";
}

/** A table's own entry. Users choose the keys, and "constructor" is a fair name for a node. */
export function entry<Value>(table: Record<string, Value> | undefined, key: string) {
  return table && Object.hasOwn(table, key) ? table[key] : undefined;
}
