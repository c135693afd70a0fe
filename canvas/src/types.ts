// What the dashboard's process sends and takes. dashboards/graph/messages.py defines it.

export type Position = { x: number; y: number };
export type End = [node: string, port: string];
export type LooseEnd = [node: string, port: string | null];

export type Port = {
  name: string;
  wire_type: string | null;
  colour: string;
  is_list: boolean;
  required: boolean;
};
export type Display = { name: string; kind: string; label: string; height: number };
export type PortEntry = { name: string; wire_type?: string; required?: boolean; persist?: boolean };
export type Setting = {
  name: string;
  label: string;
  widget: string;
  value: unknown;
  default: unknown;
  placeholder: string;
  section: string;
  min: number | null;
  max: number | null;
  step: number;
  choices: [value: unknown, label: string][];
  persists: boolean | null;
};
export type Card = {
  id: string;
  type: string;
  label: string;
  description: string;
  composite: boolean;
  declared: boolean;
  layout: string;
  colour: string;
  radius: number;
  width: number;
  height: number;
  inputs: Port[];
  outputs: Port[];
  grows: boolean;
  loops: string[];
  lines: string[];
  displays: Display[];
  columns: number;
  settings: Setting[];
  config_text: string;
};
export type Wire = {
  key: string;
  source: End;
  target: End;
  colour: string;
  faulty: boolean;
  privileged: boolean;
};
export type StateKey = "name" | "type" | "value_type" | "lifetime" | "reset_on" | "config";
export type Container = {
  id: string;
  label: string;
  declared: boolean;
  position: Position;
  width: number;
  height: number;
  states: Record<StateKey, string>[];
  granted: string[];
};
export type Fault = { severity: string; message: string; nodes: string[] };
export type GraphSettings = {
  name: string;
  description: string;
  step_budget: number;
  eval_graph: boolean;
  split: string;
};
export type Level = {
  inside: string[];
  settings: GraphSettings;
  cards: Card[];
  positions: Record<string, Position>;
  wires: Wire[];
  loose_wires: Record<string, string>;
  containers: Container[];
  faults: Fault[];
  mismatches: Record<string, Record<string, string>>;
  choices: Record<"type" | "lifetime" | "wire_type", string[]>;
};
export type Shown = {
  graph: string;
  revision: string;
  read_only: boolean;
  has_file: boolean;
  changed: boolean;
  outdated: boolean;
  warning: string;
  can_undo: boolean;
  can_redo: boolean;
  level: Level;
  made: string[];
  news: string;
  refusal: string;
};
export type Place = { graph: string; execution: string; inside: string[] };
export type Item = { kind: string; name: string; group: string; description: string };
export type Library = { graphs: string[]; unsaved: string[]; envs: string[] };
export type Selection = {
  nodes: string[];
  wires: string[];
  containers: string[];
  grants: [node: string, container: string][];
};

export type Edit =
  | { kind: "add"; item: Item; at: Position; source?: End; target?: End }
  | { kind: "connect"; source: LooseEnd; target: LooseEnd }
  | { kind: "move"; nodes: Record<string, Position>; containers: Record<string, Position> }
  | ({ kind: "remove" } & Partial<Selection>)
  | { kind: "setting"; node: string; key: string; value: unknown }
  | { kind: "config"; node: string; text: string }
  | { kind: "label"; node: string; label: string }
  | { kind: "rename"; node: string; new_id: string }
  | { kind: "graph"; key: keyof GraphSettings; value: unknown }
  | { kind: "container"; container: string; key: "id" | "label"; value: string }
  | {
      kind: "state";
      container: string;
      state: string;
      key: StateKey | "add" | "remove";
      value?: string;
    }
  | { kind: "grant"; node: string; container: string }
  | { kind: "paste"; text: string; at: Position }
  | { kind: "group" | "ungroup"; nodes: string[] }
  | { kind: "arrange" | "undo" | "redo" | "revert" };

export type Value = {
  text: string;
  pictures: string[];
  table: Record<string, string>;
  layers: [colour: string, points: [number, number][]][];
};
export type Turn = { kind: string; title: string; text: string; pictures: string[] };
export type Call = { number: number; step: number; about: string; turns: Turn[] };
export type NodeValues = {
  step: number;
  error: string | null;
  inputs: Record<string, Value>;
  outputs: Record<string, Value>;
  displays: Record<string, Value[]>;
  printed: string;
  log: [key: string, value: Value][];
  shown: [name: string, value: Value][];
  calls: Call[];
};
export type StepView = Record<"pictures" | "facts" | "states", Record<string, string>>;
export type Moment = {
  firing: number;
  firings: number;
  step: number;
  last_step: number;
  lit: string | null;
  nodes: Record<string, NodeValues>;
  view: StepView | null;
};
export type RunState = {
  status: string;
  described: string;
  execution_id: string | null;
  graph_name: string | null;
  error: string | null;
  warnings: string[];
  metrics: Record<string, number>;
  episode: { episode_index: number; instruction: string } | null;
  failed_node: string | null;
  checkpoints: number[];
};
export type FormField = {
  name: string;
  label: string;
  kind: string;
  value: unknown;
  choices: [value: unknown, label: string][];
};
export type EpisodeForm = {
  env: string;
  fields: FormField[];
  actions: Record<string, string>;
  instruction: string;
  message: string;
};
export type SourceText = {
  node_type: string;
  title: string;
  file: string;
  mtime_ns: string;
  why_read_only: string;
  segments: { kind: string; name: string; start_line: number; end_line: number; text: string }[];
};
