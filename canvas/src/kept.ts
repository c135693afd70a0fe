// Typed text that no file holds yet. The browser keeps it, so that it outlasts the page.

import { useCallback, useEffect, useRef, useState } from "react";

const PREFIX = "agentcanvas-typed ";

/** State that is also stored under a key, and moves with that key. Null is not stored. */
export function useKept<Value>(storage: Storage, key: string) {
  const [value, show] = useState(() => read<Value>(storage, key));
  // The last value set, for callbacks that run after a render or after the component has gone.
  const now = useRef({ key, value }).current;
  const set = useCallback(
    (next: Value | null) => {
      now.value = next;
      write(storage, now.key, next);
      show(next);
    },
    [storage, now],
  );
  useEffect(() => {
    if (now.key === key) return;
    write(storage, now.key, null);
    now.key = key;
    set(now.value);
  }, [storage, key, now, set]);
  return [value, set, now] as const;
}

function read<Value>(storage: Storage, key: string): Value | null {
  try {
    return JSON.parse(storage.getItem(PREFIX + key) ?? "null");
  } catch {
    return null;
  }
}

function write(storage: Storage, key: string, value: unknown): void {
  try {
    if (value === null) storage.removeItem(PREFIX + key);
    else storage.setItem(PREFIX + key, JSON.stringify(value));
  } catch (error) {
    // A full storage must not stop the typing.
    console.warn(error);
  }
}
