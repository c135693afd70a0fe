// The open graph. Requests go out one at a time, each on the revision that the last one left.

import { createContext, useContext } from "react";
import { asked, askedLevel } from "./address";
import { call, command, explained, Refusal } from "./server";
import type { Edit, Place, Position, Shown } from "./types";

const CLIPBOARD = "agentcanvas-clipboard";

export type Notice = { text: string; refused: boolean };
export type EditorState = { shown: Shown | null; notice: Notice | null; waiting: number };
/** A text field on the screen. */
export type Field = {
  /** Sends what is typed, and gives why the graph did not take it, or "". */
  apply: () => Promise<string>;
};
type Body = { edit?: Edit; name?: string; kind?: string };
type Part = "node" | "container";

export class Editor {
  state: EditorState = { shown: null, notice: null, waiting: 0 };
  execution = asked("execution");
  fields = new Set<Field>();
  // The new id of each node and container that was renamed, until its old id is in use again.
  private renamed = { node: new Map<string, string>(), container: new Map<string, string>() };
  private latest: Shown | null = null;
  private queue: Promise<unknown> = Promise.resolve();
  // Rises when the graph turns out to differ from what was on the screen.
  private surprises = 0;
  private listeners = new Set<() => void>();

  subscribe = (listener: () => void) => {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  };

  get place(): Place {
    const { shown } = this.state;
    const inside = shown?.level.inside ?? [];
    return { graph: shown?.graph ?? "", execution: this.execution, inside };
  }

  tell(text: string, refused = true): void {
    this.update({ notice: text ? { text, refused } : null });
  }

  openFromAddress() {
    const place = { graph: asked("graph"), execution: this.execution, inside: askedLevel() };
    return this.show(() => call("open", { ...place, node: asked("node") }));
  }

  open(graph: string) {
    return this.leaveFor(() => call("open", { graph }));
  }

  create(name: string, env: string) {
    return this.leaveFor(() => call("new", { name, env }));
  }

  discard() {
    const place = this.place;
    const next = this.state.shown?.has_file ? { graph: place.graph } : {};
    return this.leaveFor(() => call("discard", place).then(() => call("open", next)));
  }

  enter(inside: string[]) {
    const place = { ...this.place, inside };
    return this.show(() => call("open", place));
  }

  /** Takes in what another tab, or another program, has changed. */
  refresh() {
    if (this.state.shown && !this.state.waiting) this.enter(this.place.inside);
  }

  edit(edit: Edit) {
    return this.change("edit", () => ({ edit: this.followed(edit) }));
  }

  /** What a node or a container is called now. */
  idNow(part: Part, id: string): string {
    const next = this.renamed[part].get(id);
    return next === undefined ? id : this.idNow(part, next);
  }

  /** What is being typed goes first. A file without a value that its field shows would mislead. */
  save(name = "", kind = "graph") {
    const applied = this.applyFields();
    return this.change("save", async () => {
      const refusal = (await applied).find(Boolean);
      if (refusal)
        throw new Refusal(`${refusal} Nothing was written: correct it, or press Esc in it.`);
      return { name, kind };
    });
  }

  copy(nodes: string[]) {
    const place = this.place;
    return this.inTurn(async () => {
      localStorage.setItem(CLIPBOARD, await call("copy", { ...place, nodes }));
      return true;
    });
  }

  paste(at: Position) {
    const text = () => localStorage.getItem(CLIPBOARD) ?? "{}";
    return this.change("edit", () => ({ edit: { kind: "paste", text: text(), at } }));
  }

  /** Once every edit so far has been answered. */
  settled(): Promise<unknown> {
    this.applyFields();
    return this.queue;
  }

  private applyFields() {
    return Promise.all([...this.fields].map((field) => field.apply()));
  }

  /** An edit that waited behind a rename, for the new id. */
  private followed(edit: Edit): Edit {
    const now = { ...edit };
    if ("node" in now) now.node = this.idNow("node", now.node);
    if ("container" in now) now.container = this.idNow("container", now.container);
    return now;
  }

  private noteRename(edit: Edit | undefined, shown: Shown): void {
    if (edit?.kind === "rename") {
      this.renamed.node.set(edit.node, edit.new_id.trim());
      // The selection follows by itself, and may be on another node by now.
      shown.made = [];
    }
    if (edit?.kind === "container" && edit.key === "id")
      this.renamed.container.set(edit.container, edit.value);
  }

  private forgetRenames({ graph, level }: Shown): void {
    const [before, { node, container }] = [this.latest, this.renamed];
    if (
      JSON.stringify([graph, level.inside]) !==
      JSON.stringify([before?.graph, before?.level.inside])
    )
      for (const ids of [node, container]) ids.clear();
    for (const { id } of level.cards) node.delete(id);
    for (const { id } of level.containers) container.delete(id);
  }

  private leaveFor(request: () => Promise<Shown>) {
    return this.show(async () => {
      const shown = await request();
      this.execution = "";
      return shown;
    });
  }

  private change(route: string, body: () => Body | Promise<Body>) {
    const [place, surprises] = [this.place, this.surprises];
    return this.show(async () => {
      const { latest } = this;
      if (!latest) throw new Error("no graph is open");
      // It was made on a picture that was out of date, so the server is to refuse it too.
      const revision = surprises === this.surprises ? latest.revision : "";
      const sent = await body();
      const shown = await command<Shown>(route, { ...place, revision, ...sent });
      if (!shown.refusal) this.noteRename(sent.edit, shown);
      if (shown.refusal && shown.revision !== latest.revision) this.surprises++;
      return shown;
    });
  }

  private show(request: () => Promise<Shown>) {
    return this.inTurn(async () => {
      const shown = await request();
      this.forgetRenames(shown);
      this.latest = shown;
      if (shown.refusal || shown.news) this.tell(shown.refusal || shown.news, !!shown.refusal);
      return !shown.refusal;
    });
  }

  /** Gives whether it was done. */
  private inTurn(task: () => Promise<boolean>): Promise<boolean> {
    this.update({ waiting: this.state.waiting + 1 });
    const done = this.queue
      .then(task)
      .catch((error) => {
        this.tell(explained(error));
        // A new object, so that a node which was dragged goes back to its place.
        this.latest = this.latest && { ...this.latest, made: [] };
        return false;
      })
      .finally(() => {
        const waiting = this.state.waiting - 1;
        // An earlier answer would undo, on the screen, an edit that is still on its way.
        this.update(waiting ? { waiting } : { waiting, shown: this.latest });
      });
    this.queue = done;
    return done;
  }

  private update(change: Partial<EditorState>): void {
    this.state = { ...this.state, ...change };
    for (const listener of this.listeners) listener();
  }
}

export const EditorContext = createContext<Editor>(null as never);
export const useEditor = () => useContext(EditorContext);
