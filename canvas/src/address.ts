// The page's address holds the graph, the level and the selection, so it can be shared.

export function asked(name: string): string {
  return new URLSearchParams(location.search).get(name) ?? "";
}

export function askedLevel(): string[] {
  return new URLSearchParams(location.search).getAll("inside");
}

export function remember(parameters: Record<string, string | string[]>): void {
  // The canvas lives on for a moment after another page has taken the address.
  if (!location.pathname.endsWith("/graph")) return;
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(parameters)) {
    query.delete(name);
    for (const each of [value].flat().filter(Boolean)) query.append(name, each);
  }
  if (`?${query}` !== location.search) history.replaceState(history.state, "", `?${query}`);
}
